"""The objective at many points at once."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Protocol

import numpy as np

from popdesign.design.objective import NOTHING, Figures, Objective
from popdesign.design.search.linearised import LinearisedArm, linearised_trial
from popdesign.design.search.simulated import Level, SimulatedArm
from popdesign.design.search.space import Space
from popdesign.population.trial import Trial
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import in_order

_JOB = 4000.0  # microseconds, by the arms' own guess: less is not worth a thread
_MOST_ENTRIES = 2**22  # of the matrices held at once


class ArmInformation(Protocol):
    cost: float
    failures: int

    def matrices(self, points: np.ndarray) -> np.ndarray: ...


class Judge:
    """`arms` has a list for each scenario."""

    def __init__(
        self, space: Space, objective: Objective, arms: Sequence[Sequence[ArmInformation]]
    ) -> None:
        self.objective, self.arms = objective, arms
        self._columns = [space.columns_of(index) for index in range(len(space.base.arms))]
        self.cost = sum(arm.cost for listed in arms for arm in listed)
        size = max(scenario.measure.gradients.shape[1] for scenario in objective.scenarios)
        self._most = max(_MOST_ENTRIES // (size**2 * len(arms) * len(self._columns)), 64)
        self._latest: dict[int, tuple[np.ndarray, list[np.ndarray]]] = {}

    @property
    def failures(self) -> int:
        return sum(arm.failures for listed in self.arms for arm in listed)

    def _changes(self, points: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray | slice]:
        """A move seldom touches every arm. The points that differ for this one, and their index."""
        if len(self._columns) == 1:
            return points, slice(None)
        own = points[:, self._columns[index]]
        fresh = np.append(True, (own[1:] != own[:-1]).any(1))
        return points[fresh], np.cumsum(fresh) - 1

    def _compute(self, points: Mapping[int, np.ndarray]) -> None:
        """These arms' matrices at their points, in each scenario."""
        jobs = []
        for s, a in product(range(len(self.arms)), points):
            rows = int(_JOB / self.arms[s][a].cost / LANES + 0.999) * LANES or 1
            jobs += [(s, a, points[a][at : at + rows]) for at in range(0, len(points[a]), rows)]
        work = sum(self.arms[s][a].cost * len(some) for s, a, some in jobs)
        run = in_order if work > 2 * _JOB else map
        parts: dict[int, list[list[np.ndarray]]] = {a: [[] for _ in self.arms] for a in points}
        for (s, a, _), found in zip(
            jobs, run(lambda job: self.arms[job[0]][job[1]].matrices(job[2]), jobs), strict=True
        ):
            parts[a][s].append(found)
        for a, listed in parts.items():
            stacks = [p[0] if len(p) == 1 else np.concatenate(p) for p in listed]
            self._latest[a] = points[a][:, self._columns[a]], stacks

    def _is_latest(self, index: int, points: np.ndarray) -> bool:
        known = self._latest.get(index)
        return known is not None and np.array_equal(known[0], points[:, self._columns[index]])

    def _stacks(self, points: Sequence[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        """For each scenario and arm, from each arm's points. Most arms stay as they last were."""
        self._compute({a: own for a, own in enumerate(points) if not self._is_latest(a, own)})
        return list(zip(*(self._latest[a][1] for a in range(len(points))), strict=True))

    def by_arm(self, point: np.ndarray) -> list[np.ndarray]:
        """For each scenario, one subject's information in each arm: (arms, p, p)."""
        stacks = self._stacks([point[None]] * len(self._columns))
        return [np.nan_to_num(np.concatenate(listed)) for listed in stacks]

    def _some(self, points: np.ndarray, subjects: np.ndarray, lenient: bool) -> Figures:
        changes = [self._changes(points, index) for index in range(len(self._columns))]
        stacks, each = self._stacks([own for own, _ in changes]), []
        for scenario, listed in zip(self.objective.scenarios, stacks, strict=True):
            terms = zip(subjects, listed, changes, strict=True)
            first, *others = (size * stack[whose] for size, stack, (_, whose) in terms)
            total = sum(others, first)
            each.append(scenario.figures(total, lenient))
            for part in each[-1]:
                part[np.isnan(total[:, 0, 0])] = NOTHING
        return self.objective.combined(each)

    def figures(self, points: np.ndarray, subjects: np.ndarray, lenient: bool = False) -> Figures:
        if len(points) <= self._most:
            return self._some(points, subjects, lenient)
        starts = range(0, len(points), self._most)
        parts = [self._some(points[at : at + self._most], subjects, lenient) for at in starts]
        return Figures(*map(np.vstack, zip(*parts, strict=True)))


def first_order_judge(space: Space, objective: Objective, method: str, kinds: int = 64) -> Judge:
    """Drawn covariates and missed samples are averaged over at most so many `kinds` of subject."""
    trials = (linearised_trial(scenario.study, space) for scenario in objective.scenarios)
    indices = range(len(space.base.arms))
    arms = [[LinearisedArm(space, trial, i, method, kinds) for i in indices] for trial in trials]
    return Judge(space, objective, arms)


def exact_judge(space: Space, objective: Objective, level: Level | None, seed: int) -> Judge:
    """Each scenario and arm has its own draws, so that their errors average out."""
    trials = (Trial(scenario.study, space.example.arms) for scenario in objective.scenarios)
    count = len(space.base.arms)
    arms = [
        [SimulatedArm(space, trial, i, level, seed + number * count + i) for i in range(count)]
        for number, trial in enumerate(trials)
    ]
    return Judge(space, objective, arms)
