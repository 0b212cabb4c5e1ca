"""The commands that answer questions about a chosen design."""

from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.optimize import Name, Output, Require, TimeRange, finish
from popdesign.cli.output import show

Power = Annotated[float, typer.Option("--power", help="The power to reach.")]


def _pair(text: str | None, option: str) -> list[float] | None:
    return None if text is None else options.numbers(text, option)


def sample_size(
    study: options.StudyFile,
    require: Require = None,
    design: options.DesignName = None,
    method: options.Method = "exact",
    prior: options.Prior = None,
    output: Output = None,
    name: Name = "sized",
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Find the fewest subjects that give a precision."""
    found = popdesign.sample_size(
        popdesign.load(study),
        design,
        require or (),
        method,
        tolerance,
        seed,
        prior=prior,
        effort=effort,
    )
    finish(found, output, name, as_json)


def power(
    study: options.StudyFile,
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
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Give the power of a Wald test of an effect, and the subjects that it needs."""
    test = {"null": null, "equivalence": _pair(equivalence, "--equivalence"), "sides": sides}
    found = popdesign.power(
        popdesign.load(study), design, effect, method, tolerance, seed,
        **test, alpha=alpha, power=wanted, prior=prior, effort=effort,
    )  # fmt: skip
    show(found, as_json)


def paediatric(
    study: options.StudyFile,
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
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Check the paediatric precision rule, and give the subjects that it needs."""
    rule = {"limits": _pair(limits, "--limits"), "confidence": confidence, "power": wanted}
    found = popdesign.paediatric_precision(
        popdesign.load(study), design, quantities or ("CL", "V"), method, tolerance, seed,
        **rule, arms=arms, effort=effort,
    )  # fmt: skip
    show(found, as_json)


def shrinkage(
    study: options.StudyFile,
    design: options.DesignName = None,
    method: options.Method = "exact",
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Predict shrinkage, and how well each subject's own parameters will be known."""
    loaded = popdesign.load(study)
    show(popdesign.shrinkage(loaded, design, method, tolerance, seed, effort=effort), as_json)


def windows(
    study: options.StudyFile,
    design: options.DesignName = None,
    efficiency: Annotated[float, typer.Option(help="The share of the criterion to keep.")] = 0.95,
    method: options.Method = "exact",
    criterion: options.StatedCriterion = None,
    time_range: TimeRange = None,
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Find how early or late each sample may be taken."""
    found = popdesign.sampling_windows(
        popdesign.load(study), design, efficiency, method, tolerance, seed,
        criterion=criterion, time_range=_pair(time_range, "--time-range"), effort=effort,
    )  # fmt: skip
    show(found, as_json)
