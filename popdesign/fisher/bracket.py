"""Matrices above and below the exact information, and the errors that they imply."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.fisher.precision import generalised_inverse
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    as_packs,
    lane,
    lane_sum,
    splat,
    with_lane,
)

_STUDENT = 2.3646  # the 97.5% point, for as many replicates as there are lanes
NOTHING = 1e-9  # of the complete-data information
RESOLVED = 2.0  # information over the gap; a direction without any has a half
_UPPER, _LOWER, _WIDENED, _DOUBTED, _PLAIN, _COMPLETE = range(6)


class Bracket(NamedTuple):
    """In expectation the truth lies between upper - gap and upper.

    Both are (replicates, p, p), with LANES replicates, or one if nothing was drawn.
    """

    upper: np.ndarray
    gap: np.ndarray
    complete: np.ndarray


class Errors(NamedTuple):
    """Relative to `best`: the D-criterion's interval, and the half-widths' two causes."""

    best: np.ndarray
    low: float
    high: float
    outer: np.ndarray  # of the D-criterion, then of each SE
    inner: np.ndarray
    resolved: bool  # whether all that complete data would tell stands clear of the gap

    def within(self, tolerance: float) -> bool:
        narrow = 1 - self.low <= tolerance and self.high - 1 <= tolerance
        return narrow and bool((self.outer + self.inner)[1:].max() <= 4 * tolerance)


def half_width(replicates: np.ndarray) -> np.ndarray:
    """Of the 95% interval of their mean, along the first axis."""
    centred = replicates - replicates.sum(0) / len(replicates)
    return np.sqrt((centred * centred).sum(0) * (_STUDENT**2 / (LANES * (LANES - 1))))


@inlined
def _lane_half_width(replicates: Pack) -> float:
    centred = replicates - lane_sum(replicates) / LANES
    return _STUDENT * math.sqrt(lane_sum(centred * centred) / (LANES * (LANES - 1)))


@step
def _spread_out(
    bracket: Bracket, plain: np.ndarray, upper: Packs, gap: Packs, variants: Packs
) -> None:
    """Replicates into lanes; and into those of `variants`, the matrices to be inverted."""
    for a in range(len(upper)):
        for b in range(len(upper)):
            for r in range(LANES):
                given = r % len(bracket.upper)
                upper[a, b] = with_lane(upper[a, b], r, bracket.upper[given, a, b])
                gap[a, b] = with_lane(gap[a, b], r, bracket.gap[given, a, b])
            gaps = with_lane(with_lane(splat(0.0), _LOWER, -1.0), _WIDENED, 0.5)
            gaps = with_lane(gaps, _DOUBTED, -RESOLVED)
            variant = (lane_sum(upper[a, b]) + gaps * lane_sum(gap[a, b])) / LANES
            doubt = RESOLVED * lane_sum(gap[a, b]) / LANES + NOTHING * bracket.complete[a, b]
            variant = with_lane(variant, _PLAIN, plain[a, b] - doubt)
            variants[a, b] = with_lane(variant, _COMPLETE, bracket.complete[a, b])


@step
def _trace(inverses: Packs, which: int, matrix: Packs) -> Pack:
    total = splat(0.0)
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            total += lane(inverses[a, b], which) * matrix[a, b]
    return total


@step
def _form(left: Packs, matrix: Packs, right: Packs) -> Pack:
    total = splat(0.0)
    for a in range(len(matrix)):
        total += left[a] * dot(matrix[a], right)
    return total


@kernel
def _summarise(
    bracket: Bracket, plain: np.ndarray, best: np.ndarray, widths: np.ndarray
) -> tuple[float, float, bool]:
    """The estimate is U (U + G/2)^-1 U: the middle if the gap is small, and never indefinite."""
    size = len(best)
    squares = as_packs(np.zeros((6, size, size, LANES)))
    upper, gap, variants, inverses, middle = (
        squares[0],
        squares[1],
        squares[2],
        squares[3],
        squares[4],
    )
    work, se = as_packs(np.empty((size + 1, size, LANES))), squares[5, 0]
    _spread_out(bracket, plain, upper, gap, variants)
    logs, ranks = generalised_inverse(variants, work, se, inverses)
    rank = lane(ranks, _UPPER)
    scale = 1.0 / max(rank, 1.0)
    above = scale * _lane_half_width(_trace(inverses, np.int64(_UPPER), upper))
    lower = _trace(inverses, np.int64(_LOWER), upper) - _trace(inverses, np.int64(_LOWER), gap)
    below, centre = _lane_half_width(lower), 2 * lane(logs, _UPPER) - lane(logs, _WIDENED)
    high = math.exp(scale * (lane(logs, _UPPER) - centre) + above)
    sure = lane(ranks, _LOWER) == rank and below < 1
    low = math.exp(scale * (lane(logs, _LOWER) - centre + math.log(1 - below))) if sure else 0.0
    for a in range(size):
        for b in range(size):
            middle[a, b] = upper[a, b] - 0.5 * gap[a, b]
    widths[0, 0] = scale * _lane_half_width(_trace(inverses, np.int64(_UPPER), middle))
    widths[1, 0] = 0.5 * scale * lane_sum(_trace(inverses, np.int64(_UPPER), gap)) / LANES
    column = work[0]
    for a in range(size):
        for b in range(size):
            column[b] = lane(inverses[a, b], _UPPER)
        weight = 0.5 / lane(column[a], 0) if lane(se[a], _UPPER) < math.inf else 0.0
        widths[0, 1 + a] = weight * _lane_half_width(_form(column, middle, column))
        widths[1, 1 + a] = 0.5 * weight * lane_sum(_form(column, gap, column)) / LANES
        for b in range(size):
            column[b] = splat(0.0)
        for b in range(size):
            for c in range(size):
                column[b] += lane(variants[a, c], _UPPER) * lane(inverses[c, b], _WIDENED)
        for b in range(a + 1):
            best[a, b] = best[b, a] = lane(dot(column, variants[b]), _UPPER)
    return low, high, min(lane(ranks, _DOUBTED), lane(ranks, _PLAIN)) >= lane(ranks, _COMPLETE)


def errors(bracket: Bracket, squares: np.ndarray | None = None) -> Errors:
    """On the estimable part. Each figure is linear in the matrix, near the estimate.

    The replicates' plain mean squared scores, if given, show null directions free of noise.
    """
    plain = (bracket.upper if squares is None else squares).sum(0) / len(bracket.upper)
    size = len(bracket.complete)
    best, widths = np.empty((size, size)), np.empty((2, 1 + size))
    low, high, resolved = _summarise(
        Bracket(*map(np.ascontiguousarray, bracket)), plain, best, widths
    )
    return Errors(best, low, high, widths[0], widths[1], resolved)


def best_estimate(bracket: Bracket) -> np.ndarray:
    return errors(bracket).best


def without(bracket: Bracket, null: np.ndarray) -> Bracket:
    """With no information along the columns of `null`, which the complete data make orthonormal."""
    projector = np.eye(len(null)) - null @ null.T @ bracket.complete
    upper, gap = (projector.T @ part @ projector for part in bracket[:2])
    kept = upper.mean(0).diagonal() > 1e-6 * NOTHING * bracket.complete.diagonal()  # not rounding
    return Bracket(upper * np.outer(kept, kept), gap * np.outer(kept, kept), bracket.complete)
