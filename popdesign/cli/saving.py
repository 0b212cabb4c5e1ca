"""Saving the design that a command found, without losing a study file that somebody wrote."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from popdesign.cli import options
from popdesign.cli.output import refuse_existing, shown_first
from popdesign.runtime.errors import StudyError


def _is_earlier_result(path: Path, name: str) -> bool:
    """Saved with `name` as its first design, and with no comment added since."""
    from popdesign.study.files import dumps, loads, read_text

    try:
        study = loads(text := read_text(path))
    except StudyError:
        return False
    return next(iter(study.designs), None) == name and dumps(study) == text


class Saving(NamedTuple):
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write a study file with the design first."),
    ] = None
    name: Annotated[str, typer.Option(help="The design's name in that file.")] = "optimal"
    force: options.Force = False

    def check(self) -> None:
        """Before the search, which may be long."""
        if self.output:
            refuse_existing(self.output, self.force or _is_earlier_result(self.output, self.name))

    def show_and_save(self, found: Any, as_json: bool) -> None:
        with shown_first(found, as_json):
            if self.output:
                found.save(self.output, self.name)
