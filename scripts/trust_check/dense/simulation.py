"""Subjects simulated from their random effects and one standard normal number for each sample."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from trust_check.dense import arms
from trust_check.dense.arms import HAZARD_NODES, Arm, Subject
from trust_check.dense.complete import parameters, score_and_information, table_at
from trust_check.dense.curves import log_levels
from trust_check.dense.densities import natural_level, normal_variance
from trust_check.dense.elementary import jit

_TINY_LOG = -100.0
# Gauss-Legendre in the square root of time, which crowds the nodes where absorption happens.
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(HAZARD_NODES)
_TIME_SHARES, _EXPOSURE_SHARES = ((1 + _ROOTS) / 2) ** 2, _WEIGHTS * (1 + _ROOTS) / 2


class Cohort(NamedTuple):
    """One row for each subject."""

    x: np.ndarray
    times: np.ndarray
    units: np.ndarray
    features: np.ndarray
    information: np.ndarray  # given x: on the logs of the random slots, then of the fixed ones


def normals_needed(arm: Arm) -> int:
    """Those of `y` come first, then any of the effect or the event."""
    return len(arm.times) * (2 if arm.effect_row else 1) + bool(arm.hazard_row)


def simulated(arm: Arm, x: np.ndarray, normals: np.ndarray) -> Cohort:
    count, samples, slots = len(x), len(arm.times), np.concatenate([arm.random, arm.fixed])
    times = np.append(arm.times, np.ones(HAZARD_NODES + 1 if arm.hazard_row else 0))
    cohort = Cohort(
        np.ascontiguousarray(x),
        np.tile(times, (count, 1)),
        np.zeros((count, samples)),
        np.zeros((count, arm.rows)),
        np.zeros((count, len(slots), len(slots))),
    )
    _fill(arm, slots, ndtr(normals), normals, cohort)
    return cohort


@jit
def member(cohort: Cohort, index: int) -> Subject:
    return Subject(cohort.times[index], cohort.units[index], cohort.features[index])


@jit
def _fill(
    arm: Arm, slots: np.ndarray, uniforms: np.ndarray, normals: np.ndarray, cohort: Cohort
) -> None:
    for index in range(len(uniforms)):
        subject, p = member(cohort, index), parameters(arm, cohort.x[index : index + 1])
        means = _draw(arm, subject, p, uniforms[index], normals[index])
        information = score_and_information(arm, subject, cohort.x[index], slots)[1]
        if arm.kind == arms.NEGATIVE_BINOMIAL:  # the dispersion has the last slot
            for j in range(len(arm.times)):
                information[-1, -1] += _dispersion_information(means[1 + j], p[arms.DISPERSION, 0])
        for a in range(len(slots)):
            for b in range(len(slots)):
                cohort.information[index, a, b] = information[a, b]


@jit
def _draw(
    arm: Arm, subject: Subject, p: np.ndarray, uniforms: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Fills in the subject, and returns the means of its features."""
    features, n = subject.features, len(arm.times)
    means = table_at(arm, subject, p).means.reshape(-1)
    features[0] = 1
    if arm.kind in (arms.ADDITIVE, arms.LOGNORMAL):
        _even_normal(means[1:], p[arms.ADDITIVE_SD, 0], normals[:n], features[1:])
    elif arm.kind in (arms.NORMAL, arms.CENSORED, arms.CORRELATED):
        _normal(arm, subject, p, normals)
    else:
        _discrete(arm, means, uniforms, features)
    if arm.effect_row:
        row = arm.effect_row
        _even_normal(means[row:], p[arms.EFFECT_SD, 0], normals[n:], features[row:])
    if arm.hazard_row:
        _event(arm, subject, p, -math.log(uniforms[n]))
    return means


@jit
def _even_normal(means: np.ndarray, sd: float, normals: np.ndarray, features: np.ndarray) -> None:
    for j, z in enumerate(normals):
        features[j] = means[j] + sd * z
        features[len(normals)] += features[j] ** 2


