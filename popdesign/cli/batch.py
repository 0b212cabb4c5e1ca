"""The command that evaluates many candidates under many scenarios."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import CandidateOptions, with_groups
from popdesign.cli.output import close_progress, show
from popdesign.cli.parsing import by_name
from popdesign.runtime.errors import StudyError
from popdesign.runtime.threads import reporting_progress

SOME_ROWS_FAILED = 1
_QUIET = 2.0  # seconds, and a tenth of the time so far


class _ProgressLines:
    """For a log file, where a bar cannot be redrawn. The pace is measured from the first call."""

    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, float]] = {}
        self._due = time.monotonic() + _QUIET

    def __call__(self, label: str, done: float, total: float) -> None:
        now = time.monotonic()
        started, before = self._starts.setdefault(label, (now, done))
        if now < self._due or (done and now - started < _QUIET):
            return
        self._due = now + _QUIET + (now - started) / 10
        if done:
            left = timedelta(
                seconds=round((total - done) * (now - started) / max(done - before, 1))
            )
            label += f": {done:,} of {total:,}, about {left} left"
        print(label, file=sys.stderr, flush=True)


@contextmanager
def _watched() -> Iterator[None]:
    try:
        with nullcontext() if sys.stderr.isatty() else reporting_progress(_ProgressLines()):
            yield
    except KeyboardInterrupt:
        close_progress()
        print("Stopped. Finished rows are kept: run the same command to resume.", file=sys.stderr)
        raise


@with_groups
def batch(
    study: options.StudyFile,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="A CSV, Parquet or xlsx file.")],
    design: options.DesignName = None,
    listed: CandidateOptions,
    method: Annotated[
        list[str] | None, typer.Option(help="exact (default), fo or fo-block; may be repeated.")
    ] = None,
    scenarios: Annotated[
        Path | None, typer.Option(help="A table: a row a scenario, a column a quantity.")
    ] = None,
    values: options.Values = None,
    criterion: options.CriterionName = "D",
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: Annotated[
        float, typer.Option(help="Multiplies the limit on a row's work; 0.0001 screens quickly.")
    ] = 1.0,
    scheduler: options.Scheduler = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard an unfinished batch; do not resume it.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a row for each candidate, scenario and method. Run it again to resume."""
    if scenarios and values:
        raise StudyError("Give either --scenarios FILE or --values NAME=V1,V2,...")
    loaded = popdesign.load(study)
    streamed = listed.choose is None and listed.times is None
    source = listed.candidates if streamed else listed.of(loaded, design)
    with _watched():
        summary = popdesign.batch(
            loaded,
            [design] if source is None and design else source,
            output,
            ",".join(method or ["exact"]),
            tolerance,
            seed,
            scenarios=popdesign.scenario_grid(by_name(values)) if values else scenarios,
            criterion=criterion,
            design=design,
            arm=listed.arm,
            observation=listed.observation,
            effort=effort,
            scheduler=scheduler,
            restart=restart,
        )
    show(summary, as_json)
    if summary.failed:
        raise typer.Exit(SOME_ROWS_FAILED)
