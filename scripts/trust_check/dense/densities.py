"""Each kind of observation as an exponential family: its features' coefficients and means.

With n samples, a kind's features come in runs of n rows, followed by those that are sums.
"""

import math
from typing import NamedTuple

import numpy as np

from trust_check.dense import arms
from trust_check.dense.arms import Arm, Subject
from trust_check.dense.elementary import clipped, exp, inlined, jit, log

EVERY_PART = -1
_WIDEST_LOG = 150.0  # squares of levels, and their ratios, stay finite
_MEAN_COUNT, _HIGH_RATIO = 8.0, 3.0  # constants of the generated models' text


class Table(NamedTuple):
    coefficients: np.ndarray  # (features, points)
    means: np.ndarray


@jit
def tabulated(arm: Arm, subject: Subject, p: np.ndarray, levels: np.ndarray, slot: int) -> Table:
    """Given a slot, leaves out the observations that do not depend on it."""
    table = Table(np.zeros((arm.rows, p.shape[1])), np.zeros((arm.rows, p.shape[1])))
    sampled = levels[: len(arm.times)]
    if not arms.BASE <= slot <= arms.RISK:
        _outcome(arm, subject.units, p, sampled, table)
    if arm.effect_row and slot <= arms.EFFECT_SD:
        _even_normal(_effects(arm.times, p, sampled), p[arms.EFFECT_SD], arm.effect_row, table)
    if arm.hazard_row and slot <= arms.RISK:
        _event(arm, subject.features, p[arms.RISK], levels[len(arm.times) :], table)
    return table


@jit
def _outcome(arm: Arm, units: np.ndarray, p: np.ndarray, levels: np.ndarray, table: Table) -> None:
    if arm.kind == arms.LOGNORMAL:
        _even_normal(levels, p[arms.ADDITIVE_SD], np.int64(1), table)
    elif arm.kind == arms.ADDITIVE:
        _even_normal(_natural(levels, units), p[arms.ADDITIVE_SD], np.int64(1), table)
    elif arm.kind == arms.NORMAL:
        _normal(_natural(levels, units), p, table)
    elif arm.kind == arms.CENSORED:
        _normal(_natural(levels, units), p, table)
        _censor(arm.lloq, p, len(levels), table)
    elif arm.kind == arms.CORRELATED:
        _correlated(arm.times, _natural(levels, units), p, table)
    elif arm.kind == arms.BINOMIAL:
        _binomial(arm.trials, levels, math.log(arm.size), table)
    elif arm.kind == arms.ORDINAL:
        _ordinal(levels, math.log(arm.size), table)
    elif arm.kind == arms.POISSON:
        _poisson(levels, math.log(arm.size / _MEAN_COUNT), table)
    else:
        _negative_binomial(p[arms.DISPERSION], levels, math.log(arm.size / _MEAN_COUNT), table)


@jit
def _natural(levels: np.ndarray, units: np.ndarray) -> np.ndarray:
    out = np.empty_like(levels)
    for j, unit in enumerate(units):
        for i in range(out.shape[1]):
            out[j, i] = natural_level(levels[j, i], unit)
    return out


@inlined
def natural_level(level: float, unit: float) -> float:
    return exp(clipped(level - unit, _WIDEST_LOG))


@inlined
def normal_variance(f: float, p: np.ndarray, i: int) -> float:
    additive, proportional = p[arms.ADDITIVE_SD, i], p[arms.PROPORTIONAL_SD, i] * f
    return additive * additive + proportional * proportional


@jit
def _effects(times: np.ndarray, p: np.ndarray, levels: np.ndarray) -> np.ndarray:
    out, log_half = np.empty_like(levels), np.empty(p.shape[1])
    for i in range(p.shape[1]):
        log_half[i] = log(p[arms.HALF, i])
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            odds = exp(clipped(p[arms.HILL, i] * (log_half[i] - levels[j, i]), _WIDEST_LOG))
            out[j, i] = p[arms.BASE, i] + p[arms.SLOPE, i] * t + p[arms.TOP, i] / (1 + odds)
    return out


@jit
def _even_normal(f: np.ndarray, sd: np.ndarray, row: int, table: Table) -> None:
    """Features: y, and the sum of y²."""
    (c, m), n = table, len(f)
    precision, squares = np.empty(len(sd)), np.zeros(len(sd))
    for i in range(len(sd)):
        precision[i] = 1 / (sd[i] * sd[i])
    for j in range(n):
        for i in range(len(sd)):
            c[row + j, i], m[row + j, i] = f[j, i] * precision[i], f[j, i]
            squares[i] += f[j, i] * f[j, i]
    for i in range(len(sd)):
        c[row + n, i], m[row + n, i] = -0.5 * precision[i], squares[i] + n * sd[i] * sd[i]
    for i in range(len(sd)):
        c[0, i] -= 0.5 * squares[i] * precision[i] + n * log(sd[i])


@jit
def _normal(f: np.ndarray, p: np.ndarray, table: Table) -> None:
    """Features: y and y²."""
    (c, m), n = table, len(f)
    for j in range(n):
        for i in range(f.shape[1]):
            m[1 + j, i] = f[j, i]
            m[1 + n + j, i] = f[j, i] * f[j, i] + normal_variance(f[j, i], p, i)
        for i in range(f.shape[1]):
            variance = normal_variance(f[j, i], p, i)
            precision = 1 / variance
            c[1 + j, i], c[1 + n + j, i] = f[j, i] * precision, -0.5 * precision
            c[0, i] -= 0.5 * (f[j, i] * f[j, i] * precision + log(variance))


