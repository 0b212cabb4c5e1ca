"""The command that asks how far a choice of design depends on its assumptions."""

from pathlib import Path
from typing import Annotated, Any

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.output import show
from popdesign.cli.rank import chosen_candidates


def _levels(text: str) -> Any:
    return typer.Option(metavar="X1,X2,...", help=text)


def sensitivity(
    study: options.StudyFile,
    candidates: options.CandidatesFile = None,
    design: options.DesignAlone = None,
    choose: options.Choose = None,
    times: options.FromTimes = None,
    arm: options.ArmName = None,
    observation: options.ObservationName = None,
    method: options.Method = "exact",
    criterion: options.CriterionName = "D",
    vary: Annotated[
        str, typer.Option(help="Which assumptions to move.")
    ] = "value,variability,residual,late,lost,effort",
    factors: Annotated[str | None, _levels("Multiples of each typical value.")] = None,
    values: options.Values = None,
    spreads: Annotated[str | None, _levels("Multiples of all SDs.")] = None,
    late: Annotated[str | None, _levels("Delays, as shares of the time after dose.")] = None,
    delays: Annotated[str | None, _levels("Delays in units of time, in place of --late.")] = None,
    lost: Annotated[str | None, _levels("Chances that a sample is lost.")] = None,
    follow: Annotated[str | None, typer.Option(help="A candidate; by default the winner.")] = None,
    shortlist: Annotated[
        int | None, typer.Option(help="Spend exact information on this many leaders only.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write all rows: CSV, Parquet or xlsx.")
    ] = None,
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Say whether the best design stays best when the assumptions are wrong."""
    from popdesign.study.tables.results import check_output, write_results

    if output:
        check_output(output, inputs=(candidates,))
    typed = {"factors": factors, "spreads": spreads, "late": late, "delays": delays, "lost": lost}
    loaded = popdesign.load(study)
    result = popdesign.sensitivity(
        loaded,
        chosen_candidates(loaded, candidates, choose, times, design, arm, observation),
        method,
        tolerance,
        seed,
        design=design,
        criterion=criterion,
        vary=vary,
        follow=follow,
        shortlist=shortlist,
        effort=effort,
        values=options.by_name(values) if values else None,
        **{
            key: options.numbers(text, f"--{key}")
            for key, text in typed.items()
            if text is not None
        },
    )
    if output:
        write_results(result.table, output)
    show(result, as_json)
