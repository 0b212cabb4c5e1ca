"""A criterion and required precisions, with prior information, over one or more scenarios."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from popdesign.design.criteria import EACH, Measure, criterion_of
from popdesign.fisher.derived import Target, targets_of
from popdesign.fisher.precision import Precision
from popdesign.population.trial import population_of
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.search.requirements import parse_requirement
from popdesign.study.study import Study

_RIDGE = 1e-9
NOTHING = -1e9  # the logarithm of 0: finite, yet hopeless in a mean over any number of scenarios


class Aim(NamedTuple):
    criterion: str = "D"
    require: Sequence[str] = ()


class Limit(NamedTuple):
    """A required precision, for one quantity in one group of arms."""

    kind: str
    target: Target
    limit: float  # as it was typed

    @property
    def se(self) -> float:
        return self.limit * (abs(self.target.value) / 100 if self.kind == "rse" else 1)

    @property
    def label(self) -> str:
        return f"{self.kind}({self.target.name})"


def limits_of(study: Study, design: Design, require: Sequence[str]) -> list[Limit]:
    found = [
        Limit(kind, target, limit)
        for kind, name, limit in map(parse_requirement, require)
        for target in check.within("require", targets_of, study, design, [name])
    ]
    for limit in found:
        if not limit.se:
            name = limit.target.name
            raise StudyError(f"require: '{name}' is 0, so it has no RSE. Limit se({name}).")
    return found


def logarithm(values: np.ndarray) -> np.ndarray:
    return np.log(values, out=np.full(values.shape, NOTHING), where=values > 0)


def with_prior(matrices: np.ndarray, prior: np.ndarray | None) -> Precision:
    return Precision.of(matrices if prior is None else matrices + prior)


class Figures(NamedTuple):
    """Logarithms, a row a design. The least part is the criterion. A margin below 0 is a miss."""

    parts: np.ndarray
    margins: np.ndarray


class Scenario:
    """One set of assumptions, and how a design's information is judged under it."""

    def __init__(
        self, study: Study, design: Design, aim: Aim, prior: np.ndarray | None = None
    ) -> None:
        self.study, self.prior = study, prior
        self.measure = criterion_of(study, study.design(design), aim.criterion)
        self.limits = limits_of(study, design, aim.require)
        self._margins = [
            Measure(EACH, limit.target.gradient[None] / limit.se) for limit in self.limits
        ]
        self._least = population_of(study).units ** -2.0

    def precision(self, matrices: np.ndarray) -> Precision:
        return with_prior(matrices, self.prior)

    def __call__(self, precision: Precision) -> np.ndarray:
        """As a criterion, for information that lacks the prior's."""
        return self.measure(self.counted(precision))

    def counted(self, precision: Precision) -> Precision:
        """With the prior information added."""
        return precision if self.prior is None else self.precision(precision.matrices)

    def figures(self, matrices: np.ndarray, lenient: bool = False) -> Figures:
        """If `lenient`, a trace of information everywhere leads out of a singular design."""
        if lenient:
            matrices, axes = matrices.copy(), np.arange(len(self._least))
            matrices[:, axes, axes] += _RIDGE * (matrices[:, axes, axes] + self._least)
        precision = self.precision(matrices)
        ratios = [margin.parts(precision) for margin in self._margins]
        margins = logarithm(np.hstack(ratios)) if ratios else np.empty((len(matrices), 0))
        return Figures(logarithm(self.measure.parts(precision)), margins)


@dataclass(frozen=True)
class Objective:
    """With `references`, each scenario's best logarithm, the worst efficiency counts.

    Without them the mean logarithm does. A requirement must hold in every scenario.
    """

    scenarios: Sequence[Scenario]
    references: np.ndarray | None = None

    def combined(self, each: Sequence[Figures]) -> Figures:
        if len(each) == 1 and self.references is None:
            return each[0]
        margins = np.hstack([figures.margins for figures in each])
        if self.references is None:
            return Figures(np.mean([f.parts.min(1) for f in each], axis=0)[:, None], margins)
        pairs = zip(each, self.references, strict=True)
        return Figures(np.hstack([figures.parts - best for figures, best in pairs]), margins)

    def figures(self, matrices: Sequence[np.ndarray]) -> Figures:
        """From a stack of matrices for each scenario."""
        pairs = zip(self.scenarios, matrices, strict=True)
        return self.combined([scenario.figures(stack) for scenario, stack in pairs])
