"""The D-criterion of a generated study with up to three random effects, by dense grids.

It shares no code with the package's models, densities or integration. Each simulated subject's
posterior is summed by the trapezoid rule. The error joins the spread of independent replicates with
the change that a finer grid, and more searches for modes, make on a share of the subjects.
"""

import logging
import math
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from popdesign import Study
from trust_check.dense import sampling
from trust_check.dense.arms import Arm, arms_of, typed_scale
from trust_check.dense.enumeration import enumerable, enumerated_information
from trust_check.dense.replicates import REPLICATES, Replicates
from trust_check.dense.simulation import Cohort

MOST_RANDOM_EFFECTS = 3
_PILOT, _LAST_LEVEL = 512, 6
_SINGULAR = 1e-13  # of the complete information
_ROUNDING = 1e-6  # allows for central differences, and for the prior beyond the grid
_T = student.ppf(0.975, REPLICATES - 1)
_log = logging.getLogger(__name__)


class Estimate(NamedTuple):
    """A D-criterion, and the relative 95% errors from the subjects and from the grid."""

    criterion: float
    outer: float
    inner: float

    @property
    def error(self) -> float:
        return math.hypot(self.outer, self.inner, _ROUNDING)


class Plan(NamedTuple):
    wanted: float
    seconds: float
    fewest: int
    spread: float


def grid_criterion(
    study: Study,
    relative_error_wanted: float = 1e-3,
    seconds: float = 90,
    fewest: int = 2**14,
    spread: float = sampling.SPREAD,
) -> tuple[float, float] | None:
    """The D-criterion and its relative 95% half-width; None with over three random effects.

    It stops at the error wanted once `fewest` subjects are done, or before `seconds` of processor
    time. A singular design gives (0, 0). Random effects are drawn `spread` times as widely as they
    vary: raise it where subjects far in the tails carry the information.
    """
    if len(study.random_effects) > MOST_RANDOM_EFFECTS:
        return None
    arms, generator = arms_of(study), np.random.default_rng(0)
    pilots = [sampling.drawn(arm, sampling.subject_stream(arm, generator), _PILOT) for arm in arms]
    basis = _whitening(arms, pilots)
    if basis is None:
        return 0.0, 0.0
    if all(map(enumerable, arms)):
        found = _enumerated(arms, basis)
    else:
        found = _simulated(
            arms, pilots, basis, Plan(relative_error_wanted, seconds, fewest, spread)
        )
    if not found.criterion:
        return 0.0, 0.0
    return float(found.criterion / _criterion(basis.T @ basis) * typed_scale(arms[0])), found.error


def _whitening(arms: list[Arm], pilots: list[Cohort]) -> np.ndarray | None:
    """A basis in which a subject's complete information is about the identity, if it has any."""
    complete = sum(
        np.average(sampling.complete_information(arm, pilot), 0, sampling.importance(pilot))
        for arm, pilot in zip(arms, pilots, strict=True)
    )
    sizes, directions = np.linalg.eigh(complete / len(arms))
    return directions / np.sqrt(sizes) if sizes[0] > _SINGULAR * sizes[-1] else None


def _criterion(matrix: np.ndarray) -> float:
    return math.exp(np.linalg.slogdet(matrix)[1] / len(matrix))


def _singular(arms: list[Arm], matrix: np.ndarray) -> bool:
    return abs(np.linalg.eigvalsh(matrix)).min() < _SINGULAR * sum(arm.subjects for arm in arms)


def _enumerated(arms: list[Arm], basis: np.ndarray) -> Estimate:
    coarse, fine = (
        basis.T @ sum(arm.subjects * enumerated_information(arm, spacing) for arm in arms) @ basis
        for spacing in np.array([0.1, 0.07]) * len(arms[0].random)
    )
    if _singular(arms, fine):
        return Estimate(0, 0, 0)
    return Estimate(_criterion(fine), 0, abs(_criterion(coarse) / _criterion(fine) - 1))


def _simulated(arms: list[Arm], pilots: list[Cohort], basis: np.ndarray, plan: Plan) -> Estimate:
    """Doubles the subjects, and starts again on a finer grid where that holds the error up."""
    deadline, generator = time.process_time() + plan.seconds, np.random.default_rng(1)
    for level in count():
        parts = [
            Replicates(arm, pilot, basis, level, plan.spread, generator)
            for arm, pilot in zip(arms, pilots, strict=True)
        ]
        for found, subjects, spent in _doublings(parts):
            _log.info("level %d, %d subjects, %.1f s: %s", level, subjects, spent, found)
            left = deadline - time.process_time()
            enough = found.error <= plan.wanted and subjects >= plan.fewest
            if enough or spent > left or not found.criterion:
                return found
            coarse = found.inner >= max(0.7 * found.outer, plan.wanted / 2)
            if coarse and level < _LAST_LEVEL and 4 * spent < left:
                break


def _doublings(parts: list[Replicates]) -> Iterator[tuple[Estimate, int, float]]:
    """Each estimate, with its subjects in all and the processor time so far."""
    subjects, start, earlier = 128 if len(parts) < 3 else 32, time.process_time(), 0.0
    while True:
        found = _pooled(parts, subjects)
        # A sudden fall in the error is more likely luck, and must not end the run.
        found, earlier = found._replace(outer=max(found.outer, earlier / 2)), found.outer
        yield found, subjects * REPLICATES * len(parts), time.process_time() - start
        subjects *= 2


def _pooled(parts: list[Replicates], subjects: int) -> Estimate:
    for part in parts:
        part.extend(subjects)
    replicates, changes = np.sum([part.matrices() for part in parts], axis=0)
    matrix = replicates.mean(0)
    if _singular([part.arm for part in parts], matrix):
        return Estimate(0, 0, 0)
    outer, inner = np.einsum("ab,krab->kr", np.linalg.inv(matrix), [replicates, changes])
    spread = _T / math.sqrt(REPLICATES) / len(matrix)
    return Estimate(
        _criterion(matrix),
        spread * outer.std(ddof=1) if np.linalg.eigvalsh(matrix)[0] > 0 else math.inf,
        abs(inner.mean()) / len(matrix) + spread * inner.std(ddof=1),
    )
