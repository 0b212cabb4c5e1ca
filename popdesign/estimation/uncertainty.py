"""What a minimum says of its own precision: boundaries, flat directions and standard errors."""

from functools import cached_property

import numpy as np

from popdesign.estimation.likelihood.coordinates import Coordinates
from popdesign.estimation.minimiser import (
    CONVERGED,
    FLAT,
    NEGLIGIBLE,
    ROUGH,
    Minimum,
    reach_at,
    scaled_spectrum,
)

KINDS = ("sandwich", "hessian")
_INVOLVED = 1e-3  # a squared loading on a flat direction
_BENT_DOWN = -0.1  # an eigenvalue that no flat direction or curved ridge explains


class Uncertainty:
    """Estimates on a boundary are held there, since no normal law describes them."""

    def __init__(self, coordinates: Coordinates, minimum: Minimum) -> None:
        self.coordinates, self.x, self._minimum = coordinates, minimum.slope.x, minimum
        self.values = coordinates.values(self.x[None])[0]
        self.on_boundary = np.zeros(len(self.x), bool)
        if moved := coordinates.nearer_limits(self.x):
            rises = minimum.surface(np.array(list(moved.values()))).sum(1) - minimum.slope.value
            self.on_boundary[list(moved)] = rises < NEGLIGIBLE
        inside = minimum.hessian[np.ix_(~self.on_boundary, ~self.on_boundary)]
        finite = bool(np.isfinite(minimum.hessian).all())
        rough = finite and bool((scaled_spectrum(inside)[1] < _BENT_DOWN).any())
        self.known = finite and not rough
        self.status = ROUGH if rough and minimum.status == CONVERGED else minimum.status

    def usable(self, kind: str) -> str:
        """The sandwich is singular unless there are more subjects than quantities."""
        size, subjects = self._minimum.slope.scores.shape
        return kind if subjects > size else "hessian"

    @cached_property
    def _jacobian(self) -> np.ndarray:
        moves = 1e-6 * np.eye(len(self.x))
        above, below = np.split(self.coordinates.values(self.x + np.vstack([moves, -moves])), 2)
        return np.nan_to_num((above - below).T / 2e-6)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Hessian's scaled eigenvectors as columns, its eigenvalues, and which are flat."""
        inside = ~self.on_boundary & self.known
        scales, values, vectors = scaled_spectrum(self._minimum.hessian[np.ix_(inside, inside)])
        axes = np.zeros((len(self.x), len(values)))
        axes[inside] = vectors * scales[:, None]
        # A curved ridge leaves a little false curvature, but no subject has a slope along it.
        slopes = 0.5 * ((axes.T @ np.nan_to_num(self._minimum.slope.scores)) ** 2).sum(1)
        flat = (values < FLAT) | ((values < 100 * FLAT) & (slopes < 0.01 * values))
        # Plenty of data can pin a long, thin valley. The slopes then bear out its curvature.
        borne_out = (values > 0.01 * FLAT) & (values < 3 * slopes) & (slopes < 3 * values)
        pinned = ((axes / reach_at(self.x)[:, None]) ** 2).max(0, initial=0) < values
        return axes, values, flat & ~(borne_out & pinned)

    @cached_property
    def inestimable(self) -> np.ndarray:
        axes, _, flat = self._axes
        squares = (self._jacobian @ axes) ** 2
        return (squares[:, flat].sum(1) > _INVOLVED * squares.sum(1)) & ~self.on_boundary

    def root(self, kind: str) -> np.ndarray:
        """R such that R R' is the covariance of the coordinates."""
        axes, values, flat = self._axes
        whitened = axes[:, ~flat] / np.sqrt(values[~flat])
        if self.usable(kind) == "hessian":
            return np.sqrt(2) * whitened
        return whitened @ whitened.T @ np.nan_to_num(self._minimum.slope.scores)

    def covariance(self, kind: str) -> np.ndarray:
        """Of the quantities as typed; NaN for those that have no standard error."""
        root = self._jacobian @ self.root(kind)
        root[self.on_boundary | self.inestimable | (not self.known)] = np.nan
        return root @ root.T if root.size else np.full((len(root), len(root)), np.nan)

    def se(self, kind: str) -> np.ndarray:
        """Infinite for what the data cannot identify, NaN on a boundary."""
        return np.where(self.inestimable, np.inf, np.sqrt(self.covariance(kind).diagonal()))
