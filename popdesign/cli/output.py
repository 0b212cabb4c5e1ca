"""Results on standard output; progress and notices on standard error."""

import json
import logging
import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from popdesign.runtime.errors import StudyError
from popdesign.runtime.files import check_place
from popdesign.runtime.threads import reporting_progress

_PATIENCE = 0.5  # seconds before a progress bar is worth showing


def _plain(value: Any) -> Any:
    """JSON has neither infinity nor NaN, so both become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), allow_nan=False))


def show(result: Any, as_json: bool) -> None:
    """A result that has `to_dict` and prints itself."""
    close_progress()
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


@contextmanager
def shown_first(result: Any, as_json: bool) -> Iterator[None]:
    """Around the writing of files. Long work is then lost neither to a full disk nor to `head`."""
    try:
        show(result, as_json)
    finally:
        yield


def refuse_existing(output: Path | None, force: bool) -> None:
    if output:
        check_place(output)
        if output.exists() and not force:
            raise StudyError(f"{output} already exists. Choose another name, or add --force.")


def deliver(text: str, output: Path | None, force: bool) -> None:
    from popdesign.study.files import write_text

    refuse_existing(output, force)
    if output is None:
        sys.stdout.write(text)
    else:
        write_text(text, output)
        print(f"Wrote {output}", file=sys.stderr)


def deliver_data(study: Any, data: Any, output: Path | None, force: bool) -> None:
    from popdesign.study.data.files import data_text, write_data

    refuse_existing(output, force)
    if output is None:
        sys.stdout.write(data_text(study, data))
    else:
        write_data(study, data, output)
        print(f"Wrote {output}", file=sys.stderr)


class _Bar:
    """Starts late, so that quick work neither flickers nor pays for the import."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._progress: Any = None
        self._task: Any = None
        self._label = ""

    def __call__(self, label: str, done: float, total: float) -> None:
        if self._task is None:
            if time.monotonic() - self._started < _PATIENCE or not sys.stderr.isatty():
                return
            self._open(label)
        if label != self._label or done <= 1:
            self._progress.reset(self._task, description=label)
        self._label = label
        self._progress.update(self._task, completed=done, total=total)

    def _open(self, label: str) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._progress = Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        self._progress.start()
        self._task = self._progress.add_task(label)

    def close(self) -> None:
        if self._task is not None:
            self._progress.stop()
            self._task = None


_bar = _Bar()
close_progress = _bar.close


class _CompileNotice(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self._said and "compiling model_" not in record.getMessage():
            self._said = True
            print(
                "Compiling popdesign's kernels for this processor. This takes up to a minute, "
                "once: they are kept in the cache.",
                file=sys.stderr,
            )


@contextmanager
def keeping_users_informed() -> Iterator[None]:
    log, notice = logging.getLogger("popdesign.compile"), _CompileNotice()
    log.addHandler(notice)
    log.setLevel(logging.INFO)
    try:
        with reporting_progress(_bar):
            yield
    finally:
        close_progress()
        log.removeHandler(notice)
