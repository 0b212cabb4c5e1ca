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
DesignAlone = Annotated[
    str | None,
    typer.Option("--design", help="The design that candidates vary; with none, it stands alone."),
]
Weak = Annotated[float, typer.Option(help="The relative SE above which a direction is weak.")]
Disagreement = Annotated[float, typer.Option(help="The ratio of SEs at which methods disagree.")]
Values = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=V1,V2,...", help="Values to try for a quantity; may be repeated."),
]
_CRITERION = typer.Option("--criterion", help="D, A, E or worst, or as in 'Ds(CL,V)', 'rse(AUC)'.")
CriterionName = Annotated[str, _CRITERION]
StatedCriterion = Annotated[str | None, _CRITERION]
Prior = Annotated[
    str | None, typer.Option(help="An earlier study: a design's name, or a JSON file.")
]
RobustScenarios = Annotated[
    Path | None, typer.Option("--scenarios", help="A table of values to be robust over.")
]
Models = Annotated[
    list[Path] | None, typer.Option("--model", help="Another study file to be robust over.")
]
Uncertain = Annotated[
    list[str] | None, typer.Option(metavar="NAME=RSE", help="An uncertain quantity, as in CL=30.")
]
Draws = Annotated[int | None, typer.Option(help="How many draws of the uncertain quantities.")]
Robust = Annotated[str | None, typer.Option(help="mean (of log criteria) or maximin.")]


def by_name(items: list[str]) -> dict[str, list[float]]:
    """The lists of a repeated --values."""
    found: dict[str, list[float]] = {}
    for name, _, text in (item.partition("=") for item in items):
        if not numbers(text, f"--values {name}"):
            raise StudyError(f"--values {name} lists no value. Write it as in CL=0.1,0.2.")
        found.setdefault(name.strip(), []).extend(numbers(text, name))
    return found


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",") if item.strip()]
    except ValueError:
        raise StudyError(
            f"{option} is '{text}'. Give numbers between commas, as in 0.5,1,2."
        ) from None
