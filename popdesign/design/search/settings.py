"""By what method a search judges, and how hard it tries."""

from typing import NamedTuple

from popdesign.fisher.evaluation import from_estimate, information
from popdesign.fisher.exact import exact_estimate
from popdesign.fisher.result import Information
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.trial import prepare
from popdesign.study.designs import Design
from popdesign.study.study import Study

LITTLE_WORK = WORK_LIMIT / 8  # spent gladly on the last fraction of the tolerance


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
