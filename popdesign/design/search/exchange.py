"""Coordinate exchange: each variable in turn jumps to the best of many values."""

import numpy as np

from popdesign.design.search.ascent import Parts
from popdesign.design.search.space import Space

_GAIN = 1e-10  # less is rounding


def _beside_others(space: Space, points: np.ndarray, column: int) -> np.ndarray:
    """Optimal samples cluster, so the places next to the other samples are always tried."""
    schedule = space.schedule_of(column)
    if schedule is None:
        return points[:, :0]
    others, spacing = points[:, schedule.columns], schedule.availability.spacing
    return np.hstack([others - spacing, others + spacing]) if spacing else others


def _proposals(
    space: Space, points: np.ndarray, column: int, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A row of values for each point, and which of them are new and feasible."""
    domain, own = space.domains[column], points[:, column]
    beside = domain.nearest(_beside_others(space, points, column))
    values = np.sort(np.hstack([probes, beside, domain.neighbours(own)]))
    worth = space.clear_of_others(points, column, values) & (values != own[:, None])
    worth[:, 1:] &= values[:, 1:] != values[:, :-1]
    return values, worth


def _sweep(
    space: Space,
    parts: Parts,
    points: np.ndarray,
    scores: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> None:
    rows = np.arange(len(points))
    for column in space.free:
        probes = space.domains[column].probes(random, len(points), count)
        values, worth = _proposals(space, points, column, probes)
        if worth.any():
            trials, found = points[worth.nonzero()[0]], np.full(values.shape, -np.inf)
            trials[:, column] = values[worth]
            found[worth] = parts(trials).min(1)
            best = found.argmax(1)
            better = found[rows, best] > scores + _GAIN
            points[better, column] = values[rows, best][better]
            scores[better] = found[rows, best][better]


def exchanged(
    space: Space,
    parts: Parts,
    points: np.ndarray,
    sweeps: int,
    probes: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """All the points move in one batch, each until a sweep gains nothing. Returns scores too."""
    points, scores, moving = points.copy(), parts(points).min(1), np.arange(len(points))
    for _ in range(sweeps):
        own, own_scores = points[moving], scores[moving]
        _sweep(space, parts, own, own_scores, probes, random)
        gained = own_scores > scores[moving]
        points[moving], scores[moving] = own, own_scores
        moving = moving[gained]
        if not moving.size:
            break
    return points, scores
