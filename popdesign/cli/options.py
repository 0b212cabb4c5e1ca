"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from popdesign.runtime.errors import StudyError

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
DesignName = Annotated[
    str | None, typer.Option("--design", help="A design's name; by default the first.")
]
Method = Annotated[str, typer.Option("--method", help="exact, fo or fo-block.")]
Tolerance = Annotated[float, typer.Option(help="The relative error allowed in exact information.")]
Seed = Annotated[int, typer.Option(help="Fixes every random draw.")]
Effort = Annotated[float, typer.Option(help="Multiplies the limit on work for exact information.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
CandidatesFile = Annotated[
    Path | None, typer.Option("--candidates", help="A CSV or xlsx table of candidates.")
]
Choose = Annotated[
    int | None, typer.Option(help="Take every subset of this size of the --from times.")
]
FromTimes = Annotated[
    str | None, typer.Option("--from", help="Times to choose from, as in 0.5,1,2,4.")
]
ArmName = Annotated[str | None, typer.Option("--arm", help="The arm whose times change, or all.")]
ObservationName = Annotated[
    str | None, typer.Option("--observation", help="The observation whose times change, or all.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on, in place of threads."),
]


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",") if item.strip()]
    except ValueError:
        raise StudyError(
            f"{option} is '{text}'. Give numbers between commas, as in 0.5,1,2."
        ) from None
