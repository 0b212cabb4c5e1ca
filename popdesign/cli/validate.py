"""Commands that check by repetition: simulate, validate and repeat."""

from pathlib import Path
from typing import Annotated, Any

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import TrialChecks, with_groups
from popdesign.cli.output import deliver_data, print_json, show, shown_first
from popdesign.cli.parsing import assignments
from popdesign.runtime.errors import StudyError


def simulate(
    study: options.StudyFile,
    design: options.DesignName = None,
    output: options.TextOutput = None,
    seed: options.Seed = 0,
    trial: Annotated[int, typer.Option(help="Which trial, as validate numbers them.")] = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Simulate one trial of a design, as a CSV or xlsx data set in NONMEM's layout."""
    from popdesign.estimation.trials.simulation import simulated_data
    from popdesign.study.data.files import data_frame

    if output and as_json:
        raise StudyError("Give either --output FILE or --json.")
    loaded = popdesign.load(study)
    data = simulated_data(loaded, design, seed, trial)
    if as_json:
        print_json(data_frame(loaded, data).to_dict("records"))
    else:
        deliver_data(loaded, data, output, force)


@with_groups
def validate(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    trials: Annotated[int, typer.Option(help="How many trials to simulate and refit.")] = 200,
    method: options.FitMethod = "exact",
    checks: TrialChecks,
    alpha: Annotated[float, typer.Option(help="The level of the nested model's test.")] = 0.05,
    se: options.StandardErrors = "hessian",
    output: Annotated[Path | None, typer.Option(help="Write every trial to this table.")] = None,
    seed: options.Seed = 0,
    effort: Annotated[float, typer.Option(help="Multiplies the limit on each fit's work.")] = 1.0,
    as_json: options.Json = False,
) -> None:
    """Simulate and refit a design many times, beside its predicted precision."""
    from popdesign.study.tables.results import check_output

    if output:
        check_output(output, trials)
    given = {"alpha": alpha, "se": se, "seed": seed, "effort": effort, **checks.keywords()}
    found = popdesign.validate(popdesign.load(study), design, trials, method, **given)
    with shown_first(found, as_json):
        if output:
            popdesign.write_results(found.fits, output)


def _of_design(study: Any, design: str | None, against: list[str], name: str, **given: Any) -> Any:
    from popdesign.design.criteria import criterion_of

    if len(against) > 1:
        raise StudyError("Without --data, --against names one other design. Give it once.")
    measure = criterion_of(study, study.design(design), name)
    return popdesign.design_reproducibility(
        study,
        design,
        against=against[0] if against else None,
        criterion=lambda found: measure(found.precision)[0],
        name=f"criterion {name}",
        **given,
    )


def repeat(
    study: options.StudyFile,
    data: Annotated[
        Path | None, typer.Option(help="Check this data set's objective, not a design's criterion.")
    ] = None,
    design: options.DesignName = None,
    criterion: options.CriterionName = "D",
    method: Annotated[str, typer.Option(help="Any method of evaluate or objective.")] = "exact",
    against: Annotated[
        list[str] | None,
        typer.Option(help="The point to compare with: a design, or with --data, NAME=VALUE."),
    ] = None,
    difference: Annotated[
        float | None, typer.Option(help="Give the chance that this difference has the wrong sign.")
    ] = None,
    repeats: Annotated[int, typer.Option(help="Of each kind.")] = 10,
    tolerance: Annotated[float | None, typer.Option(help="As in evaluate or objective.")] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Check that a design criterion or an objective is reproducible."""
    loaded = popdesign.load(study)
    given = {"method": method, "difference": difference, "repeats": repeats, "seed": seed}
    given |= {} if tolerance is None else {"tolerance": tolerance}
    if data is None:
        show(_of_design(loaded, design, against or [], criterion, **given), as_json)
    elif design is not None or criterion != "D":
        raise StudyError("--data checks an objective, so leave out --design and --criterion.")
    else:
        values = assignments(against, "--against")
        show(popdesign.objective_reproducibility(loaded, data, against=values, **given), as_json)
