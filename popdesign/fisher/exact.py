"""Choosing how to compute exact information, and refining it to a tolerance."""

from numbers import Real

from popdesign.fisher.enumerated import Enumeration
from popdesign.fisher.simulated import WORK_LIMIT, Simulation
from popdesign.population.trial import Trial
from popdesign.runtime.errors import StudyError

DEFAULT_TOLERANCE = 0.005
_PATIENCE = 6
Estimate = Simulation | Enumeration  # each has a `bracket`, its `errors`, and `refine`


def check_accuracy(tolerance: float, effort: float = 1.0) -> None:
    if not isinstance(tolerance, Real) or not 0 < tolerance < 1:
        raise StudyError(
            f"tolerance is {tolerance!r}. Give a share between 0 and 1, such as 0.005."
        )
    if not isinstance(effort, Real) or not 0 < effort <= 1e6:
        raise StudyError(
            f"effort is {effort!r}. Give a positive multiple of the usual limit, such as 10."
        )


def first_estimate(trial: Trial, seed: int) -> Estimate:
    return Enumeration(trial) if Enumeration.suits(trial) else Simulation(trial, seed)


def exact_estimate(trial: Trial, tolerance: float, seed: int, effort: float = 1.0) -> Estimate:
    """`effort` multiplies the limit on work, which is counted in model evaluations, not time."""
    estimate = first_estimate(trial, seed)
    while not estimate.errors.within(tolerance) and estimate.refine(tolerance, effort * WORK_LIMIT):
        pass
    return estimate


def final_estimate(trial: Trial, tolerance: float, seed: int, effort: float = 1.0) -> Estimate:
    """One that is asked for by itself may take longer than one of many in a search."""
    return exact_estimate(trial, tolerance, seed, _PATIENCE * effort)
