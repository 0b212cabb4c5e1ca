"""The command that ranks candidate designs."""

from pathlib import Path
from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import Accuracy, CandidateOptions, Doubts, with_groups
from popdesign.cli.output import close_progress, print_json
from popdesign.runtime.tables import as_text


@with_groups
def rank(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    listed: CandidateOptions,
    method: options.Method = "exact",
    criterion: options.CriterionName = "D",
    doubts: Doubts,
    top: Annotated[int, typer.Option(help="Meet the tolerance for this many leaders.")] = 1,
    show: Annotated[int, typer.Option(help="How many rows to print.")] = 10,
    output: Annotated[
        Path | None, typer.Option(help="Write all rows: CSV, Parquet or xlsx.")
    ] = None,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Put candidate designs in order; by default the study's named designs."""
    from popdesign.report.ranking import ranking_blocks
    from popdesign.study.tables.results import check_output, write_results

    if output:
        check_output(output, inputs=(listed.candidates, doubts.scenarios))
    loaded = popdesign.load(study)
    candidates, given = listed.of(loaded, design), doubts.keywords(loaded) | accuracy._asdict()
    ranking = popdesign.rank(loaded, candidates, method, criterion=criterion, top=top, **given)
    if output:
        write_results(ranking, output)
    close_progress()
    if as_json:
        print_json({"method": method, **ranking.attrs, "ranking": ranking.to_dict("records")})
    else:
        print(as_text(ranking_blocks(ranking, method, show)))
