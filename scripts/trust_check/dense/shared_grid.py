"""Posterior moments on one tabulated grid for a whole arm, where posteriors are wide enough."""

import math
from typing import NamedTuple

import numba
import numpy as np

from trust_check.dense.arms import Arm, Subject
from trust_check.dense.complete import coefficient_slopes, parameters, table_at
from trust_check.dense.curves import log_levels
from trust_check.dense.elementary import exp, jit
from trust_check.dense.simulation import Cohort
from trust_check.dense.trapezoid import Fineness, add_moments, rough_axes

REACH, _RIM = 7.0, 6.5  # prior SDs
_MOST_ON_THE_RIM = 1e-3  # of a posterior; about four subjects in a million could have more
_MOST_NODES = (4_000, 20_000, 70_000)  # beyond these, a lattice for each subject is quicker
_MOST_NUMBERS = 2 * 10**7
_WIDEST, _BATCH = 0.7, 32
_DEEPER = 5.0  # wide posteriors go with weak directions, where cutting the tails shows


class Grid(NamedTuple):
    x: np.ndarray  # (nodes, random)
    parity: np.ndarray
    rim: np.ndarray
    coefficients: np.ndarray  # (features, nodes), of the log posterior
    slopes: np.ndarray  # (nodes, fixed, features)


def conditional_sds(arm: Arm, cohort: Cohort) -> np.ndarray:
    """Of each subject's posterior along each axis, by the information at its true effects."""
    diagonal = np.einsum("nii->ni", cohort.information)[:, : len(arm.random)]
    return (1 + np.maximum(diagonal, 0) * arm.sds**2) ** -0.5


def affordable_widths(arm: Arm, pilot: Cohort, fineness: Fineness) -> np.ndarray | None:
    """The narrowest posterior SDs that a grid should serve; None if it would serve too few."""
    if arm.hazard_row:  # each subject has its own times
        return None
    random, sds = len(arm.random), conditional_sds(arm, pilot)
    most = min(_MOST_NODES[random - 1], _MOST_NUMBERS / (arm.rows * (1 + len(arm.fixed))))
    ball = math.pi ** (random / 2) / math.gamma(random / 2 + 1) * REACH**random
    for left_out in (0.01, 0.03, 0.1, 0.25, 0.5):
        widths = np.minimum(0.9 * np.quantile(sds, left_out, axis=0), _WIDEST)
        if ball / np.prod(fineness.spacing * widths) < most:
            return widths
    return None


def tabulated_grid(arm: Arm, spacings: np.ndarray) -> Grid:
    ranges = [np.arange(-int(REACH / step), int(REACH / step) + 1) for step in spacings]
    indices = np.stack(np.meshgrid(*ranges, indexing="ij"), -1).reshape(-1, len(spacings))
    indices = indices[np.linalg.norm(indices * spacings, axis=1) < REACH]
    x = indices * spacings
    anyone = Subject(arm.times, np.zeros(len(arm.times)), np.zeros(arm.rows))
    p, squares = parameters(arm, x), (x**2).sum(1)
    coefficients = table_at(arm, anyone, p).coefficients
    coefficients[0] -= 0.5 * squares
    levels, slopes = (
        log_levels(arm.curve, p, arm.times),
        np.empty((len(x), len(arm.fixed), arm.rows)),
    )
    for k, slot in enumerate(arm.fixed):
        slopes[:, k] = coefficient_slopes(arm, anyone, p, levels, slot).T
    parity = (indices & 1) @ 2 ** np.arange(len(spacings))
    return Grid(x, parity, squares > _RIM**2, coefficients, slopes)


def within_reach(arm: Arm, cohort: Cohort, widths: np.ndarray) -> np.ndarray:
    wide = (conditional_sds(arm, cohort) > 0.9 * widths).all(1)
    return wide & ~cohort.units.any(1) & (np.linalg.norm(cohort.x, axis=1) < _RIM)


def shared_moments(grid: Grid, features: np.ndarray, fineness: Fineness) -> np.ndarray:
    """For each subject, the sums of `add_moments`; zero where the grid proves unfit for it."""
    size = 1 + 2 * grid.x.shape[1] + grid.slopes.shape[1]
    out = np.zeros((len(features), size, size))
    fineness = fineness._replace(depth=fineness.depth + _DEEPER)
    for first in range(0, len(out), _BATCH):
        batch = slice(first, first + _BATCH)
        heights = features[batch] @ grid.coefficients
        _fill(grid, features[batch], heights, heights.max(1), fineness, out[batch])
    return out


@jit
def _fill(
    grid: Grid,
    features: np.ndarray,
    heights: np.ndarray,
    best: np.ndarray,
    fineness: Fineness,
    out: np.ndarray,
) -> None:
    nodes = np.empty(len(grid.x), np.int64)
    for index in range(len(out)):
        count, floor = 0, best[index] - fineness.depth
        for node in range(len(nodes)):
            nodes[count] = node
            count += heights[index, node] > floor
        weights = np.empty(count)
        for i in range(count):
            weights[i] = heights[index, nodes[i]] - best[index]
        for i in range(count):
            weights[i] = exp(weights[i])
        if _resolved(grid, nodes[:count], weights, fineness.roughness):
            x, scores = _gathered(grid, features[index], nodes[:count])
            add_moments(x, scores, weights, out[index])


@jit
def _resolved(grid: Grid, nodes: np.ndarray, weights: np.ndarray, roughness: float) -> bool:
    by_parity, on_the_rim = np.zeros(2 ** grid.x.shape[1]), 0.0
    for i, node in enumerate(nodes):
        by_parity[grid.parity[node]] += weights[i]
        on_the_rim += grid.rim[node] * weights[i]
    return on_the_rim < _MOST_ON_THE_RIM * by_parity.sum() and not rough_axes(by_parity, roughness)


@numba.njit(fastmath={"contract", "reassoc"})  # so that the sums vectorise
def _gathered(grid: Grid, features: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x = np.empty((len(nodes), grid.x.shape[1]))
    scores = np.empty((grid.slopes.shape[1], len(nodes)))
    for i, node in enumerate(nodes):
        for axis in range(x.shape[1]):
            x[i, axis] = grid.x[node, axis]
        for k in range(len(scores)):
            score = 0.0
            for row in range(len(features)):
                score += features[row] * grid.slopes[node, k, row]
            scores[k, i] = score
    return x, scores