@jit
def _censor(lloq: float, p: np.ndarray, n: int, table: Table) -> None:
    """Amends `_normal`. A censored sample has 0 for y and y², and 1 for a third feature."""
    c, m = table
    for j in range(n):
        for i in range(p.shape[1]):
            f = m[1 + j, i]
            sd = math.sqrt(normal_variance(f, p, i))
            z = (lloq - f) / sd
            below = 0.5 * math.erfc(-z / math.sqrt(2))
            density = exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
            log_below = log(below) if z > -35 else -0.5 * (z * z + log(2 * math.pi * z * z))
            c[1 + 2 * n + j, i] = log_below + 0.5 * (f / sd) ** 2 + log(sd)
            m[1 + j, i] = f * (1 - below) + sd * density
            m[1 + n + j, i] = m[1 + n + j, i] * (1 - below) + sd * (lloq + f) * density
            m[1 + 2 * n + j, i] = below


@jit
def _correlated(times: np.ndarray, f: np.ndarray, p: np.ndarray, table: Table) -> None:
    """Proportional error, each given the last. Features: y, y², and y times the one before."""
    (c, m), n = table, len(f)
    for j in range(n):
        last = max(j - 1, 0)
        for i in range(f.shape[1]):
            kept = exp(log(p[arms.AUTOCORRELATION, i]) * (times[j] - times[last])) if j else 0.0
            variance = p[arms.PROPORTIONAL_SD, i] ** 2
            precision = 1 / (variance * (1 - kept * kept))
            # The innovation is now * y[j] + before * y[last] - centre.
            now, before, centre = 1 / f[j, i], -kept / f[last, i], 1 - kept
            c[0, i] += 0.5 * (log(precision * now * now) - precision * centre * centre)
            c[1 + j, i] += precision * centre * now
            c[1 + last, i] += precision * centre * before
            c[1 + n + j, i] -= 0.5 * precision * now * now
            c[1 + n + last, i] -= 0.5 * precision * before * before
            c[1 + 2 * n + j, i] = -precision * now * before
            m[1 + j, i], m[1 + n + j, i] = f[j, i], f[j, i] ** 2 * (1 + variance)
            m[1 + 2 * n + j, i] = f[j, i] * f[last, i] * (1 + kept * variance)


@jit
def _binomial(trials: int, levels: np.ndarray, unit: float, table: Table) -> None:
    """Feature: y."""
    c, m = table
    for j in range(len(levels)):
        for i in range(levels.shape[1]):
            odds = natural_level(levels[j, i], unit)
            c[1 + j, i], m[1 + j, i] = levels[j, i] - unit, trials * odds / (1 + odds)
            c[0, i] -= trials * log(1 + odds)


@jit
def _ordinal(levels: np.ndarray, unit: float, table: Table) -> None:
    """Features: whether y is 1, and whether it is 2."""
    (c, m), n = table, len(levels)
    for j in range(n):
        for i in range(levels.shape[1]):
            ratio = natural_level(levels[j, i], unit)
            two = ratio / (_HIGH_RATIO + ratio)
            m[1 + j, i], m[1 + n + j, i] = two * (_HIGH_RATIO - 1) / (1 + ratio), two
        for i in range(levels.shape[1]):
            log_zero = -log(1 + natural_level(levels[j, i], unit))
            log_two = log(m[1 + n + j, i])
            c[1 + j, i], c[1 + n + j, i] = log_two + math.log(_HIGH_RATIO - 1), log_two - log_zero
            c[0, i] += log_zero


@jit
def _poisson(levels: np.ndarray, unit: float, table: Table) -> None:
    """Feature: y."""
    c, m = table
    for j in range(len(levels)):
        for i in range(levels.shape[1]):
            f = natural_level(levels[j, i], unit)
            c[1 + j, i], m[1 + j, i] = levels[j, i] - unit, f
            c[0, i] -= f


@jit
def _negative_binomial(d: np.ndarray, levels: np.ndarray, unit: float, table: Table) -> None:
    """Features: y, and the slope in log d of the density's gamma functions, its mean left at 0."""
    (c, m), n = table, len(levels)
    for i in range(len(d)):
        c[1 + n, i] = log(d[i])
    for j in range(n):
        for i in range(len(d)):
            f = natural_level(levels[j, i], unit)
            excess = log(1 + d[i] * f)
            c[1 + j, i], m[1 + j, i] = levels[j, i] - unit + c[1 + n, i] - excess, f
            c[0, i] -= excess / d[i]


@jit
def _event(
    arm: Arm, features: np.ndarray, risk: np.ndarray, levels: np.ndarray, table: Table
) -> None:
    """Features: the exposure at each node, then the events there (none) and at the end (0 or 1).

    The means of the events are those of a counting process, given the exposure.
    """
    (c, m), row, n = table, arm.hazard_row, arms.HAZARD_NODES
    for i in range(len(risk)):
        c[row + 2 * n, i] = log(risk[i] / arm.size)
    for j in range(n):
        exposure = features[row + j]
        for i in range(len(risk)):
            log_hazard = c[row + 2 * n, i] + levels[j, i]
            hazard = exp(clipped(log_hazard, _WIDEST_LOG))
            c[row + j, i], c[row + n + j, i] = -hazard, log_hazard
            m[row + n + j, i] = exposure * hazard
    for i in range(len(risk)):
        c[row + 2 * n, i] += levels[n, i]
