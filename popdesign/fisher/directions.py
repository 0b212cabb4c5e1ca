"""Combinations of quantities that a design informs weakly, or on which methods disagree.

All is on a unit-free scale: see `Population.units`.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from popdesign.fisher.bracket import Bracket, best_estimate, half_width
from popdesign.fisher.precision import split_space

_SHOWN_LOADING = 0.2
_OUTSIDE = 1e-4


class Thresholds(NamedTuple):
    weak: float = 0.5  # a relative SE
    disagreement: float = 1.25  # a ratio of SEs


class Direction(NamedTuple):
    """`kind` is "eigenvector" (of the exact matrix) or "contrast" (where `method` differs most)."""

    method: str
    kind: str
    se_exact: float
    se_first_order: float
    se_ratio: float
    weak: bool
    disagrees: bool
    loadings: np.ndarray


class _Spectrum:
    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        self.axes, null = split_space(matrix)
        self.null = np.linalg.qr(null)[0]

    def se(self, directions: np.ndarray) -> np.ndarray:
        """Directions are rows."""
        outside = np.linalg.norm(directions @ self.null, axis=1) > _OUTSIDE
        return np.where(outside, math.inf, np.linalg.norm(directions @ self.axes, axis=1))


def unit_length(directions: np.ndarray) -> np.ndarray:
    """Rows, each with its largest loading positive."""
    leading = np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], 1)
    return directions * np.sign(leading) / np.linalg.norm(directions, axis=1)[:, None]


def null_combinations(matrix: np.ndarray) -> np.ndarray:
    """Rows that span the null space, each with as few quantities as elimination gives."""
    rows = split_space(matrix)[1].T.copy()
    for i, row in enumerate(rows):
        pivot = np.abs(row).argmax()
        row /= row[pivot]
        rows[np.arange(len(rows)) != i] -= np.outer(np.delete(rows[:, pivot], i), row)
    return unit_length(rows)


def combination(names: tuple[str, ...], loadings: np.ndarray) -> str:
    order = [i for i in np.argsort(-np.abs(loadings)) if abs(loadings[i]) >= _SHOWN_LOADING]
    if len(order) <= 1:
        return names[np.abs(loadings).argmax()]
    terms = " ".join(
        f"{'-' if loadings[i] < 0 else '+'} {abs(loadings[i]):.2f} {names[i]}" for i in order
    )
    return terms.removeprefix("+ ")


def _se_bounds(exact: _Spectrum, bracket: Bracket, directions: np.ndarray) -> np.ndarray:
    """The lowest and highest true SE of each direction, as multiples of the estimate."""
    influence = directions @ exact.axes @ exact.axes.T
    variance = (influence * directions).sum(1) + 1e-300
    upper, gap = (((influence @ part) * influence).sum(2) / variance for part in bracket[:2])
    information = upper.mean(0) + half_width(upper), (upper - gap).mean(0) - half_width(upper - gap)
    return 1 / np.sqrt(np.maximum(information, 1e-300))


def _judged(
    method: str,
    kind: str,
    directions: np.ndarray,
    spectra: tuple[_Spectrum, _Spectrum],
    bracket: Bracket,
    limits: Thresholds,
) -> list[Direction]:
    exact, first = (spectrum.se(directions) for spectrum in spectra)
    low, high = _se_bounds(spectra[0], bracket, directions)
    with np.errstate(invalid="ignore"):
        ratios = first / exact
    differs = (ratios > limits.disagreement * high) | (ratios * limits.disagreement < low)
    differs |= np.isinf(first) != np.isinf(exact)
    weak = np.maximum(exact, first) > limits.weak
    columns = (
        exact.tolist(),
        first.tolist(),
        ratios.tolist(),
        weak.tolist(),
        differs.tolist(),
        directions,
    )
    return [Direction(method, kind, *row) for row in zip(*columns, strict=True)]


def find_directions(
    bracket: Bracket, first_order: Mapping[str, np.ndarray], units: np.ndarray, limits: Thresholds
) -> list[Direction]:
    """For each method, the exact eigenvectors from the weakest, then contrasts from the largest."""
    scale = np.outer(units, units)
    bracket = Bracket(*(part * scale for part in bracket))
    exact = _Spectrum(best_estimate(bracket))
    eigenvectors = unit_length(np.linalg.eigh(exact.matrix)[1].T)
    if not first_order:
        return [
            Direction("exact", "eigenvector", se, math.nan, math.nan, se > limits.weak, False, row)
            for se, row in zip(exact.se(eigenvectors).tolist(), eigenvectors, strict=True)
        ]
    found = []
    for method, matrix in first_order.items():
        spectra = exact, _Spectrum(matrix * scale)
        ratios, turn = np.linalg.eigh(exact.axes.T @ spectra[1].matrix @ exact.axes)
        order = np.argsort(-np.abs(np.log(np.maximum(ratios, 1e-300))))
        contrasts = unit_length((exact.matrix @ exact.axes @ turn[:, order]).T)
        found += _judged(method, "eigenvector", eigenvectors, spectra, bracket, limits)
        found += _judged(method, "contrast", contrasts, spectra, bracket, limits)
    return found
