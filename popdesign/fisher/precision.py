"""Standard errors and determinants of many information matrices, singular ones included."""

import math
from functools import cached_property

import numpy as np

from popdesign.population.cases import from_packs, to_packs
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import dot
from popdesign.runtime.packs import LANES, Pack, Packs, as_packs, fill, log, splat, sqrt, where

SINGULAR = 1e-11  # an eigenvalue of the matrix scaled to a unit diagonal
_INVOLVED = 1e-8  # a squared loading on a direction without information


@inlined
def _next_direction(matrix: Packs, directions: Packs, images: Packs, i: int) -> Pack:
    """Axis i, made conjugate to the earlier directions. Returns the information along it."""
    direction = directions[i]
    fill(direction, 0.0)
    direction[i], pivot = 1.0, matrix[i, i]
    for k in range(i):
        overlap = images[k] = dot(directions[k, : k + 1], matrix[i])
        pivot -= overlap * overlap
        for j in range(k + 1):
            direction[j] -= overlap * directions[k, j]
    return pivot


@step
def generalised_inverse(
    matrix: Packs, work: Packs, se: Packs, covariance: Packs
) -> tuple[Pack, Pack]:
    """Returns the log-determinant of the part that is positive definite, and its size.

    Gram-Schmidt in the matrix's own inner product exposes each null direction.
    """
    scratch, directions, log_determinant, rank = work[0], work[1:], splat(0.0), splat(0.0)
    fill(se, 0.0)
    for i in range(len(matrix)):
        pivot, length = _next_direction(matrix, directions, scratch, i), splat(0.0)
        for j in range(i + 1):
            scratch[j] = directions[i, j] * directions[i, j] * matrix[j, j]
            length += scratch[j]
        null = ~(pivot > SINGULAR * abs(length))
        scale = where(null, 0.0, 1.0 / sqrt(pivot))
        log_determinant += where(null, 0.0, log(pivot))
        rank += ~null
        for j in range(i + 1):
            se[j] = where(null & ((scratch[j] > _INVOLVED * length) | (i == j)), math.inf, se[j])
            directions[i, j] *= scale
    for i in range(len(matrix)):
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = dot(directions[i:, i], directions[i:, j])
        se[i] += sqrt(covariance[i, i])
    return log_determinant, rank


@kernel
def _summarise(matrices: np.ndarray, summaries: np.ndarray, covariances: np.ndarray) -> None:
    given, found, inverses = as_packs(matrices), as_packs(summaries), as_packs(covariances)
    size = given.shape[1]
    work = as_packs(np.empty((size + 1, size, LANES)))
    for pack in range(len(given)):
        inverse = inverses[min(pack, len(inverses) - 1)]
        logarithm, rank = generalised_inverse(given[pack], work, found[pack, 1:], inverse)
        found[pack, 0] = where(rank < size, -math.inf, logarithm)


class Precision:
    """Of `count` matrices held as (packs, p, p, LANES). Every array has the matrices first."""

    def __init__(self, packs: np.ndarray, count: int) -> None:
        self._packs, self.count, self.size = packs, count, packs.shape[1]
        summaries = self._summaries(np.empty((1, *packs.shape[1:])))
        self.log_determinant = summaries[:, 0]
        self.se = summaries[:, 1:]  # infinite for what cannot be estimated

    @classmethod
    def of(cls, matrices: np.ndarray) -> "Precision":
        count, size = matrices.shape[:2]
        return cls(to_packs(matrices.reshape(count, -1)).reshape(-1, size, size, LANES), count)

    def _summaries(self, covariances: np.ndarray) -> np.ndarray:
        summaries = np.empty((len(self._packs), self.size + 1, LANES))
        _summarise(self._packs, summaries, covariances)
        return from_packs(summaries, self.count)

    @property
    def d_criterion(self) -> np.ndarray:
        return np.exp(self.log_determinant / self.size)

    @cached_property
    def matrices(self) -> np.ndarray:
        return from_packs(self._packs, self.count)

    @cached_property
    def covariance(self) -> np.ndarray:
        """A generalised inverse: right for every combination that can be estimated."""
        covariances = np.empty_like(self._packs)
        self._summaries(covariances)
        return from_packs(covariances, self.count)


def scaled_spectrum(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns W and values with W' matrix W = diag(values), found on a unit diagonal."""
    diagonal = matrices.diagonal(0, -2, -1)
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[..., None]
    values, vectors = np.linalg.eigh(matrices * scale * scale.mT)
    return vectors * scale, values


def spectrum_along(axes: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes, turned until the matrix is diagonal along them, and that diagonal."""
    values, turn = np.linalg.eigh(axes.T @ matrix @ axes)
    return axes @ turn, values


def split_space(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns W with W' matrix W = identity, and columns that span the matrix's null space."""
    vectors, values = scaled_spectrum(matrix)
    informed = values > SINGULAR
    return vectors[:, informed] / np.sqrt(values[informed]), vectors[:, ~informed]
