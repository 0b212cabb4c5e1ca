"""The best whole numbers between bounds and under linear limits."""

from collections.abc import Callable
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from popdesign.design.search.ascent import Parts, Region, ascend, differenced

MOST_SUBJECTS = 1_000_000  # in an arm
SLACK = 1e-9


class Sizes(NamedTuple):
    """Whole numbers between bounds, with `rows @ sizes <= limits`."""

    lows: np.ndarray
    highs: np.ndarray
    rows: np.ndarray
    limits: np.ndarray

    def allow(self, sizes: np.ndarray) -> np.ndarray:
        inside = ((sizes >= self.lows) & (sizes <= self.highs)).all(1) & sizes.any(1)
        return inside & (sizes @ self.rows.T <= self.limits + SLACK * np.abs(self.limits)).all(1)

    def along(self, accept: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The largest sizes, as equal as their bounds allow, that are accepted; or the least."""
        ladder = np.clip(np.geomspace(0.5, MOST_SUBJECTS, 300)[:, None], self.lows, self.highs)
        return ladder[max(int(accept(ladder).sum()) - 1, 0)]

    def relaxed(self, parts: Parts, start: np.ndarray) -> np.ndarray:
        """The best sizes if subjects could be divided."""
        if (self.lows == self.highs).all():
            return self.lows
        region = Region(self.lows, self.highs + 1e-9, start + 1.0, self.rows, self.limits)
        local = differenced(parts, region, lambda sizes: 1e-4 * (sizes + 1))
        return ascend(local, start, region, 1e-10, 100)

    def climbed(self, score: Callable[[np.ndarray], np.ndarray], sizes: np.ndarray) -> np.ndarray:
        """Until no subject added, removed, or traded between two arms does better."""
        axes = np.eye(len(sizes))[self.lows < self.highs]
        trades = list(product((1, 2, 3), repeat=2)) if len(axes) <= 8 else [(1, 1)]
        pairs = [a * up - b * down for up, down in permutations(axes, 2) for a, b in trades]
        moves = np.array(
            [0 * sizes, *axes, *-axes, *(sign * 16 * a for a in axes for sign in (1, -1)), *pairs]
        )
        while True:
            trials = np.vstack([sizes, (sizes + moves)[self.allow(sizes + moves)]])
            scores = score(trials)
            if scores.max() <= scores[0] + 1e-13 * (1 + abs(scores[0])):
                return sizes
            sizes = trials[scores.argmax()]

    def rounded(self, score: Callable[[np.ndarray], np.ndarray], sizes: np.ndarray) -> np.ndarray:
        """The best of the climbs from rounding down, to the nearest, and up."""
        starts = np.unique([np.floor(sizes + shift) for shift in (1e-6, 0.5, 1 - 1e-6)], axis=0)
        starts = starts[self.allow(starts)] if self.allow(starts).any() else self.lows[None]
        ends = np.array([self.climbed(score, start) for start in starts])
        return ends[score(ends).argmax()]
