"""The values that one variable may take: closed intervals, of which some are single points."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from popdesign.study.search.ranges import Range

Interval = tuple[float, float]
ROUNDING = 1e-11  # relative
_DECADES = 1e-3  # how close to a dose the logarithmic probes begin, as a share of its interval
_MOST_ENDS = 48


def slack(*values: float) -> float:
    return ROUNDING * max(abs(value) for value in values if np.isfinite(value))


def common(first: Sequence[Interval], second: Sequence[Interval]) -> list[Interval]:
    """Of two lists in order. Points of the first that miss by rounding alone are kept."""
    found, start = [], 0
    for low, high in first:
        room = slack(0, low, high)
        while start < len(second) and second[start][1] < low - room:
            start += 1
        for index in range(start, len(second)):
            if second[index][0] > high + room:
                break
            found.append(
                (min(max(low, second[index][0]), high), max(min(high, second[index][1]), low))
            )
    return list(dict.fromkeys(found))


def outside(gaps: Iterable[Interval]) -> list[Interval]:
    """All but the insides of the gaps. Even an empty gap parts two intervals."""
    found, start = [], -np.inf
    for low, high in sorted(gaps):
        if low >= start - slack(0, low, start):
            found.append((min(start, low), low))
        start = max(start, high)
    return [*found, (start, np.inf)]


class Domain:
    """Things change fastest just after each of `origins`, the doses, so it is probed most there.

    `scale` is a time within which much is known to happen, however long the intervals are.
    """

    def __init__(
        self, intervals: Sequence[Interval], origins: Sequence[float] = (), scale: float = np.inf
    ) -> None:
        self.intervals, self.scale = intervals, scale
        self.lows, self.highs = np.array(intervals, float).reshape(-1, 2).T
        self.discrete = bool((self.lows == self.highs).all())
        self._origins = np.array(sorted(origins), float)

    @classmethod
    def of(cls, allowed: Range) -> "Domain":
        return cls([(value, value) for value in allowed.choices or ()] or [allowed.ends], [0.0])

    @property
    def fixed(self) -> bool:
        return self.lows[0] == self.highs[-1]

    @cached_property
    def origins(self) -> np.ndarray:
        """Each interval's."""
        earlier = np.append(self.lows[0], self._origins)
        return earlier[np.searchsorted(self._origins, self.highs)]

    @cached_property
    def _stretches(self) -> np.ndarray:
        """Rows of origins, lows and highs, with a column for each stretch between doses."""
        first = np.flatnonzero(np.append(True, self.origins[1:] != self.origins[:-1]))
        lows, highs = self.lows[first], self.highs[np.append(first[1:], len(self.lows)) - 1]
        return np.array([np.minimum(self.origins[first], lows), lows, highs])

    @cached_property
    def _borders(self) -> np.ndarray:
        return 0.5 * (self.highs[:-1] + self.lows[1:])

    def nearest_interval(self, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._borders, values)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        index = self.nearest_interval(values)
        return np.minimum(np.maximum(values, self.lows[index]), self.highs[index])

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.abs(self.nearest(values) - values) <= 10 * ROUNDING * np.abs(values)

    def at(self, shares: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        """Numbers from 0 to 1 as values. Each stretch between doses gets an equal part of them."""
        index, share = np.divmod(shares * self._stretches.shape[1], 1)
        origin, low, high = self._stretches[:, index.astype(int)]
        far = high - origin
        near = np.maximum(low - origin, _DECADES * np.minimum(far, self.scale)) + 1e-300
        curved = origin + near * (far / near) ** share
        return self.nearest(np.where(logarithmic, curved, low + share * (high - low)))

    def probes(self, random: np.random.Generator, rows: int, count: int) -> np.ndarray:
        """Rows of values worth trying: the ends, and about `count` spread between them."""
        if not count:
            return np.empty((rows, 0))
        count = min(max(count, count // 6 * self._stretches.shape[1]), 8 * count)
        if self.discrete and len(self.lows) <= 2 * count:
            return np.broadcast_to(self.lows, (rows, len(self.lows)))
        ends = np.unique(self._stretches[1:] if self.discrete else [self.lows, self.highs])
        ends = ends if len(ends) <= _MOST_ENDS else random.choice(ends, _MOST_ENDS, replace=False)
        turn = np.arange(count)
        shares = (turn // 2 + random.random((rows, count))) / ((count + 1) // 2)
        return np.hstack([self.at(shares, turn % 2), np.broadcast_to(ends, (rows, len(ends)))])

    def neighbours(self, values: np.ndarray) -> np.ndarray:
        """For each value, nearby points of a grid."""
        steps = np.array([-4, -2, -1, 1, 2, 4] if self.discrete else [], int)
        return self.lows[
            np.clip(self.nearest_interval(values)[:, None] + steps, 0, len(self.lows) - 1)
        ]
