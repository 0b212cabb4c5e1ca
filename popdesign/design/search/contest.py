"""The best design of one space: points and subjects in turn, under any required precision."""

from typing import NamedTuple

import numpy as np

from popdesign.design.objective import Figures
from popdesign.design.search.allocation import Allocation
from popdesign.design.search.exact_explorer import ExactExplorer
from popdesign.design.search.first_order_explorer import FirstOrderExplorer
from popdesign.design.search.goals import Goal
from popdesign.design.search.judge import Judge
from popdesign.study.designs import Design

Explorer = FirstOrderExplorer | ExactExplorer


class Entry(NamedTuple):
    """`value` and `margin` are logarithms. `price` is what is minimised, or else 0."""

    point: np.ndarray
    subjects: np.ndarray
    value: float
    margin: float
    price: float

    @property
    def merit(self) -> tuple[float, float, float]:
        """Meeting the requirements comes first, then the price, then the criterion."""
        return min(self.margin, 0.0), -round(self.price, 9), self.value


def _figures(judge: Judge, by_arm: list[np.ndarray], subjects: np.ndarray) -> Figures:
    return judge.objective.figures([np.tensordot(subjects, arms, 1) for arms in by_arm])


class Contest:
    """`seeds` are feasible points to start from. `points` become the best that were found."""

    def __init__(
        self, explorer: Explorer, allocation: Allocation, minimize: str | None, seeds: np.ndarray
    ) -> None:
        self.explorer, self.allocation, self._minimize = explorer, allocation, minimize
        self.points, self._entries = seeds, list[Entry]()
        required = bool(explorer.working.objective.scenarios[0].limits)
        self._run(Goal(allocation.start, required, explorer.caution))
        self._chosen_by_criterion = not required
        if not minimize:
            self.finish()

    @property
    def best(self) -> Entry:
        return max(self._entries, key=lambda entry: entry.merit)

    @property
    def design(self) -> Design:
        return self.explorer.space.design_at(self.best.point).with_subjects(
            self.best.subjects.tolist()
        )

    def finish(self) -> None:
        """Among designs that meet the requirements at this price, the best by the criterion."""
        if not self._chosen_by_criterion and self.best.margin >= 0:
            self._run(Goal(self.best.subjects, False, self.explorer.caution))
        self._chosen_by_criterion = True

    def demand(self, shortfall: float) -> None:
        """Fresh draws found the winner less precise than it seemed, so more margin is needed."""
        best, needed = self.best, self.best.margin + shortfall
        if self._minimize and self.allocation.free:
            goal = Goal(best.subjects, True, needed)
            subjects = self._allocated(self.explorer.final, best.point, goal, needed)
            self._entries.append(self._entry(best.point, subjects))
        safest = max(self._entries, key=lambda entry: entry.margin)
        self._entries = [entry for entry in self._entries if entry.margin >= needed] or [safest]

    def _allocated(
        self, judge: Judge, point: np.ndarray, goal: Goal, least: float = 0.0
    ) -> np.ndarray:
        if not self.allocation.free:
            return goal.subjects
        by_arm = judge.by_arm(point)
        if not self._minimize:
            return self.allocation.best(lambda n: goal.parts(_figures(judge, by_arm, n)))
        return self.allocation.cheapest(
            lambda n: _figures(judge, by_arm, n).margins - least, self._minimize
        )

    def _entry(self, point: np.ndarray, subjects: np.ndarray) -> Entry:
        parts, margins = self.explorer.final.figures(point[None], subjects)
        price = self.allocation.prices[self._minimize] @ subjects if self._minimize else 0.0
        return Entry(point, subjects, parts.min(), margins.min(initial=np.inf), float(price))

    def _settled(self, goal: Goal, point: np.ndarray) -> tuple[Goal, np.ndarray]:
        for _ in range(5):
            subjects = self._allocated(self.explorer.working, point, goal)
            same = np.allclose(subjects / subjects.sum(), goal.subjects / goal.subjects.sum())
            goal = goal._replace(subjects=subjects)
            if same or not self.explorer.space.free:
                break
            point = self.explorer.improve(goal, point)
        return goal, point

    def _run(self, goal: Goal) -> None:
        explorer, space = self.explorer, self.explorer.space
        found = explorer.explore(goal, self.points) if space.free else space.anchor[None]
        if self.allocation.free and (goal.closest or not self._minimize):
            goal, point = self._settled(goal, found[0])
            found = np.vstack([point, found])
        self.points = explorer.finalists(goal, np.vstack([found, self.points]))
        for point in np.unique(self.points, axis=0):
            self._entries.append(self._entry(point, self._allocated(explorer.final, point, goal)))
