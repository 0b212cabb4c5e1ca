"""Maximising the least of several smooth functions under linear constraints."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Parts = Callable[[np.ndarray], np.ndarray]  # points (n, variables) to values (n, parts)
Local = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # values, and (parts, variables)
_GAIN = 30.0  # brings the curvature of a log-criterion near the solver's first guess of 1
_MOST_PARTS = 400
_ON_BOUND = 1e-11


class Region(NamedTuple):
    """Points between the bounds with `rows @ point <= limits`. `scales` are typical changes."""

    lows: np.ndarray
    highs: np.ndarray
    scales: np.ndarray
    rows: np.ndarray
    limits: np.ndarray


def differenced(parts: Parts, region: Region, steps: Callable[[np.ndarray], np.ndarray]) -> Local:
    """Central differences, all in one call."""

    def local(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step, size = steps(point), len(point)
        above, below = np.minimum(point + step, region.highs), np.maximum(point - step, region.lows)
        values = parts(
            point + np.vstack([0 * step, np.diag(above - point), np.diag(below - point)])
        )
        return values[0], (values[1 : size + 1] - values[size + 1 :]).T / (above - below)

    return local


class _Trail:
    """The functions in the solver's units, each point computed once."""

    def __init__(self, local: Local, start: np.ndarray, region: Region) -> None:
        self._local, self._start, self._region = local, start, region
        values, slopes = local(start)
        self._kept, self._level = np.argsort(values)[:_MOST_PARTS], values.min()
        self.parts = len(self._kept)
        self._last = np.zeros(len(start)).tobytes(), values, slopes

    def point(self, moves: np.ndarray) -> np.ndarray:
        lows, highs, scales = self._region[:3]
        point, near = self._start + moves * scales, _ON_BOUND * scales
        return np.where(point < lows + near, lows, np.where(point > highs - near, highs, point))

    def at(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if moves.tobytes() != self._last[0]:
            self._last = moves.tobytes(), *self._local(self.point(moves))
        values = _GAIN * (self._last[1][self._kept] - self._level)
        return values, self._last[2][self._kept] * (_GAIN * self._region.scales)


def _linear(start: np.ndarray, region: Region, extra: int) -> list[dict[str, object]]:
    if not len(region.rows):
        return []
    rows = np.pad(region.rows * region.scales, ((0, 0), (0, extra)))
    lengths = np.linalg.norm(rows, axis=1) + 1e-300
    rows, room = rows / lengths[:, None], (region.limits - region.rows @ start) / lengths
    return [{"type": "ineq", "fun": lambda x: room - rows @ x, "jac": lambda _: -rows}]


def ascend(
    local: Local, start: np.ndarray, region: Region, precision: float = 1e-8, most: int = 60
) -> np.ndarray:
    """A local maximum by SLSQP. With several parts, one more variable is held below them all."""
    from scipy.optimize import minimize

    trail, size = _Trail(local, start, region), len(start)
    extra = int(trail.parts > 1)
    bounds = ((np.array(region[:2]) - start) / region.scales).T.tolist() + [(None, None)] * extra
    constraints, downhill = _linear(start, region, extra), -np.eye(size + 1)[-1]
    if extra:
        lowering = -np.ones((trail.parts, 1))
        floor = {
            "fun": lambda x: trail.at(x[:size])[0] - x[-1],
            "jac": lambda x: np.hstack([trail.at(x[:size])[1], lowering]),
        }
        constraints.append({"type": "ineq", **floor})
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = minimize(
            lambda x: -x[-1] if extra else -trail.at(x)[0][0],
            np.zeros(size + extra),
            jac=lambda x: downhill.copy() if extra else -trail.at(x)[1][0],
            method="SLSQP",
            bounds=bounds,
            constraints=constraints,
            options={"ftol": _GAIN * precision, "maxiter": most},
        )
    return trail.point(found.x[:size]) if np.isfinite(found.x).all() else start
