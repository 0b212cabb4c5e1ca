"""Minimising a sum over subjects by quasi-Newton steps, with differences taken in batches.

An objective is known through its surfaces: smooth stand-ins, each made at one point and good near
it. Differences are scaled by the curvature, so tolerances are in units of the objective.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popdesign.runtime.threads import report_progress, stop_flag

Surface = Callable[[np.ndarray], np.ndarray]  # (points, p) to (points, subjects); inf if it fails

TOLERANCE = 1e-5  # the fall still promised by a Newton step, at convergence
NEGLIGIBLE = 0.01  # the fall from a move of a tenth of a standard error
CONVERGED, STALLED, EXHAUSTED = "converged", "no step lowers the objective", "iteration limit"
NOT_FINITE = "the objective is not finite next to the estimates"
NOISY = "the objective's numerical error is above the tolerance"
ROUGH = "the objective is not smooth at the estimates"
_STEP, _WIDEST = 0.04, 0.03  # of differences: in conditional standard deviations, and at most
_LONGEST = 1.0
_MOST_SETBACKS = 3
FLAT = 1e-4  # an eigenvalue of the Hessian with a unit diagonal


def reach_at(x: np.ndarray) -> np.ndarray:
    """A long move in each coordinate."""
    return np.maximum(np.abs(x) / 3, 1)


class Slope(NamedTuple):
    x: np.ndarray
    value: float
    scores: np.ndarray  # (p, subjects)
    diagonal: np.ndarray  # of the Hessian
    steps: np.ndarray

    @property
    def gradient(self) -> np.ndarray:
        return self.scores.sum(1)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.diagonal).all())

    @property
    def fitting_steps(self) -> np.ndarray:
        """Those that change the objective by a set amount."""
        fitting = _STEP / np.sqrt(np.abs(self.diagonal) + 1e-300)
        widest = _WIDEST * reach_at(self.x)
        return np.where(np.isfinite(self.diagonal), fitting.clip(1e-9, widest), self.steps / 30)


class Minimum(NamedTuple):
    slope: Slope
    hessian: np.ndarray
    status: str
    iterations: int
    surface: Surface


class _Move(NamedTuple):
    x: np.ndarray
    value: float
    at_edge: bool  # of where the surface holds


@np.errstate(invalid="ignore")
def _differences(surface: Surface, x: np.ndarray, steps: np.ndarray) -> Slope:
    moves = np.diag(steps)
    centre, above, below = np.split(surface(np.vstack([x, x + moves, x - moves])), [1, len(x) + 1])
    scores = (above - below) / (2 * steps[:, None])
    return Slope(
        x, float(centre.sum()), scores, (above + below - 2 * centre).sum(1) / steps**2, steps
    )


def slope_at(surface: Surface, x: np.ndarray, steps: np.ndarray | None = None) -> Slope:
    """Tries again while its steps prove far too wide or narrow."""
    slope = _differences(surface, x, np.full(len(x), 2e-3) if steps is None else steps)
    for _ in range(3):
        if np.abs(np.log(slope.fitting_steps / slope.steps)).max() < np.log(6):
            break
        slope = _differences(surface, x, slope.fitting_steps)
    return slope


@np.errstate(invalid="ignore")
def hessian_at(surface: Surface, slope: Slope) -> np.ndarray:
    steps, (i, j) = slope.steps, np.tril_indices(len(slope.x), -1)
    hessian = np.diag(slope.diagonal)
    if len(i):
        moves = np.diag(steps)[i] + np.diag(steps)[j]
        above, below = np.split(surface(slope.x + np.vstack([moves, -moves])).sum(1), 2)
        own = slope.diagonal * steps**2
        mixed = above + below - 2 * slope.value - own[i] - own[j]
        hessian[i, j] = hessian[j, i] = mixed / (2 * steps[i] * steps[j])
    return hessian


def scaled_spectrum(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scales that give it a unit diagonal, and then its eigenvalues and eigenvectors."""
    scales = 1 / np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1e-3))
    return scales, *np.linalg.eigh(hessian * np.outer(scales, scales))


def _positive(hessian: np.ndarray) -> np.ndarray:
    scales, values, vectors = scaled_spectrum(hessian)
    axes = vectors / scales[:, None]
    return (axes * np.maximum(np.abs(values), FLAT)) @ axes.T


