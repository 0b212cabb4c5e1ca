"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
DesignName = Annotated[
    str | None, typer.Option("--design", help="A design's name; by default the first.")
]
Method = Annotated[str, typer.Option("--method", help="exact, fo or fo-block.")]
Tolerance = Annotated[float, typer.Option(help="The relative error allowed in exact information.")]
Seed = Annotated[int, typer.Option(help="Fixes every random draw.")]
Effort = Annotated[float, typer.Option(help="Multiplies the limit on work for exact information.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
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


FitMethod = Annotated[
    str, typer.Option("--method", help="exact, em, fo, foce, focei, foce-lb or laplace.")
]
StandardErrors = Annotated[str, typer.Option("--se", help="sandwich or hessian.")]
TimeRange = Annotated[
    str | None, typer.Option(metavar="FROM,TO", help="When samples may be taken.")
]
Require = Annotated[
    list[str] | None, typer.Option(help="A precision, as in 'rse(CL) <= 15'; may be repeated.")
]
TextOutput = Annotated[
    Path | None, typer.Option("--output", "-o", help="The file to write; else standard output.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the --output file if it exists.")]
