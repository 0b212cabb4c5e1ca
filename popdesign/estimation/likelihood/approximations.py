"""The objectives of FO, FOCE, FOCEI and Laplace, and their surfaces."""

from functools import cached_property

import numpy as np

from popdesign.estimation.likelihood import densities
from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.estimation.likelihood.coordinates import Nearby, Points
from popdesign.estimation.likelihood.expansion import (
    Expansions,
    Plan,
    at_modes,
    expand,
    typical_starts,
)
from popdesign.fisher.first_order import require_first_order
from popdesign.model.compiled import CompiledModel
from popdesign.population.failures import refuse_hidden_jumps
from popdesign.population.readouts import FINE
from popdesign.runtime.errors import StudyError

APPROXIMATIONS = ("fo", "foce", "focei", "laplace")
SCORING = "scoring"  # Laplace with the expected curvature: a cheap start for any kind of outcome


def require_defined(cohort: Cohort, method: str) -> None:
    if method not in ("fo", "foce", "focei", "foce-lb"):
        return
    require_first_order(cohort.study, method, "'exact' or 'laplace'")
    if method in ("fo", "foce-lb") and cohort.censored:
        raise StudyError(
            f"method '{method}' is not defined for censored values, and the data have "
            f"{cohort.censored}. Use method 'exact', 'laplace' or 'focei'."
        )


class Approximation:
    def __init__(self, cohort: Cohort, method: str) -> None:
        self.cohort, self.method = cohort, method
        last = densities.HESSIAN if method == "laplace" else FINE
        self._plan = Plan(method in ("fo", "foce"), last)

    @cached_property
    def _model(self) -> CompiledModel:
        trial, random = self.cohort.trial, range(self.cohort.population.random)
        if self.method == SCORING:
            return trial.curvature
        if self.method == "laplace":
            model = trial.compiled(densities.laplace, random, random)
        elif self._plan.hold:
            model = trial.compiled(densities.without_interaction, random)
        else:
            model = trial.compiled(densities.with_interaction, random)
        for group in self.cohort.groups if model.may_jump else ():
            refuse_hidden_jumps(group.course, random)
        return model

    def modes(self, point: Points) -> Expansions:
        return at_modes(self.cohort, self._model, point, self._plan)

    def _from(self, points: Points, starts: np.ndarray, search: bool) -> np.ndarray:
        plan = self._plan._replace(search=search)
        return expand(self.cohort, self._model, points, plan, starts).marginal

    def _first_order(self, points: Points) -> np.ndarray:
        return self._from(points, typical_starts(self.cohort, points), search=False)

    def at(self, point: Points) -> np.ndarray:
        """-2 log L of each subject."""
        return (self._first_order(point) if self.method == "fo" else self.modes(point).marginal)[0]

    def near(self, point: Points, search: bool = True) -> Nearby:
        """Seeks modes from those at `point`; without `search`, linearises about those."""
        if self.method == "fo":
            return self._first_order
        starts = self.modes(point).centres
        return lambda points: self._from(points, starts, search)
