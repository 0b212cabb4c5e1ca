"""The trapezoid rule on a subject's nodes: how fine it is, whether that is enough, and its sums."""

import math
from typing import NamedTuple

import numpy as np

from trust_check.dense.elementary import jit


class Fineness(NamedTuple):
    spacing: float  # in posterior SDs
    depth: float  # nodes whose log weight is further below the best are left out
    roughness: float  # the largest alternating sum of the weights that is accepted
    searches: int  # for other modes, from scattered starts, for each random effect


def fineness(level: int) -> Fineness:
    spacing, depth = 1.2 * 0.85**level, 16.0 + 2 * level
    of_a_normal = 2 * math.exp(-0.5 * (math.pi / spacing) ** 2)
    return Fineness(spacing, depth, 1.5 * of_a_normal + 100 * math.exp(-depth), 1 + level)


@jit
def rough_axes(by_parity: np.ndarray, limit: float) -> int:
    """The axes, as bits, along which dropping every other node changes the sum most; 0 if little.

    `by_parity` sums the weights by which of a node's indices are odd.
    """
    worst, largest = 0, limit * by_parity.sum()
    for axes in range(1, len(by_parity)):
        alternating = 0.0
        for parity, weight in enumerate(by_parity):
            odd = axes & parity
            alternating += -weight if (odd ^ odd >> 1 ^ odd >> 2) & 1 else weight
        if abs(alternating) > largest:
            worst, largest = axes, abs(alternating)
    return worst


@jit
def add_moments(x: np.ndarray, scores: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Adds the weighted sum of v v′, for v = (1, the complete-data score).

    That score is x for typical values, (x² − 1) / 2 for variances, and `scores` (fixed, nodes).
    """
    count, random = x.shape
    v, roots = np.empty((len(out), count)), np.sqrt(weights)
    for i in range(count):
        v[0, i] = roots[i]
    for axis in range(random):
        for i in range(count):
            v[1 + axis, i] = roots[i] * x[i, axis]
            v[1 + random + axis, i] = roots[i] * 0.5 * (x[i, axis] ** 2 - 1)
    for k in range(len(scores)):
        for i in range(count):
            v[1 + 2 * random + k, i] = roots[i] * scores[k, i]
    products = np.dot(v, v.T)
    for a in range(len(out)):
        for b in range(len(out)):
            out[a, b] += products[a, b]
