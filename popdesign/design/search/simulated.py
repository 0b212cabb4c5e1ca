"""Exact information of one arm at many points, on common draws at a fixed effort."""

import math
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from popdesign.design.search.space import Space
from popdesign.fisher.bracket import best_estimate
from popdesign.fisher.exact import Estimate, exact_estimate, first_estimate
from popdesign.fisher.pacing import FIRST_SUBJECTS
from popdesign.fisher.simulated import Simulation
from popdesign.fisher.subject_scores import Plan
from popdesign.population.trial import Course, Trial
from popdesign.runtime.errors import ModelError
from popdesign.study.designs import Arm

_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Level:
    """The stage and subjects of a simulation, and the work that one arm takes."""

    stage: int
    subjects: int
    work: float
    plan: Plan = field(compare=False)

    def cheaper(self, factor: int) -> "Level":
        subjects = max(self.subjects // factor // FIRST_SUBJECTS, 1) * FIRST_SUBJECTS
        return replace(self, subjects=subjects, work=self.work * subjects / self.subjects)


def level_for(trial: Trial, tolerance: float, seed: int, effort: float) -> Level | None:
    """What it took to meet the tolerance. None where outcomes are summed, not simulated."""
    estimate = exact_estimate(trial, min(tolerance, 0.5), seed, effort)
    if not isinstance(estimate, Simulation):
        return None
    subjects = max(round(estimate.subjects * estimate.rate), FIRST_SUBJECTS)
    return Level(
        estimate.stage,
        subjects,
        estimate.work / len(trial.courses),
        estimate.plan_at(estimate.stage, _LEAST_SHARE),
    )


def alone(trial: Trial, arm: Arm) -> Trial:
    """One subject of an arm, on the compiled models of a whole design."""
    single = copy(trial)
    single.courses = [Course(single, replace(arm, subjects=1))]
    return single


class SimulatedArm:
    cost = math.inf  # each point is worth a job of its own

    def __init__(
        self, space: Space, trial: Trial, index: int, level: Level | None, seed: int
    ) -> None:
        self._space, self._trial, self._index = space, trial, index
        self._level, self._seed, self.failures = level, seed, 0
        self._known: dict[Arm, np.ndarray] = {}

    def _estimate(self, trial: Trial) -> Estimate:
        if self._level is None:
            return first_estimate(trial, self._seed)
        return Simulation(trial, self._seed, self._level.plan, self._level.subjects)

    def _matrix(self, point: np.ndarray) -> np.ndarray:
        arm = self._space.arm_at(self._index, point)
        if arm not in self._known:
            try:
                self._known[arm] = best_estimate(self._estimate(alone(self._trial, arm)).bracket)
            except ModelError:
                self.failures += 1
                self._known[arm] = np.full([len(self._trial.population.names)] * 2, np.nan)
        return self._known[arm]

    def matrices(self, points: np.ndarray) -> np.ndarray:
        """One subject's information at each point; NaN where the model fails."""
        return np.array([self._matrix(point) for point in points])
