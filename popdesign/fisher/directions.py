"""Combinations of quantities that a design informs weakly, or on which methods disagree.

All is on a unit-free scale: see `Population.units`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from popdesign.fisher.bracket import Bracket, best_estimate, half_width
from popdesign.fisher.precision import SINGULAR, scaled_spectrum, split_space
from popdesign.runtime.packs import LANES

_SHOWN_LOADING = 0.2
_ALONE = 0.9999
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


class Survey(NamedTuple):
    """The fields of Direction for many designs: (designs, 2p), eigenvectors and then contrasts."""

    se_exact: np.ndarray
    se_first_order: np.ndarray
    se_ratio: np.ndarray
    weak: np.ndarray
    disagrees: np.ndarray
    loadings: np.ndarray  # a contrast that a singular design lacks is all zeros


class _Spectra:
    """Of a stack of matrices. Directions are rows."""

    def __init__(self, matrices: np.ndarray) -> None:
        axes, values = scaled_spectrum(matrices)
        self.matrices, self.informed = matrices, values > SINGULAR
        self.axes = axes / np.sqrt(np.where(self.informed, values, np.inf))[:, None]
        self._null = axes * ~self.informed[:, None] / np.linalg.norm(axes, axis=1)[:, None]

    def se(self, directions: np.ndarray) -> np.ndarray:
        outside = np.linalg.norm(directions @ self._null, axis=-1) > _OUTSIDE
        return np.where(outside, math.inf, np.linalg.norm(directions @ self.axes, axis=-1))


def unit_length(directions: np.ndarray) -> np.ndarray:
    """Rows, each with its largest loading positive."""
    leading = np.take_along_axis(directions, np.abs(directions).argmax(-1)[..., None], -1)
    return directions * np.sign(leading) / (np.linalg.norm(directions, axis=-1)[..., None] + 1e-300)


def null_combinations(matrix: np.ndarray) -> np.ndarray:
    """Rows that span the null space, each with as few quantities as elimination gives."""
    rows = split_space(matrix)[1].T.copy()
    for i, row in enumerate(rows):
        pivot = np.abs(row).argmax()
        row /= row[pivot]
        rows[np.arange(len(rows)) != i] -= np.outer(np.delete(rows[:, pivot], i), row)
    return unit_length(rows)


def spectrum(matrix: np.ndarray) -> np.ndarray:
    """Its eigenvalues from the smallest. What is zero but for rounding is zero."""
    values = np.maximum(np.linalg.eigvalsh(matrix), 0)
    values[: split_space(matrix)[1].shape[1]] = 0
    return values


def combination(names: tuple[str, ...], loadings: np.ndarray) -> str:
    """A bare name is that quantity alone: a small share of a poorly known one changes an SE."""
    sizes = np.abs(loadings)
    order = [i for i in np.argsort(-sizes) if sizes[i] >= _SHOWN_LOADING]
    if len(order) <= 1:
        name = names[sizes.argmax()]
        return name if sizes.max() >= _ALONE else f"a combination that is mostly {name}"
    terms = " ".join(
        f"{'-' if loadings[i] < 0 else '+'} {abs(loadings[i]):.2f} {names[i]}" for i in order
    )
    return terms.removeprefix("+ ")


def _se_bounds(exact: _Spectra, bracket: Bracket, directions: np.ndarray) -> np.ndarray:
    """The lowest and highest true SE of each direction, as multiples of the estimate."""
    influence = directions @ exact.axes @ exact.axes.mT
    variance = (influence * directions).sum(-1) + 1e-300
    upper, gap = (((influence @ part) * influence).sum(-1) / variance for part in bracket[:2])
    information = upper.mean(0) + half_width(upper), (upper - gap).mean(0) - half_width(upper - gap)
    return 1 / np.sqrt(np.maximum(information, 1e-300))


def _contrasts(exact: _Spectra, first: _Spectra) -> np.ndarray:
    """From the largest disagreement down. Null directions are set apart by a negative ratio."""
    apart = np.eye(exact.axes.shape[1]) * ~exact.informed[:, None]
    ratios, turn = np.linalg.eigh(exact.axes.mT @ first.matrices @ exact.axes - apart)
    sizes = np.where(ratios < -0.5, -1, np.abs(np.log(np.maximum(ratios, 1e-300))))
    contrasts = (exact.matrices @ exact.axes @ turn).mT * (sizes >= 0)[..., None]
    return unit_length(np.take_along_axis(contrasts, np.argsort(-sizes)[..., None], 1))


def _judged(
    exact: _Spectra, first: _Spectra, bracket: Bracket, directions: np.ndarray, limits: Thresholds
) -> Survey:
    true, approximate = exact.se(directions), first.se(directions)
    low, high = _se_bounds(exact, bracket, directions)
    with np.errstate(invalid="ignore"):
        ratios = approximate / true
    differs = (ratios > limits.disagreement * high) | (ratios * limits.disagreement < low)
    differs |= np.isinf(approximate) != np.isinf(true)
    return Survey(
        true, approximate, ratios, np.maximum(true, approximate) > limits.weak, differs, directions
    )


def survey(
    brackets: Sequence[Bracket],
    first_order: Mapping[str, np.ndarray],
    units: np.ndarray,
    limits: Thresholds,
) -> dict[str, Survey]:
    """For each first-order method's stack of matrices; under "exact" if there is none."""
    scale, shape = np.outer(units, units), (LANES, len(units), len(units))
    parts = zip(*brackets, strict=True)
    bracket = Bracket(
        *(np.stack([np.broadcast_to(m, shape) for m in part], 1) * scale for part in parts)
    )
    exact = _Spectra(np.array([best_estimate(one) for one in brackets]) * scale)
    eigenvectors = unit_length(np.linalg.eigh(exact.matrices)[1].mT)
    if not first_order:
        se = exact.se(eigenvectors)
        unknown = np.full_like(se, math.nan)
        return {"exact": Survey(se, unknown, unknown, se > limits.weak, se < 0, eigenvectors)}
    surveys = {}
    for method, matrices in first_order.items():
        first = _Spectra(matrices * scale)
        directions = np.concatenate([eigenvectors, _contrasts(exact, first)], 1)
        surveys[method] = _judged(exact, first, bracket, directions, limits)
    return surveys


def find_directions(
    bracket: Bracket, first_order: Mapping[str, np.ndarray], units: np.ndarray, limits: Thresholds
) -> list[Direction]:
    """For each method, the exact eigenvectors from the weakest, then contrasts from the largest."""
    stacks = {method: matrix[None] for method, matrix in first_order.items()}
    return [
        Direction(
            method,
            "eigenvector" if i < len(units) else "contrast",
            *(part[0, i].item() for part in found[:-1]),
            row,
        )  # type: ignore[call-arg]
        for method, found in survey([bracket], stacks, units, limits).items()
        for i, row in enumerate(found.loadings[0])
        if row.any()
    ]
