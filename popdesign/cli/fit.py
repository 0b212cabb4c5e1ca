"""Commands on pilot data: objective, fit and contrast."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.output import refuse_existing, show, shown_first
from popdesign.cli.parsing import assignments
from popdesign.runtime.errors import StudyError

NOT_CONVERGED = 1
_OBJECTIVES = "exact, fo, foce, focei or laplace."

DataFile = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV or xlsx data set in NONMEM's layout.")
]
Convention = Annotated[
    str, typer.Option(help="full, with all constants, or nonmem, without the 2 pi constant.")
]
Tolerance = Annotated[float, typer.Option(help="The error allowed in an exact objective.")]
Effort = Annotated[float, typer.Option(help="Multiplies the limit on work for exact integration.")]
At = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Changes one of the study's values; may be repeated."),
]


def objective(
    study: options.StudyFile,
    data: DataFile,
    method: Annotated[str, typer.Option(help=_OBJECTIVES)] = "exact",
    at: At = None,
    convention: Convention = "full",
    rule: Annotated[
        str, typer.Option(help="auto, gauss-hermite, adaptive-gauss-hermite or monte-carlo.")
    ] = "auto",
    nodes: Annotated[int | None, typer.Option(help="For a named rule.")] = None,
    tolerance: Tolerance = 0.01,
    seed: options.Seed = 0,
    effort: Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Compute -2 log likelihood of a data set at the study's values."""
    given = {"values": assignments(at, "--at"), "convention": convention, "rule": rule}
    accuracy = {"nodes": nodes, "tolerance": tolerance, "seed": seed, "effort": effort}
    show(popdesign.objective(popdesign.load(study), data, method, **given, **accuracy), as_json)


def fit(
    study: options.StudyFile,
    data: DataFile,
    method: options.FitMethod = "exact",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a study file with the estimates.")
    ] = None,
    individuals: Annotated[
        Path | None, typer.Option(help="Write each subject's estimates to this table.")
    ] = None,
    history: Annotated[Path | None, typer.Option(help="Write EM's steps to this table.")] = None,
    draws: Annotated[
        Path | None, typer.Option(help="Write values drawn from the uncertainty to this table.")
    ] = None,
    count: Annotated[int, typer.Option(help="How many rows --draws has.")] = 200,
    at: At = None,
    se: options.StandardErrors = "sandwich",
    convention: Convention = "full",
    iterations: Annotated[int, typer.Option(help="The limit on a search's steps.")] = 500,
    tolerance: Tolerance = 0.01,
    seed: options.Seed = 0,
    effort: Effort = 1.0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Estimate the study's quantities from a data set. Exits with 1 if that does not converge."""
    from popdesign.study.tables.results import check_output

    refuse_existing(output, force)
    for table in filter(None, (individuals, history, draws)):
        check_output(table, inputs=(data,))
    if history and method != "em":
        raise StudyError("--history records the steps of EM. Add --method em.")
    start = popdesign.load(study).with_values(assignments(at, "--at"))
    accuracy = {"tolerance": tolerance, "seed": seed, "effort": effort, "iterations": iterations}
    found = popdesign.fit(start, data, method, se=se, convention=convention, **accuracy)
    writers = (
        (output, found.save),
        (individuals, lambda path: popdesign.write_results(found.individuals, path)),
        (history, lambda path: popdesign.write_results(found.history, path)),
        (draws, lambda path: popdesign.write_results(found.draws(count, seed), path)),
    )
    with shown_first(found, as_json):
        for path, write in writers:
            if path:
                write(path)
                print(f"Wrote {path}", file=sys.stderr)
    if not found.converged:
        raise typer.Exit(NOT_CONVERGED)


def contrast(
    study: options.StudyFile,
    data: DataFile,
    first: Annotated[str, typer.Argument(help=_OBJECTIVES)],
    second: Annotated[str, typer.Argument(help="The method to set against it.")],
    fitted: Annotated[
        bool, typer.Option("--fit", help="Fit by each, and split the difference.")
    ] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Say which is closer to the exact objective.")
    ] = False,
    convention: Convention = "full",
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Contrast two methods' objectives, at the study's values or each at its own estimates."""
    loaded = popdesign.load(study)
    read, find = popdesign.read_data(loaded, data), popdesign.fit if fitted else popdesign.objective
    pair = (find(loaded, read, name, convention=convention, seed=seed) for name in (first, second))
    show(popdesign.contrast(*pair, exact=exact, seed=seed), as_json)