@jit
def _normal(arm: Arm, subject: Subject, p: np.ndarray, normals: np.ndarray) -> None:
    features, n, z = subject.features, len(arm.times), 0.0
    levels = log_levels(arm.curve, p, arm.times)
    for j in range(n):
        if levels[j, 0] < _TINY_LOG and p[arms.ADDITIVE_SD, 0] == 0:
            subject.units[j] = levels[j, 0]
        kept = p[arms.AUTOCORRELATION, 0] ** (arm.times[j] - arm.times[j - 1]) if j else 0.0
        z = kept * z + math.sqrt(1 - kept * kept) * normals[j]
        f = natural_level(levels[j, 0], subject.units[j])
        y = f + math.sqrt(normal_variance(f, p, np.int64(0))) * z
        if arm.kind == arms.CENSORED and y < arm.lloq:
            features[1 + 2 * n + j] = 1
        else:
            features[1 + j], features[1 + n + j] = y, y * y
        if arm.kind == arms.CORRELATED and j:
            features[1 + 2 * n + j] = y * features[j]


@jit
def _discrete(arm: Arm, means: np.ndarray, uniforms: np.ndarray, features: np.ndarray) -> None:
    n = len(arm.times)
    for j in range(n):
        mean, u = means[1 + j], uniforms[j]
        if arm.kind == arms.ORDINAL:
            two = means[1 + n + j]
            features[1 + j], features[1 + n + j] = two <= 1 - u < two + mean, 1 - u < two
        elif arm.kind == arms.BINOMIAL:
            features[1 + j] = _binomial(arm.trials, mean / arm.trials, u)
        elif arm.kind == arms.POISSON:
            features[1 + j] = _poisson(mean, u)
        else:
            features[1 + j], slope = _negative_binomial(mean, arm.values[arms.DISPERSION], u)
            features[1 + n] += slope


@jit
def _binomial(trials: int, chance: float, u: float) -> int:
    y, mass = 0, (1 - chance) ** trials
    while u > mass and y < trials:
        u, y = u - mass, y + 1
        mass *= (trials - y + 1) / y * chance / (1 - chance)
    return y


@jit
def _poisson(mean: float, u: float) -> int:
    y = int(max(mean - 9 * math.sqrt(mean), 0.0))
    mass = math.exp(y * math.log(mean) - mean - math.lgamma(y + 1.0))
    while u > mass > 0:
        u, y = u - mass, y + 1
        mass *= mean / y
    return y


@jit
def _negative_binomial(mean: float, d: float, u: float) -> tuple[int, float]:
    """A count, and the slope in log d of log Γ(y + 1/d) − log Γ(1/d)."""
    y, slope, mass = 0, 0.0, (1 + d * mean) ** (-1 / d)
    while u > mass > 1e-300:
        u, slope = u - mass, slope - 1 / (1 + d * y)
        mass *= (1 + d * y) / (y + 1) * mean / (1 + d * mean)
        y += 1
    return y, slope


@jit
def _dispersion_information(mean: float, d: float) -> float:
    y, mass, above, total = 0, (1 + d * mean) ** (-1 / d), 1.0, 0.0
    while y < mean or mass > 1e-11:
        above -= mass
        total += above / (1 + d * y) ** 2
        mass *= (1 + d * y) / (y + 1) * mean / (1 + d * mean)
        y += 1
    return total - mean / (1 + d * mean)


@jit
def _event(arm: Arm, subject: Subject, p: np.ndarray, fatal: float) -> None:
    """Follows the subject until the cumulative hazard is `fatal`, or to the last sample."""
    low, high, end = 0.0, arm.times[-1], arm.times[-1]
    cumulative, hazard = _follow(arm, subject, p, end)
    if cumulative < fatal:
        return
    subject.features[arm.hazard_row + 2 * HAZARD_NODES] = 1
    while abs(cumulative - fatal) > 1e-9 and high - low > 1e-9:
        low, high = (low, end) if cumulative > fatal else (end, high)
        newton = end - (cumulative - fatal) / hazard
        end = newton if low < newton < high else (low + high) / 2
        cumulative, hazard = _follow(arm, subject, p, end)


@jit
def _follow(arm: Arm, subject: Subject, p: np.ndarray, end: float) -> tuple[float, float]:
    """Lays the hazard's nodes up to `end`. Returns the cumulative hazard and the hazard there."""
    times, exposure = subject.times[len(arm.times) :], subject.features[arm.hazard_row :]
    for j in range(HAZARD_NODES):
        times[j], exposure[j] = end * _TIME_SHARES[j], end * _EXPOSURE_SHARES[j]
    times[-1] = end
    levels, area = log_levels(arm.curve, p, times), 0.0
    for j in range(HAZARD_NODES):
        area += exposure[j] * math.exp(levels[j, 0])
    scale = p[arms.RISK, 0] / arm.size
    return scale * area, scale * math.exp(levels[-1, 0])