def _solved(hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    scales, values, vectors = scaled_spectrum(hessian)
    axes = vectors * scales[:, None]
    return axes @ (gradient @ axes / np.maximum(np.abs(values), FLAT))


def _guessed_hessian(slope: Slope) -> np.ndarray:
    """The true diagonal, with the correlations of the subjects' scores, shrunk."""
    size, subjects = slope.scores.shape
    centred = slope.scores - slope.scores.mean(1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300
    correlations = centred @ centred.T * (subjects / (subjects + 3 * size))
    np.fill_diagonal(correlations, 1.0)
    scales = np.sqrt(np.maximum(np.abs(slope.diagonal), np.abs(slope.gradient) / _LONGEST) + 1e-3)
    return correlations * np.outer(scales, scales)


def _updated(hessian: np.ndarray, move: np.ndarray, change: np.ndarray) -> np.ndarray:
    """BFGS with Powell's damping, which keeps it positive definite."""
    expected = hessian @ move
    along, seen = move @ expected, move @ change
    if seen < 0.2 * along:
        change = expected + (change - expected) * (0.8 * along / (along - seen))
    return (
        hessian + np.outer(change, change) / (move @ change) - np.outer(expected, expected) / along
    )


def promised_fall(slope: Slope, hessian: np.ndarray) -> float:
    return float(0.5 * slope.gradient @ _solved(hessian, slope.gradient))


def _newton_move(slope: Slope, hessian: np.ndarray) -> np.ndarray:
    """Damped until it is short enough, so that one flat direction does not hold back the rest."""
    reach, damping = _LONGEST * reach_at(slope.x), 0.0
    while True:
        move = -_solved(hessian + np.diag(damping / reach**2), slope.gradient)
        if not np.abs(move / reach).max() > 1:
            return move
        damping = max(4 * damping, 1e-4 * float(np.abs(slope.gradient * reach).max()))


def _downhill(surface: Surface, slope: Slope, move: np.ndarray) -> _Move | None:
    at_edge = False
    for lengths in ([1.0], [0.5, 0.2], [0.05, 0.01, 1e-3, 1e-4]):
        moves = np.outer(lengths, move)
        values = surface(slope.x + moves).sum(1)
        if np.any(values < slope.value + 0.01 * moves @ slope.gradient):
            return _Move(slope.x + moves[values.argmin()], values.min(), at_edge)
        at_edge |= not np.isfinite(values).all()
    return None


def _escape(surface: Surface, slope: Slope, hessian: np.ndarray) -> _Move | None:
    """A lower point that derivatives do not show: off a saddle, or far along a flat axis."""
    scales, values, vectors = scaled_spectrum(hessian)
    flat = np.eye(len(scales))[np.abs(slope.diagonal) < NEGLIGIBLE]
    moves = [length * axis for axis in flat for length in (2, 5, 8, 11)]
    if values[0] < -FLAT:
        bend = scales * vectors[:, 0]
        moves += [length * bend / max(np.abs(bend).max(), 1) for length in (1, 0.2)]
    if not moves:
        return None
    points = slope.x + np.vstack([moves, -np.array(moves)])
    ends = surface(points).sum(1)
    lower = ends.min() < slope.value - 0.1 * NEGLIGIBLE
    return _Move(points[ends.argmin()], ends.min(), at_edge=True) if lower else None


class _Descent:
    def __init__(self, surfaces: Callable[[np.ndarray], Surface], start: np.ndarray) -> None:
        self._surfaces, self.surface = surfaces, surfaces(start)
        self.slope = slope_at(self.surface, start)
        self.hessian = _guessed_hessian(self.slope)
        self.measured: np.ndarray | None = None
        self._anchored_at = self._lowest = self.slope.value
        self._setbacks = 0  # falls that a new surface did not bear out

    def _anchor(self, x: np.ndarray, steps: np.ndarray) -> None:
        self.surface = self._surfaces(x)
        self.slope = slope_at(self.surface, x, steps)
        self._setbacks = 0 if self.slope.value < self._lowest else self._setbacks + 1
        self._anchored_at, self._lowest = self.slope.value, min(self._lowest, self.slope.value)

    def _take(self, move: _Move) -> None:
        """A surface is kept for small falls, so that the last steps all see the same function."""
        before, self.measured = self.slope, None
        kept = not move.at_edge and self._anchored_at - move.value < 0.5
        if kept:
            self.slope = slope_at(self.surface, move.x, before.fitting_steps)
        if not (kept and self.slope.finite):
            self._anchor(move.x, before.fitting_steps)
        if self.slope.finite:
            change = self.slope.gradient - before.gradient
            self.hessian = _updated(self.hessian, move.x - before.x, change)

    def measure(self) -> np.ndarray:
        if self.measured is None:
            self.measured = hessian_at(self.surface, self.slope)
            if np.isfinite(self.measured).all():
                self.hessian = _positive(self.measured)
        return self.measured

    def step(self, tolerance: float) -> str | None:
        """Returns why it is over, if it is. Only a measured Hessian may say so."""
        if not self.slope.finite:
            return NOT_FINITE
        if self._setbacks >= _MOST_SETBACKS:
            return NOISY
        fall, move = promised_fall(self.slope, self.hessian), None
        if fall > tolerance:
            move = _downhill(self.surface, self.slope, _newton_move(self.slope, self.hessian))
        if move is None and self.measured is None:
            return None if np.isfinite(self.measure()).all() else NOT_FINITE
        if (move := move or _escape(self.surface, self.slope, self.measure())) is None:
            return CONVERGED if fall <= NEGLIGIBLE else STALLED
        self._take(move)
        return None


@np.errstate(invalid="ignore")
def minimise(
    surfaces: Callable[[np.ndarray], Surface],
    start: np.ndarray,
    iterations: int,
    tolerance: float = TOLERANCE,
    hessian: np.ndarray | None = None,
) -> Minimum:
    """`hessian` is a guess, from an earlier search nearby."""
    descent, status, count = _Descent(surfaces, start), None, 0
    if hessian is not None and np.isfinite(hessian).all():
        descent.hessian = _positive(hessian)
    while status is None and count < iterations:
        if stop_flag()[0]:
            raise KeyboardInterrupt
        report_progress("Fitting", count, max(40, 1.2 * count))
        status, count = descent.step(tolerance), count + 1
        if count % 20 == 0 and descent.slope.finite:
            descent.measure()
    return Minimum(descent.slope, descent.measure(), status or EXHAUSTED, count, descent.surface)
