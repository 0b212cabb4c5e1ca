"""Averaging simulated subjects, with all that has a known mean of zero as control variates.

Exact information is both the mean squared score and the complete-data information less what is
missing. The first is the more precise where nearly all is missing, the second where little is.
Their difference is among the controls, so the regression finds the right mix in every direction.

Each replicate is corrected with coefficients fitted to the others, which keeps the mean unbiased.
The spread is the jackknife's, which includes the error of those coefficients.
"""

import numpy as np

from popdesign.fisher.exact_kernel import BALANCE, INFORMATION, PARTS, SQUARE, triangle
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import add_outer, dot, factorise
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    as_packs,
    fill,
    lane,
    lane_sum,
    splat,
    with_lane,
)

ADJUSTED = BALANCE  # in whose place the averages hold the regression's estimate
_RIDGE = 1e-5


@step
def _regressors(blocks: Packs, counts: np.ndarray, regressors: Packs, means: Packs) -> None:
    """A constant, then the centred controls, as means within each block."""
    subjects = counts.sum()
    for k in range(1, len(means)):
        total = splat(0.0)
        for b in range(len(blocks)):
            total += blocks[b, k - 1]
        means[k], centre = total / subjects, lane_sum(total) / (subjects * LANES)
        for b in range(len(blocks)):
            regressors[b, k] = blocks[b, k - 1] / counts[b] - centre
    fill(regressors[:, 0], 1.0)
    means[0] = 0.0


@step
def _leave_one_out(regressors: Packs, counts: np.ndarray, means: Packs, gram: Packs) -> None:
    for b in range(len(regressors)):
        add_outer(gram, regressors[b], splat(counts[b]))
    for i in range(len(gram)):
        for j in range(i + 1):
            gram[i, j] = lane_sum(gram[i, j]) - gram[i, j]
        if i:
            uncentred = counts.sum() * lane_sum(means[i] * means[i])
            gram[i, i] += _RIDGE * (gram[i, i] + uncentred) + 1e-300


@step
def _solve(inverse_root: Packs, vector: Packs) -> None:
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = dot(inverse_root[i, : i + 1], vector)
    for i in range(len(vector)):
        vector[i] = dot(inverse_root[i:, i], vector[i:])


@step
def _weights(regressors: Packs, solved: Packs, left_out: int, weights: Packs) -> None:
    """Each block's weight in one lane's fit, which leaves that lane out."""
    fill(weights, 0.0)
    for k in range(len(solved)):
        coefficient = with_lane(splat(lane(solved[k], left_out)), left_out, 0.0)
        for b in range(len(weights)):
            weights[b] += coefficient * regressors[b, k]


@inlined
def _column_sum(blocks: Packs, column: int) -> Pack:
    total = splat(0.0)
    for b in range(len(blocks)):
        total += blocks[b, column]
    return total


@step
def _add_averages(
    blocks: Packs, weights: Packs, subjects: float, size: float, found: np.ndarray
) -> None:
    """`weights` holds those of each left-out fit, then those of the estimate."""
    quantities, entry = found.shape[2], 0
    mass = subjects + lane_sum(_column_sum(blocks, 0)) / LANES
    for a in range(quantities):
        for b in range(a + 1):
            balance, square = (
                triangle(BALANCE, quantities) + entry,
                triangle(SQUARE, quantities) + entry,
            )
            fits, estimate = splat(0.0), 0.0
            for r in range(LANES + 1):
                estimate = lane_sum(
                    dot(weights[r], blocks[:, balance]) + dot(weights[r], blocks[:, square])
                )
                fits = with_lane(fits, r, estimate)
            for part in range(PARTS):
                mean = _column_sum(blocks, triangle(part, quantities) + entry)
                mean /= mass if part == INFORMATION else subjects
                if part == ADJUSTED:
                    mean = estimate + (LANES - 1) * (lane_sum(fits) / LANES - fits)
                for r in range(LANES):
                    value = found[part, r, a, b] + size * lane(mean, r)
                    found[part, r, a, b] = found[part, r, b, a] = value
            entry += 1


@kernel
def add_average(
    sums: np.ndarray, counts: np.ndarray, controls: int, size: float, found: np.ndarray
) -> None:
    """Adds an arm of this size to (PARTS, replicates, p, p), from blocks of `counts` subjects."""
    blocks, columns, subjects = as_packs(sums), controls + 1, counts.sum()
    regressors = as_packs(np.empty((len(blocks), columns, LANES)))
    squares = as_packs(np.zeros((3, columns, columns, LANES)))
    vectors = as_packs(np.empty((2, columns, LANES)))
    weights = as_packs(np.empty((LANES + 2, len(blocks), LANES)))
    means, at_zero = vectors[0], vectors[1]
    _regressors(blocks, counts, regressors, means)
    _leave_one_out(regressors, counts, means, squares[0])
    factorise(squares[0], squares[1], squares[2])
    for k in range(columns):
        at_zero[k] = -lane_sum(means[k]) / LANES if k else 1.0
    _solve(squares[2], means)
    _solve(squares[2], at_zero)
    fill(weights[LANES], 1.0 / (subjects * LANES))
    for r in range(LANES):
        _weights(regressors, at_zero, r, weights[r])
        _weights(regressors, means, r, weights[LANES + 1])
        for b in range(len(blocks)):
            weights[LANES, b] -= weights[LANES + 1, b] / LANES
    _add_averages(blocks, weights, subjects, size, found)


@kernel
def add_to_blocks(rows: np.ndarray, first: int, sums: np.ndarray, counts: np.ndarray) -> None:
    """Sobol points stay with their neighbours, so that blocks vary as the whole replicate does."""
    given, blocks = as_packs(rows), as_packs(sums)
    for pack in range(len(given)):
        block = first + pack
        while block >= 2 * len(blocks):
            block //= 2
        block %= len(blocks)
        counts[block] += 1
        for column in range(given.shape[1]):
            blocks[block, column] += given[pack, column]
