"""What makes one design better than another.

Every criterion is the reciprocal of a variance, or of the largest of several, so that more is
better, twice the information gives twice the value, and a ratio of values is an efficiency.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popdesign.fisher.derived import Target, covariances, targets_of
from popdesign.fisher.precision import Precision
from popdesign.population.trial import population_of
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.study import Study

Criterion = Callable[[Precision], np.ndarray]  # a value for each matrix
_ITEM = re.compile(r"(?:[^,(\[]|\([^)]*\)|\[[^\]]*\])+")  # commas inside brackets do not part


class Summary(NamedTuple):
    """Of covariance matrices (n, k, k): the variances (n, parts) of which the largest counts.

    `slopes` takes one matrix, and gives the derivative of each part's logarithm: (parts, k, k).
    """

    variances: Callable[[np.ndarray], np.ndarray]
    slopes: Callable[[np.ndarray], np.ndarray]


def _along(axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.einsum("ik,jk,k->kij", axes, axes, 1 / np.maximum(variances, 1e-300))


DETERMINANT = Summary(
    lambda c: np.exp(np.linalg.slogdet(c)[1] / c.shape[1])[:, None],
    lambda c: np.linalg.inv(c)[None] / len(c),
)
MEAN = Summary(
    lambda c: c.diagonal(0, 1, 2).mean(1, keepdims=True),
    lambda c: np.eye(len(c))[None] / c.trace(),
)
EIGENVALUES = Summary(np.linalg.eigvalsh, lambda c: _along(*np.linalg.eigh(c)[::-1]))
EACH = Summary(lambda c: c.diagonal(0, 1, 2), lambda c: _along(np.eye(len(c)), c.diagonal()))
_SUMMARIES = {
    "D": DETERMINANT,
    "Ds": DETERMINANT,
    "A": MEAN,
    "E": EIGENVALUES,
    "worst": EACH,
    "rse": EACH,
}


class Measure:
    """A summary of the covariance of the linear combinations in the rows of `gradients`."""

    def __init__(self, summary: Summary, gradients: np.ndarray) -> None:
        self.summary, self.gradients = summary, gradients
        self._is_d = summary is DETERMINANT and np.array_equal(gradients, np.eye(len(gradients)))

    def __call__(self, precision: Precision) -> np.ndarray:
        return self.parts(precision).min(1)

    def parts(self, precision: Precision) -> np.ndarray:
        """(matrices, parts). Each is smooth in the design, though the least of them is not."""
        if self._is_d:
            return precision.d_criterion[:, None]
        found, estimable = covariances(precision, self.gradients)
        variances = self.summary.variances(found)
        floor = 1e-14 * variances.max(1, keepdims=True) + 1e-300
        return estimable.all(1, keepdims=True) / np.maximum(variances, floor)

    def slopes(self, precision: Precision) -> np.ndarray:
        """The derivative of each part's logarithm by the first matrix: (parts, p, p)."""
        solved = precision.covariance[0] @ self.gradients.T
        return solved @ self.summary.slopes(self.gradients @ solved) @ solved.T


def _independent(targets: list[Target], units: np.ndarray) -> np.ndarray:
    """Gradients, less those that earlier ones imply: they would make every determinant 0."""
    kept: list[np.ndarray] = []
    for target in targets:
        rows = np.array([*kept, target.gradient]) * units
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        if np.linalg.matrix_rank(rows, 1e-7) > len(kept):
            kept.append(target.gradient)
    return np.array(kept)


def _parsed(study: Study, text: str) -> tuple[Summary, list[str]]:
    head, _, listed = text.strip().partition("(")
    by_folded = {name.casefold(): name for name in _SUMMARIES}
    kind = by_folded.get(head.strip().casefold().removesuffix("-rse").removesuffix("_rse"))
    if kind is None and text.strip().partition("[")[0] in (*study.derived, *study.parameters):
        return EACH, [text]
    if kind is None or (listed and not listed.endswith(")")):
        known = suggestion(text, [*_SUMMARIES, *study.derived])
        raise StudyError(f"'{text}' is unknown. {known} Name quantities as in Ds(CL, V).")
    names = _ITEM.findall(listed.removesuffix(")"))
    if kind in ("Ds", "rse") and not names:
        raise StudyError(f"'{text}' names no quantity. Write, for example, {kind}(CL).")
    return _SUMMARIES[kind], names


def _measure(study: Study, design: Design, text: str) -> Measure:
    population = population_of(study)
    summary, names = _parsed(study, text)
    if summary is DETERMINANT and not names:
        return Measure(summary, np.eye(len(population.names)))
    targets = targets_of(study, design, names or population.names)
    if summary is DETERMINANT:
        return Measure(summary, _independent(targets, population.units))
    return Measure(summary, np.array([target.gradient / target.unit for target in targets]))


def criterion_of(study: Study, design: Design, name: str) -> Measure:
    """`name` is D, A, E or worst, for all quantities or as in A(CL, V); Ds(...); or rse(AUC).

    Derived quantities are taken at the covariates of `design`.
    """
    return check.within("criterion", _measure, study, design, check.text(name, "criterion"))
