"""Matrices above and below the exact information, and the errors that they imply."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.fisher.precision import generalised_inverse, spectrum_along, split_space
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import dot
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

STUDENT = 2.3646  # the 97.5% point, for as many replicates as there are lanes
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
    return np.sqrt((centred * centred).sum(0) * (STUDENT**2 / (LANES * (LANES - 1))))


@inlined
def _lane_half_width(replicates: Pack) -> float:
    centred = replicates - lane_sum(replicates) / LANES
    return STUDENT * math.sqrt(lane_sum(centred * centred) / (LANES * (LANES - 1)))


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
            variant = with_lane(variant, _PLAIN, plain[a, b] - NOTHING * bracket.complete[a, b])
            variants[a, b] = with_lane(variant, _COMPLETE, bracket.complete[a, b])


@step
def _trace(inverses: Packs, which: int, matrix: Packs) -> Pack:
    total = splat(0.0)
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            total += lane(inverses[a, b], which) * matrix[a, b]
    return total


@step
def _form(vector: Packs, matrix: Packs) -> Pack:
    total = splat(0.0)
    for a in range(len(matrix)):
        total += vector[a] * dot(matrix[a], vector)
    return total


@step
def _interval(
    inverses: Packs, logs: Pack, ranks: Pack, upper: Packs, gap: Packs
) -> tuple[float, float]:
    """The lower end allows for all of its error lying in one direction."""
    rank, centre = lane(ranks, _UPPER), 2 * lane(logs, _UPPER) - lane(logs, _WIDENED)
    above = _lane_half_width(_trace(inverses, np.int64(_UPPER), upper))
    high = math.exp((lane(logs, _UPPER) - centre + above) / max(rank, 1.0))
    lower = _trace(inverses, np.int64(_LOWER), upper) - _trace(inverses, np.int64(_LOWER), gap)
    below = _lane_half_width(lower)
    if lane(ranks, _LOWER) != rank or not below < 1:
        return 0.0, high
    return math.exp((lane(logs, _LOWER) - centre + math.log(1 - below)) / max(rank, 1.0)), high


@inlined
def _set_widths(widths: np.ndarray, index: int, scale: float, upper: Pack, gap: Pack) -> None:
    """From the replicates of a figure that is linear in each matrix."""
    widths[0, index] = scale * _lane_half_width(upper - 0.5 * gap)
    widths[1, index] = 0.5 * scale * lane_sum(gap) / LANES


@step
def _middle(variants: Packs, inverses: Packs, row: Packs, best: np.ndarray) -> None:
    """U (U + G/2)^-1 U: the middle of the bracket if the gap is small, and never indefinite."""
    for a in range(len(best)):
        fill(row, 0.0)
        for b in range(len(best)):
            for c in range(len(best)):
                row[b] += lane(variants[a, c], _UPPER) * lane(inverses[c, b], _WIDENED)
        for b in range(a + 1):
            best[a, b] = best[b, a] = lane(dot(row, variants[b]), _UPPER)


@kernel
def _summarise(
    bracket: Bracket, plain: np.ndarray, best: np.ndarray, widths: np.ndarray
) -> tuple[float, float, bool]:
    size = len(best)
    squares = as_packs(np.zeros((4, size, size, LANES)))
    upper, gap, variants, inverses = squares[0], squares[1], squares[2], squares[3]
    work = as_packs(np.empty((size + 2, size, LANES)))
    se, column = work[0], work[1]
    _spread_out(bracket, plain, upper, gap, variants)
    logs, ranks = generalised_inverse(variants, work[1:], se, inverses)
    traces = _trace(inverses, np.int64(_UPPER), upper), _trace(inverses, np.int64(_UPPER), gap)
    _set_widths(widths, 0, 1.0 / max(lane(ranks, _UPPER), 1.0), traces[0], traces[1])
    for a in range(size):
        for b in range(size):
            column[b] = lane(inverses[a, b], _UPPER)
        scale = 0.5 / lane(column[a], 0) if lane(se[a], _UPPER) < math.inf else 0.0
        _set_widths(widths, 1 + a, scale, _form(column, upper), _form(column, gap))
    _middle(variants, inverses, column, best)
    low, high = _interval(inverses, logs, ranks, upper, gap)
    return low, high, min(lane(ranks, _DOUBTED), lane(ranks, _PLAIN)) >= lane(ranks, _COMPLETE)


def errors(bracket: Bracket, plain: Bracket | None = None) -> Errors:
    """On the estimable part. Each figure is linear in the matrix, near the estimate.

    The `plain` mean squared scores and gaps, if given, show null directions free of noise.
    """
    upper, gap, _ = plain or bracket
    clear = (upper - RESOLVED * gap).sum(0) / len(upper)
    size = len(bracket.complete)
    best, widths = np.empty((size, size)), np.empty((2, 1 + size))
    low, high, resolved = _summarise(
        Bracket(*map(np.ascontiguousarray, bracket)), clear, best, widths
    )
    return Errors(best, low, high, widths[0], widths[1], resolved)


def best_estimate(bracket: Bracket) -> np.ndarray:
    return errors(bracket).best


def with_positive_gap(bracket: Bracket) -> Bracket:
    """Rechecks leave a gap that is mostly noise. Where that is negative, it counts as none."""
    axes = split_space(bracket.upper.mean(0) + NOTHING * bracket.complete)[0]
    axes, values = spectrum_along(axes, bracket.gap.mean(0))
    negative = bracket.upper.mean(0) @ axes * np.sqrt(np.maximum(-values, 0))
    lift = negative @ negative.T
    return Bracket(bracket.upper + 0.5 * lift, bracket.gap + lift, bracket.complete)


def without(bracket: Bracket, null: np.ndarray) -> Bracket:
    """With no information along the columns of `null`, which the complete data make orthonormal."""
    projector = np.eye(len(null)) - null @ null.T @ bracket.complete
    upper, gap = (projector.T @ part @ projector for part in bracket[:2])
    kept = upper.mean(0).diagonal() > 1e-6 * NOTHING * bracket.complete.diagonal()  # not rounding
    return Bracket(upper * np.outer(kept, kept), gap * np.outer(kept, kept), bracket.complete)
