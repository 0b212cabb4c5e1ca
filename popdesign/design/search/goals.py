"""What a search aims at, and how hard it tries."""

from typing import NamedTuple

import numpy as np

from popdesign.design.objective import Figures
from popdesign.design.search.ascent import Parts
from popdesign.design.search.judge import Judge
from popdesign.fisher.evaluation import from_estimate, information
from popdesign.fisher.exact import exact_estimate
from popdesign.fisher.result import Information
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.trial import prepare
from popdesign.study.designs import Design
from popdesign.study.study import Study

LITTLE_WORK = WORK_LIMIT / 8  # spent gladly on the last fraction of the tolerance
_PENALTY = 30.0  # on a missed precision: more than any criterion could gain by it


class Settings(NamedTuple):
    method: str
    tolerance: float
    seed: int
    effort: float
    starts: int

    def evaluate(self, study: Study, design: Design) -> Information:
        return information(study, design, *self[:3], effort=self.effort)

    def evaluate_finely(self, study: Study, design: Design) -> Information:
        """Beyond the tolerance, while that costs little: losses are often only a few times it."""
        if self.method != "exact":
            return self.evaluate(study, design)
        estimate = exact_estimate(prepare(study, design), self.tolerance, self.seed, self.effort)
        finer, work = self.tolerance / 3, LITTLE_WORK * self.effort / 4
        while not estimate.errors.within(finer) and estimate.refine(finer, work):
            pass
        return from_estimate(design, estimate, self.tolerance)


class Goal(NamedTuple):
    """The criterion under the requirements or, if `closest`, the requirements alone."""

    subjects: np.ndarray
    closest: bool
    caution: float  # the margin to keep

    def parts(self, figures: Figures) -> np.ndarray:
        if self.closest or not figures.margins.size:
            return figures.margins if self.closest else figures.parts
        penalised = figures.parts.min(1, keepdims=True) + _PENALTY * (
            figures.margins - self.caution
        )
        return np.hstack([figures.parts, penalised])

    def judged_by(self, judge: Judge) -> Parts:
        return lambda points: self.parts(judge.figures(points, self.subjects, lenient=True))


def best_of(points: np.ndarray, scores: np.ndarray, count: int, apart: float = 0.0) -> np.ndarray:
    """The best, without those that score within `apart` of a better one."""
    order = np.argsort(-scores, kind="stable")
    distinct = np.append(True, -np.diff(scores[order]) > apart)
    return points[order[distinct][:count]]
