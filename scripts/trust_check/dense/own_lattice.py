"""Posterior moments on a lattice of the subject's own, aligned with its curvature."""

import math

import numpy as np

from trust_check.dense import arms
from trust_check.dense.arms import Arm, Subject
from trust_check.dense.complete import coefficient_slopes, parameters
from trust_check.dense.curves import log_levels
from trust_check.dense.elementary import combined, jit
from trust_check.dense.flooding import CAPACITY, TILE, Index, Lattice, flooded, positions
from trust_check.dense.modes import mirrored, modes
from trust_check.dense.simulation import Cohort, member
from trust_check.dense.trapezoid import Fineness, add_moments, rough_axes

_REFINEMENT, _MOST_REFINEMENTS = 0.65, 16
_SCATTER = 1.5  # of the starts, in prior SDs


def own_moments(
    arm: Arm, cohort: Cohort, fineness: Fineness, generator: np.random.Generator
) -> np.ndarray:
    """For each subject, the sums of `add_moments`."""
    count, random = cohort.x.shape
    scattered = _SCATTER * generator.normal(size=(fineness.searches * random, count, random))
    starts = [cohort.x, *scattered]
    if arm.curve in (arms.ORAL, arms.TWO_COMPARTMENTS):
        starts.append(mirrored(arm, cohort.x))
    size = 1 + 2 * random + len(arm.fixed)
    out = np.zeros((count, size, size))
    _fill(arm, cohort, np.stack(starts, 1), generator.random((count, random)), fineness, out)
    return out


@jit
def _fill(
    arm: Arm,
    cohort: Cohort,
    starts: np.ndarray,
    shifts: np.ndarray,
    fineness: Fineness,
    out: np.ndarray,
) -> None:
    for index in range(len(out)):
        subject = member(cohort, index)
        x, weights = _nodes(arm, subject, starts[index], shifts[index], fineness)
        for first in range(0, len(x), TILE):
            tile = x[first : first + TILE]
            scores = _fixed_scores(arm, subject, tile)
            add_moments(tile, scores, weights[first : first + TILE], out[index])


@jit
def _nodes(
    arm: Arm, subject: Subject, starts: np.ndarray, shift: np.ndarray, fineness: Fineness
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and weights, on a lattice refined along whichever axes prove too coarse."""
    tops, curvature, best = modes(arm, subject, starts, fineness.depth)
    sharpness, directions = np.linalg.eigh(curvature)
    steps, random = directions.T.copy(), len(shift)
    for axis in range(random):
        _shrink(steps[axis], fineness.spacing / math.sqrt(max(sharpness[axis], 1.0)))
    for _ in range(_MOST_REFINEMENTS):
        lattice = Lattice(tops[0] + combined(shift, steps), steps)
        nodes, heights = flooded(arm, subject, lattice, tops, best - fineness.depth)
        weights, by_parity = np.empty(len(nodes)), np.zeros(2**random)
        for i, (first, second, third) in enumerate(nodes):
            weights[i] = math.exp(heights[i] - best)
            by_parity[(first & 1) + 2 * (second & 1) + 4 * (third & 1)] += weights[i]
        x = positions(lattice, nodes)
        rough = 2**random - 1
        if nodes:
            rough = rough_axes(by_parity, fineness.roughness)
            rough |= _abrupt_axes(nodes, weights, random, math.exp(-fineness.depth / 2))
        if not rough or len(nodes) > CAPACITY // 8:
            break
        for axis in range(random):
            _shrink(steps[axis], _REFINEMENT if rough >> axis & 1 else 1.0)
    return x, weights


@jit
def _abrupt_axes(nodes: list[Index], weights: np.ndarray, random: int, share: float) -> int:
    """The axes, as bits, along which over `share` of the weight lies next to an empty slice.

    A thin ridge ends so where it turns back between two slices.
    """
    abrupt = 0
    for axis in range(random):
        low = high = nodes[0][axis]
        for node in nodes:
            low, high = min(low, node[axis]), max(high, node[axis])
        slices = np.zeros(high - low + 3)
        for i, node in enumerate(nodes):
            slices[1 + node[axis] - low] += weights[i]
        limit = share * slices.sum()
        for i in range(1, len(slices) - 1):
            if slices[i] > limit and min(slices[i - 1], slices[i + 1]) == 0:
                abrupt |= 1 << axis
    return abrupt


@jit
def _shrink(step: np.ndarray, factor: float) -> None:
    for a in range(len(step)):
        step[a] *= factor


@jit
def _fixed_scores(arm: Arm, subject: Subject, x: np.ndarray) -> np.ndarray:
    p, scores = parameters(arm, x), np.empty((len(arm.fixed), len(x)))
    levels = log_levels(arm.curve, p, subject.times)
    for k, slot in enumerate(arm.fixed):
        slopes = coefficient_slopes(arm, subject, p, levels, slot)
        for i, score in enumerate(combined(subject.features, slopes)):
            scores[k, i] = score
    return scores
