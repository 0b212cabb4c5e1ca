"""Likelihood, score and information where the random effects are known."""

import numpy as np

from trust_check.dense import arms
from trust_check.dense.arms import Arm, Subject
from trust_check.dense.curves import log_levels
from trust_check.dense.densities import EVERY_PART, Table, tabulated
from trust_check.dense.elementary import combined, exp, jit

_STEP = 1e-5  # of central differences, on the log scale
_UP, _DOWN = np.exp(_STEP), np.exp(-_STEP)


@jit
def parameters(arm: Arm, x: np.ndarray) -> np.ndarray:
    """(slots, points), for standardised random effects (points, random)."""
    p = np.empty((arms.SLOTS, len(x)))
    for slot, value in enumerate(arm.values):
        for i in range(len(x)):
            p[slot, i] = value
    for axis, slot in enumerate(arm.random):
        for i in range(len(x)):
            p[slot, i] *= exp(arm.sds[axis] * x[i, axis])
    return p


@jit
def table_at(arm: Arm, subject: Subject, p: np.ndarray) -> Table:
    levels = log_levels(arm.curve, p, subject.times)
    return tabulated(arm, subject, p, levels, np.int64(EVERY_PART))


@jit
def log_posterior(arm: Arm, subject: Subject, x: np.ndarray) -> np.ndarray:
    total = combined(subject.features, table_at(arm, subject, parameters(arm, x)).coefficients)
    for i in range(len(x)):
        for axis in range(x.shape[1]):
            total[i] -= 0.5 * x[i, axis] ** 2
    return total


@jit
def coefficient_slopes(
    arm: Arm, subject: Subject, p: np.ndarray, levels: np.ndarray, slot: int
) -> np.ndarray:
    """The features times these are the score of one quantity without a random effect."""
    slopes = _moved_coefficients(arm, subject, p, levels, slot, _UP)
    lower = _moved_coefficients(arm, subject, p, levels, slot, _DOWN)
    for row in range(arm.rows):
        for i in range(p.shape[1]):
            slopes[row, i] = (slopes[row, i] - lower[row, i]) * (0.5 / _STEP)
    return slopes


@jit
def _moved_coefficients(
    arm: Arm, subject: Subject, p: np.ndarray, levels: np.ndarray, slot: int, factor: float
) -> np.ndarray:
    for i in range(p.shape[1]):
        p[slot, i] = arm.values[slot] * factor
    if slot < arms.CURVE_SLOTS:
        levels = log_levels(arm.curve, p, subject.times)
    coefficients = tabulated(arm, subject, p, levels, slot).coefficients
    for i in range(p.shape[1]):
        p[slot, i] = arm.values[slot]
    return coefficients


@jit
def score_and_information(
    arm: Arm, subject: Subject, x: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the logs of `slots`, at one point. The latter is ∂coefficients times ∂means."""
    count = len(slots)
    points = np.empty((8 * ((count + 3) // 4), len(x)))  # whole vectors are the quickest
    for i in range(len(points)):
        for axis in range(len(x)):
            points[i, axis] = x[axis]
    p = parameters(arm, points)
    for k, slot in enumerate(slots):
        p[slot, 2 * k] *= _UP
        p[slot, 2 * k + 1] *= _DOWN
    c, m = table_at(arm, subject, p)
    score, information = np.zeros(count), np.zeros((count, count))
    for row in range(arm.rows):
        for a in range(count):
            slope = (c[row, 2 * a] - c[row, 2 * a + 1]) * (0.5 / _STEP)
            score[a] += slope * subject.features[row]
            for b in range(a, count):
                information[a, b] += slope * (m[row, 2 * b] - m[row, 2 * b + 1]) * (0.5 / _STEP)
    # The lower triangle would need the mean that the negative binomial leaves out.
    for a in range(count):
        for b in range(a):
            information[a, b] = information[b, a]
    return score, information
