"""Drawn covariates as functions of uniform numbers, one number for each source."""

from dataclasses import dataclass

import numpy as np

from popdesign.study.covariates import Drawn


@dataclass(frozen=True, eq=False)
class ContinuousSource:
    names: tuple[str]
    drawn: Drawn
    support = None

    def values(self, uniforms: np.ndarray) -> np.ndarray:
        """Uniforms [n] to values [n, 1]."""
        return self.drawn.quantiles(np.asarray(uniforms, dtype=float))[:, None]

    @property
    def medians(self) -> list[float]:
        return self.values(np.array([0.5]))[0].tolist()


@dataclass(frozen=True, eq=False)
class FiniteSource:
    """`support` holds the distinct rows [k, names], sorted, and their probabilities [k]."""

    names: tuple[str, ...]
    support: tuple[np.ndarray, np.ndarray]

    def values(self, uniforms: np.ndarray) -> np.ndarray:
        """Uniforms [n] to whole rows [n, names]."""
        rows, probabilities = self.support
        return rows[np.searchsorted(np.cumsum(probabilities)[:-1], uniforms, side="right")]

    @property
    def medians(self) -> list[float]:
        rows, probabilities = self.support
        return np.quantile(rows, 0.5, axis=0, weights=probabilities, method="inverted_cdf").tolist()


Source = ContinuousSource | FiniteSource


def finite_source(names: tuple[str, ...], rows: np.ndarray, weights: np.ndarray) -> FiniteSource:
    distinct, which = np.unique(rows[weights > 0], axis=0, return_inverse=True)
    totals = np.bincount(which.ravel(), weights[weights > 0])
    return FiniteSource(names, (distinct, totals / totals.sum()))


def source_of(name: str, drawn: Drawn) -> Source:
    if drawn.distribution == "categorical":
        return finite_source(
            (name,), np.array(drawn.values)[:, None], np.array(drawn.probabilities)
        )
    return ContinuousSource((name,), drawn)
