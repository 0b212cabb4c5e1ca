"""The command that ranks candidate designs."""

from pathlib import Path
from typing import Annotated, Any

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.doubts import doubts
from popdesign.cli.output import close_progress, print_json
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import as_text


def chosen_candidates(
    study: Any,
    file: Path | None,
    choose: int | None,
    times: str | None,
    design: str | None,
    arm: str | None,
    observation: str | None,
) -> Any:
    """The candidates that the options name, or None."""
    if (choose is None) != (times is None) or (file and times):
        raise StudyError("Give either --candidates FILE, or both --choose K and --from T1,T2,...")
    if file:
        return popdesign.read_candidates(study, file, design, arm, observation)
    if times is None:
        return None
    return popdesign.subsets(
        study, design, options.numbers(times, "--from"), choose, arm, observation
    )


def rank(
    study: options.StudyFile,
    candidates: options.CandidatesFile = None,
    design: options.DesignName = None,
    choose: options.Choose = None,
    times: options.FromTimes = None,
    arm: options.ArmName = None,
    observation: options.ObservationName = None,
    method: options.Method = "exact",
    criterion: options.CriterionName = "D",
    prior: options.Prior = None,
    scenarios: options.RobustScenarios = None,
    models: options.Models = None,
    uncertain: options.Uncertain = None,
    draws: options.Draws = None,
    robust: options.Robust = None,
    top: Annotated[int, typer.Option(help="Meet the tolerance for this many leaders.")] = 1,
    show: Annotated[int, typer.Option(help="How many rows to print.")] = 10,
    output: Annotated[
        Path | None, typer.Option(help="Write all rows: CSV, Parquet or xlsx.")
    ] = None,
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Put candidate designs in order; by default the study's named designs."""
    from popdesign.report.ranking import ranking_blocks
    from popdesign.study.tables.results import check_output, write_results

    if output:
        check_output(output, inputs=(candidates, scenarios))
    loaded = popdesign.load(study)
    listed = chosen_candidates(loaded, candidates, choose, times, design, arm, observation)
    more = doubts(loaded, prior, scenarios, models, uncertain, draws, robust)
    ranking = popdesign.rank(
        loaded, listed, method, tolerance, seed, criterion=criterion, top=top, effort=effort, **more
    )
    if output:
        write_results(ranking, output)
    close_progress()
    if as_json:
        print_json({"method": method, **ranking.attrs, "ranking": ranking.to_dict("records")})
    else:
        print(as_text(ranking_blocks(ranking, method, show)))
