"""The commands that answer questions about a chosen design."""

from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import Accuracy, with_groups
from popdesign.cli.output import show
from popdesign.cli.parsing import numbers, optional_numbers
from popdesign.cli.saving import Saving

Power = Annotated[float, typer.Option("--power", help="The power to reach.")]
_SIZED = Saving(name="sized")


@with_groups
def sample_size(
    study: options.StudyFile,
    *,
    require: options.Require = None,
    design: options.DesignName = None,
    method: options.Method = "exact",
    prior: options.Prior = None,
    saving: Saving = _SIZED,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Find the fewest subjects that give a precision."""
    saving.check()
    loaded, given = popdesign.load(study), accuracy._asdict()
    found = popdesign.sample_size(loaded, design, require or (), method, prior=prior, **given)
    saving.show_and_save(found, as_json)


@with_groups
def power(
    study: options.StudyFile,
    *,
    effect: Annotated[str, typer.Option(help="A parameter or a derived quantity.")],
    design: options.DesignName = None,
    method: options.Method = "exact",
    null: Annotated[float, typer.Option(help="Its value if there is no effect.")] = 0.0,
    equivalence: Annotated[
        str | None,
        typer.Option(metavar="LOW,HIGH", help="Show instead that it lies between these."),
    ] = None,
    alpha: Annotated[float, typer.Option(help="The level of the test.")] = 0.05,
    sides: Annotated[int, typer.Option(help="1 or 2.")] = 2,
    wanted: Power = 0.8,
    prior: options.Prior = None,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Give the power of a Wald test of an effect, and the subjects that it needs."""
    limits = optional_numbers(equivalence, "--equivalence")
    test = {"null": null, "equivalence": limits, "sides": sides, "alpha": alpha, "power": wanted}
    loaded, given = popdesign.load(study), test | accuracy._asdict()
    show(popdesign.power(loaded, design, effect, method, prior=prior, **given), as_json)


@with_groups
def paediatric(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    quantities: Annotated[
        list[str] | None, typer.Option("--quantity", help="By default CL and V; may be repeated.")
    ] = None,
    arms: Annotated[
        list[str] | None, typer.Option("--arm", help="An age group; by default every arm.")
    ] = None,
    method: options.Method = "exact",
    limits: Annotated[str, typer.Option(help="The interval must lie within these.")] = "0.6,1.4",
    confidence: Annotated[float, typer.Option(help="The interval's level.")] = 0.95,
    wanted: Power = 0.8,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Check the paediatric precision rule, and give the subjects that it needs."""
    rule = {"limits": numbers(limits, "--limits"), "confidence": confidence, "power": wanted}
    loaded, given = popdesign.load(study), rule | accuracy._asdict()
    names = quantities or ("CL", "V")
    show(popdesign.paediatric_precision(loaded, design, names, method, arms=arms, **given), as_json)


@with_groups
def shrinkage(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    method: options.Method = "exact",
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Predict shrinkage, and how well each subject's own parameters will be known."""
    show(popdesign.shrinkage(popdesign.load(study), design, method, **accuracy._asdict()), as_json)


@with_groups
def windows(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    efficiency: Annotated[float, typer.Option(help="The share of the criterion to keep.")] = 0.95,
    method: options.Method = "exact",
    criterion: options.StatedCriterion = None,
    time_range: options.TimeRange = None,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Find how early or late each sample may be taken."""
    aims = {"criterion": criterion, "time_range": optional_numbers(time_range, "--time-range")}
    loaded, given = popdesign.load(study), aims | accuracy._asdict()
    show(popdesign.sampling_windows(loaded, design, efficiency, method, **given), as_json)
