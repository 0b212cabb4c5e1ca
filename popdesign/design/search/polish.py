"""Moving a point's continuous variables together, each within its own interval between doses."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from popdesign.design.search.ascent import Local, Parts, Region, ascend, differenced
from popdesign.design.search.space import Space

_STEP = 1e-3  # relative: wide enough to swamp the error of an ODE solver


class Cell:
    """The part of the space around a point in which the objective is smooth."""

    def __init__(self, space: Space, point: np.ndarray) -> None:
        self._space, self.point = space, point
        places = [(d, d.nearest_interval(x)) for d, x in zip(space.domains, point, strict=True)]
        sides = np.array([(d.lows[i], d.highs[i], d.origins[i], d.scale) for d, i in places])
        self._lows, self._highs, origins, scales = sides.reshape(-1, 4).T
        self.moving = np.flatnonzero(self._highs > self._lows)
        self.start, self._origins = point[self.moving], origins[self.moving]
        lows, highs = self._lows[self.moving], self._highs[self.moving]
        self._widths = highs - lows
        self._spans = np.minimum(self._widths, scales[self.moving])
        rows, limits = np.zeros((0, len(point))), np.zeros(0)
        for earlier, later, spacing in self._neighbours():
            rows = np.vstack([rows, np.zeros(len(point))])
            rows[-1, [earlier, later]] = 1, -1
            limits = np.append(limits, -spacing)
        limits += rows[:, self.moving] @ self.start - rows @ point
        rows, used = rows[:, self.moving], rows[:, self.moving].any(1)
        scales = self.reach(self.start, 0.01)
        self.region = Region(lows, highs, scales, rows[used], limits[used])

    def _neighbours(self) -> Iterator[tuple[int, int, float]]:
        for _, columns, availability in self._space.schedules:
            order = columns.start + np.argsort(self.point[columns])
            if availability.spacing:
                yield from ((*pair, availability.spacing) for pair in pairwise(order.tolist()))

    def reach(self, values: np.ndarray, least: float) -> np.ndarray:
        """How far each variable is from its dose: the scale on which things change there."""
        return np.minimum(np.abs(values - self._origins) + least * self._spans, 4 * self._widths)

    def whole(self, values: np.ndarray) -> np.ndarray:
        points = np.tile(self.point, (len(values), 1))
        points[:, self.moving] = values
        return points

    def mended(self, values: np.ndarray) -> np.ndarray:
        """The whole point, pushed back inside constraints that a solver met only nearly."""
        point, pairs = self.whole(values[None])[0], list(self._neighbours())
        for earlier, later, spacing in pairs:
            point[later] = min(max(point[later], point[earlier] + spacing), self._highs[later])
        for earlier, later, spacing in reversed(pairs):
            point[earlier] = max(min(point[earlier], point[later] - spacing), self._lows[earlier])
        return point


def _best(space: Space, parts: Parts, points: np.ndarray) -> tuple[np.ndarray, float]:
    """The first is known to be feasible, and wins a tie."""
    points = np.vstack([points[:1], points[1:][space.feasible(points[1:])]])
    scores = parts(points).min(1)
    return points[scores.argmax()], float(scores.max())


def polished(
    space: Space, parts: Parts, point: np.ndarray, precision: float = 1e-8
) -> tuple[np.ndarray, float]:
    cell = Cell(space, point)
    if not cell.moving.size:
        return _best(space, parts, point[None])
    local = differenced(
        lambda values: parts(cell.whole(values)), cell.region, lambda x: _STEP * cell.reach(x, 1e-4)
    )
    moved = cell.mended(ascend(local, cell.start, cell.region, precision))
    return _best(space, parts, np.array([point, moved]))


def _parabolas(cell: Cell, parts: Parts, steps: np.ndarray) -> Local:
    """Through three values along each axis, which all lie on one side if a bound is near."""
    lows, highs = cell.region.lows - cell.start, cell.region.highs - cell.start
    first = np.where(lows > -steps / 2, steps / 2, np.maximum(-steps, lows))
    second = np.where(highs < steps / 2, first / 2, np.minimum(steps, highs))
    second = np.where(second == first, second / 2, second)
    moves = np.vstack([0 * steps, np.diag(first), np.diag(second)])
    values = parts(cell.whole(cell.start + moves))
    near, far = np.split(values[1:] - values[0], 2)
    bends = (far.T / second - near.T / first) / (second - first)
    slopes, bends = near.T / first - bends * first, np.minimum(bends, 0)

    def local(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        move = point - cell.start
        return values[0] + slopes @ move + bends @ move**2, slopes + 2 * bends * move

    return local


def _rough_step(
    space: Space, parts: Parts, point: np.ndarray, radius: float
) -> tuple[np.ndarray, float]:
    cell = Cell(space, point)
    if not cell.moving.size:
        return _best(space, parts, point[None])
    lows, highs, scales = cell.region[:3]
    steps = np.minimum(radius * scales, (highs - lows) / 2)
    trusted = cell.region._replace(
        lows=np.maximum(lows, cell.start - 1.5 * steps),
        highs=np.minimum(highs, cell.start + 1.5 * steps),
    )
    move = ascend(_parabolas(cell, parts, steps), cell.start, trusted, 1e-6) - cell.start
    trials = [cell.mended(cell.start + share * move) for share in (1.0, 0.5)]
    return _best(space, parts, np.array([point, *trials]))


def roughly_polished(
    space: Space, parts: Parts, point: np.ndarray, precision: float, radii: Sequence[float]
) -> Iterator[tuple[np.ndarray, float]]:
    """Ever better points, for an objective too rough for small differences."""
    score, idle = float(parts(point[None]).min()), 0
    for radius in radii:
        before, (point, score) = score, _rough_step(space, parts, point, radius)
        yield point, score
        idle += score < before + precision
        if idle == 2:
            return


def _rounded(values: np.ndarray, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def tidied(space: Space, parts: Parts, point: np.ndarray, allowed: float) -> np.ndarray:
    """With as few digits as keep it feasible and lose no more than is `allowed`."""
    cell = Cell(space, point)
    trials = [cell.mended(np.clip(_rounded(cell.start, n), *cell.region[:2])) for n in range(3, 9)]
    points = np.array([_rounded(trial, 12) for trial in trials]).reshape(len(trials), -1)
    points = np.vstack([points[space.feasible(points)], point])
    if allowed == np.inf:
        return points[0]
    scores = parts(points).min(1)
    return points[np.argmax(scores >= scores[-1] - allowed)]
