"""One simulated trial, refitted. This is the job that threads and Dask workers run."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from popdesign.estimation.estimators import Estimator, Settings
from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.estimation.likelihood.coordinates import Coordinates
from popdesign.estimation.minimiser import CONVERGED
from popdesign.estimation.trials.simulation import simulated_cohort
from popdesign.estimation.uncertainty import Uncertainty
from popdesign.population.trial import Trial
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Design
from popdesign.study.study import Study


class Refit(NamedTuple):
    status: str
    estimates: np.ndarray
    se: np.ndarray
    on_boundary: np.ndarray
    statistic: float = math.nan  # the nested model's objective less the full one's
    detail: str = ""


class _Fitter:
    def __init__(self, study: Study, design: Design) -> None:
        self.trial = Trial(study, design.arms)
        self.coordinates = Coordinates(self.trial.population)

    def adopted(self, cohort: Cohort) -> Cohort:
        """The same subjects under this study."""
        groups = [
            group._replace(course=own, cases=group.cases._replace(inputs=own.typical.inputs))
            for group, own in zip(cohort.groups, self.trial.courses, strict=True)
        ]
        return Cohort(self.trial, groups, cohort.ids)


@dataclass(frozen=True)
class Refitter:
    """Holds only study values until it is first called, so it can be sent to a worker."""

    study: Study
    design: Design
    settings: Settings
    se: str
    nested: Study | None

    @cached_property
    def _full(self) -> _Fitter:
        return _Fitter(self.study, self.design)

    @cached_property
    def _restricted(self) -> _Fitter:
        assert self.nested is not None
        return _Fitter(self.nested, self.design)

    def _fitted(self, cohort: Cohort, settings: Settings) -> Refit:
        minimum = Estimator(cohort, self._full.coordinates, settings).run()
        found = Uncertainty(self._full.coordinates, minimum)
        refit = Refit(found.status, found.values, found.se(self.se), found.on_boundary)
        if self.nested is None or found.status != CONVERGED:
            return refit
        fitter = self._restricted
        other = Estimator(fitter.adopted(cohort), fitter.coordinates, settings).run()
        if other.status != CONVERGED:
            return refit._replace(detail=f"nested model: {other.status}")
        return refit._replace(statistic=other.slope.value - minimum.slope.value)

    def __call__(self, number: int) -> Refit:
        cohort = simulated_cohort(self._full.trial, self.settings.seed, number)
        settings = self.settings._replace(seed=stream(self.settings.seed, number))
        try:
            return self._fitted(cohort, settings)
        except StudyError as error:
            nothing = np.full(len(cohort.population.names), np.nan)
            return Refit("stopped by an error", nothing, nothing, nothing > 0, detail=str(error))
