"""From sums over simulated subjects to matrices above and below the exact information.

The upper one has two unbiased estimates: the mean squared score, and the complete-data
information less what is missing. The first is the better where nearly all is missing, the second
where little is. They are blended entry by entry, on axes that separate those two cases.
"""

import math
from typing import NamedTuple

import numpy as np

from popdesign.fisher.exact_kernel import COMPLETE_SCORE, CONDITIONAL, GAP, SCORE
from popdesign.fisher.precision import split_space

# The 97.5% points of Student's t, by the number of replicates.
STUDENT = {1: 0.0, 8: 2.3646, 16: 2.1314, 32: 2.0395}
_NOTHING = 1e-9  # of the complete-data information


class Bracket(NamedTuple):
    """`upper` and `gap` are (replicates, p, p). In expectation the truth is between upper - gap and upper."""

    upper: np.ndarray
    gap: np.ndarray
    complete: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        return self.upper.mean(0) - 0.5 * self.gap.mean(0)


class Errors(NamedTuple):
    """Relative to the estimate: the D-criterion's interval, and the half-widths' two causes."""

    low: float
    high: float
    outer: np.ndarray  # of the D-criterion, then of each SE
    inner: np.ndarray

    def within(self, tolerance: float) -> bool:
        standard_errors = (self.outer + self.inner)[1:].max(initial=0)
        return bool(max(1 - self.low, self.high - 1, standard_errors / 4) <= tolerance)


def blended(blocks: np.ndarray, replicates: int, null: np.ndarray | None = None) -> Bracket:
    """`blocks` is (blocks, sums, p, p), each estimating the whole design, replicate by replicate.

    The columns of `null` are directions known to carry no information.
    """
    mean = blocks.mean(0)
    axes = split_space(mean[CONDITIONAL])[0]
    if null is not None and null.size:
        axes = axes @ np.linalg.svd(axes.T @ mean[CONDITIONAL] @ null)[0][:, null.shape[1] :]
    shares, turn = np.linalg.eigh(axes.T @ mean[SCORE] @ axes)
    axes = axes @ turn[:, shares > _NOTHING]
    direct = axes.T @ blocks[:, SCORE] @ axes
    control = axes.T @ (blocks[:, COMPLETE_SCORE] - blocks[:, CONDITIONAL]) @ axes
    centred = control - control.mean(0)
    weights = (centred * direct).sum(0) / ((centred * centred).sum(0) + 1e-300)
    shape = (replicates, -1, *direct.shape[1:])
    upper = (direct - weights * control).reshape(shape).mean(1)
    gap = axes.T @ blocks[:, GAP].reshape(replicates, -1, *mean.shape[1:]).mean(1) @ axes
    if len(direct[0]) and np.linalg.eigvalsh(upper.mean(0))[0] <= 0:
        upper = direct.reshape(shape).mean(1)
    back = mean[CONDITIONAL] @ axes
    return Bracket(back @ upper @ back.T, back @ gap @ back.T, mean[CONDITIONAL])


def best_estimate(bracket: Bracket) -> np.ndarray:
    """The middle, except that no direction loses over half of its upper bound."""
    upper = bracket.upper.mean(0)
    axes = split_space(upper)[0]
    gaps, turn = np.linalg.eigh(axes.T @ bracket.gap.mean(0) @ axes)
    back = upper @ axes @ turn
    return (back * (1 - 0.5 * np.minimum(gaps, 1))) @ back.T


def half_width(replicates: np.ndarray) -> np.ndarray:
    """Of the 95% interval of their mean, along the first axis."""
    count = len(replicates)
    return STUDENT[count] * replicates.std(0) / math.sqrt(max(count - 1, 1))


def errors(bracket: Bracket) -> Errors:
    """On the estimable part. Each figure is linear in the matrix, near the estimate."""
    axes = split_space(bracket.upper.mean(0))[0]
    if not axes.size:
        return Errors(1.0, 1.0, np.zeros(1), np.zeros(1))
    gaps, turn = np.linalg.eigh(axes.T @ bracket.gap.mean(0) @ axes)
    axes, middle, size = axes @ turn, 1 - 0.5 * np.minimum(gaps, 1), len(gaps)
    upper, gap = axes.T @ bracket.upper @ axes, axes.T @ bracket.gap @ axes
    lower, floor = upper - gap, np.maximum(1 - gaps, 1e-9)
    above = half_width(upper.diagonal(0, 1, 2).mean(1))
    below = half_width((lower.diagonal(0, 1, 2) / floor).mean(1))
    high = np.exp(above - np.log(middle).mean())
    sure = gaps[-1] < 1 and below * size < 1
    low = np.exp(np.log(floor / middle).mean()) * (1 - below * size) ** (1 / size) if sure else 0.0
    influence = axes / middle
    influence /= np.sqrt(2 * (influence * axes).sum(1) + 1e-300)[:, None]
    noise = half_width(((influence @ (upper - 0.5 * gap)) * influence).sum(2))
    outer = max(above, half_width(((upper - 0.5 * gap).diagonal(0, 1, 2) / middle).mean(1)))
    inner = 0.5 * np.append((gaps / middle).mean(), influence**2 @ gaps)
    return Errors(float(low), float(high), np.append(outer, noise), inner)
