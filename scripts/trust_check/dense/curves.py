"""The logarithm of `level` for the seven structures, in closed form.

Each takes parameters (slots, points) and times, and fills `out` (times, points).
"""

import math

import numpy as np

from trust_check.dense import arms
from trust_check.dense.elementary import exp, inlined, jit, log
from trust_check.studies import DOSE


@jit
def log_levels(curve: int, p: np.ndarray, times: np.ndarray) -> np.ndarray:
    out = np.empty((len(times), p.shape[1]))
    if curve in (arms.DECAY, arms.BOLUS):
        _exponential(p, times, out, curve == arms.BOLUS)
    elif curve in (arms.EMAX, arms.SIGMOID):
        _sigmoid(p, times, out, curve == arms.SIGMOID)
    elif curve == arms.ORAL:
        _oral(p, times, out)
    elif curve == arms.TWO_COMPARTMENTS:
        _two_compartments(p, times, out)
    else:
        _saturable(p, times, out)
    return out


@jit
def _exponential(p: np.ndarray, times: np.ndarray, out: np.ndarray, dosed: bool) -> None:
    start, rate = np.empty(p.shape[1]), np.empty(p.shape[1])
    for i in range(p.shape[1]):
        start[i] = log(DOSE / p[1, i] if dosed else p[0, i])
        rate[i] = p[0, i] / p[1, i] if dosed else p[1, i]
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            out[j, i] = start[i] - rate[i] * t


@jit
def _sigmoid(p: np.ndarray, times: np.ndarray, out: np.ndarray, steep: bool) -> None:
    log_et50 = np.empty(p.shape[1])
    for i in range(p.shape[1]):
        log_et50[i] = log(p[2, i])
    for j, t in enumerate(times):
        log_t = math.log(t)
        for i in range(p.shape[1]):
            odds = exp(p[3, i] * (log_et50[i] - log_t)) if steep else p[2, i] / t
            out[j, i] = p[0, i] + p[1, i] / (1 + odds)
    _take_logs(out)


@jit
def _oral(p: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            gap = abs(p[2, i] - p[0, i] / p[1, i]) * t
            share = 1 - gap / 2 + gap * gap / 6 if gap < 1e-4 else (1 - exp(-gap)) / gap
            out[j, i] = DOSE / p[1, i] * p[2, i] * t * share
    _take_logs(out)
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            out[j, i] -= min(p[2, i], p[0, i] / p[1, i]) * t


@jit
def _two_compartments(p: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    terms = np.empty((6, p.shape[1]))  # three rates, the slowest first, and their sizes
    for i in range(p.shape[1]):
        ka, k10, k12, k21 = p[2, i], p[0, i] / p[1, i], p[3, i] / p[1, i], p[3, i] / p[4, i]
        total = k10 + k12 + k21
        alpha = (total + math.sqrt(total * total - 4 * k10 * k21)) / 2
        beta = k10 * k21 / alpha
        a, b, c = min(beta, ka), max(beta, ka), alpha
        scale = DOSE / p[1, i] * ka
        terms[0, i], terms[3, i] = a, scale * (k21 - a) / ((b - a) * (c - a))
        terms[1, i], terms[4, i] = b - a, scale * (k21 - b) / ((a - b) * (c - b))
        terms[2, i], terms[5, i] = c - a, scale * (k21 - c) / ((a - c) * (b - c))
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            faster = terms[4, i] * exp(-terms[1, i] * t) + terms[5, i] * exp(-terms[2, i] * t)
            out[j, i] = max(terms[3, i] + faster, 1e-300)  # rounding decides the sign near t = 0
    _take_logs(out)
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            out[j, i] -= terms[0, i] * t


@jit
def _saturable(p: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    """With w = level / km, w + log w falls at a constant rate: w is Wright's omega of it."""
    terms = np.empty((3, p.shape[1]))
    for i in range(p.shape[1]):
        first = DOSE / (p[1, i] * p[2, i])
        terms[0, i], terms[1, i] = first + log(first), p[0, i] / DOSE * first
        terms[2, i] = log(p[2, i])
    for j, t in enumerate(times):
        for i in range(p.shape[1]):
            z = terms[0, i] - terms[1, i] * t
            out[j, i] = log(z) if z > 1 else z
        for _ in range(3):
            for i in range(p.shape[1]):
                out[j, i] = _halley_step(out[j, i], terms[0, i] - terms[1, i] * t)
        for i in range(p.shape[1]):
            out[j, i] += terms[2, i]


@inlined
def _halley_step(log_w: float, z: float) -> float:
    w = exp(log_w)
    excess = w + log_w - z
    return log_w - excess * (w + 1) / ((w + 1) * (w + 1) - 0.5 * excess * w)


@jit
def _take_logs(out: np.ndarray) -> None:
    flat = out.reshape(-1)
    for i in range(len(flat)):
        flat[i] = log(flat[i])
