"""The command that asks how far a choice of design depends on its assumptions."""

from pathlib import Path
from typing import Annotated, Any

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import Accuracy, CandidateOptions, with_groups
from popdesign.cli.output import show
from popdesign.cli.parsing import by_name, numbers


def _levels(text: str) -> Any:
    return typer.Option(metavar="X1,X2,...", help=text)


@with_groups
def sensitivity(
    study: options.StudyFile,
    *,
    design: options.DesignAlone = None,
    listed: CandidateOptions,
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
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Say whether the best design stays best when the assumptions are wrong."""
    from popdesign.study.tables.results import check_output, write_results

    if output:
        check_output(output, inputs=(listed.candidates,))
    typed = {"factors": factors, "spreads": spreads, "late": late, "delays": delays, "lost": lost}
    given: dict[str, Any] = {k: numbers(v, f"--{k}") for k, v in typed.items() if v is not None}
    given |= {"values": by_name(values) if values else None, "vary": vary, "follow": follow}
    given |= {"design": design, "criterion": criterion, "shortlist": shortlist}
    loaded = popdesign.load(study)
    candidates = listed.of(loaded, design)
    result = popdesign.sensitivity(loaded, candidates, method, **given, **accuracy._asdict())
    if output:
        write_results(result.table, output)
    show(result, as_json)
