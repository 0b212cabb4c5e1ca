"""Exploring a space widely, where points are cheap: many starts, exchange, then gradients."""

import math

import numpy as np

from popdesign.design.objective import Objective
from popdesign.design.search.ascent import Parts
from popdesign.design.search.exchange import exchanged
from popdesign.design.search.goals import Goal, best_of
from popdesign.design.search.judge import first_order_judge
from popdesign.design.search.polish import polished, tidied
from popdesign.design.search.settings import Settings
from popdesign.design.search.space import Space
from popdesign.runtime.draws import stream
from popdesign.runtime.threads import report_progress

_STREAM = 4002
_PROBES = 20
_LISTING_TIME = 1e6  # microseconds, for trying every point of a grid
_MOST_LISTED = 50_000
_CHEAP = 50.0  # microseconds a point


class FirstOrderExplorer:
    """`working` guides the search, and `final` chooses among its results."""

    caution, cut_short = 1e-5, False

    def __init__(self, space: Space, objective: Objective, settings: Settings) -> None:
        self.space, self._settings = space, settings
        self._random = np.random.default_rng(stream(settings.seed, _STREAM))
        self.working = self.final = first_order_judge(space, objective, settings.method)
        if any(arm.missed or arm.population or arm.covariates for arm in space.base.arms):
            self.final = first_order_judge(space, objective, settings.method, 4096)

    def _exchanged(
        self, parts: Parts, points: np.ndarray, sweeps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return exchanged(self.space, parts, points, sweeps, _PROBES, self._random)

    def _climbed(
        self, parts: Parts, points: np.ndarray, kept: int
    ) -> tuple[np.ndarray, np.ndarray]:
        discrete = all(domain.discrete for domain in self.space.domains)
        leaders = best_of(*self._exchanged(parts, points, 30 if discrete else 2), kept, 1e-9)
        found = [polished(self.space, parts, point, 1e-6) for point in leaders]
        return np.array([point for point, _ in found]), np.array([score for _, score in found])

    @property
    def _shakes(self) -> int:
        """Each dose brings local optima of its own, so several doses get more rounds."""
        if all(len(set(domain.origins.tolist())) == 1 for domain in self.space.domains):
            return 1
        return 6 if self.working.cost < _CHEAP else 2

    def improve(self, goal: Goal, point: np.ndarray) -> np.ndarray:
        """Exchange and gradient steps in turn, until neither gains."""
        parts, score = goal.judged_by(self.working), -math.inf
        for _ in range(6):
            point, score = polished(self.space, parts, point, 1e-9)
            (point,), (moved,) = self._exchanged(parts, point[None], 1)
            if moved < score + 1e-7:
                break
        return tidied(self.space, parts, point, 1e-7)

    def explore(self, goal: Goal, seeds: np.ndarray) -> np.ndarray:
        """Local optima, best first."""
        space, parts, starts = self.space, goal.judged_by(self.working), self._settings.starts
        listed = space.listed(min(_LISTING_TIME / self.working.cost, _MOST_LISTED))
        if listed is not None:
            return best_of(listed, parts(listed).min(1), 4)
        scattered = space.scattered(8 * starts, self._random)
        promising = best_of(scattered, parts(scattered).min(1), starts, -1.0)
        points, scores = self._climbed(parts, np.vstack([seeds, promising]), 1 + starts // 4)
        for turn in range(shakes := self._shakes):
            report_progress("Searching", turn + 1, shakes + 1)
            best = np.tile(points[scores.argmax()], (starts, 1))
            shaken = space.shaken(best, min(2.5 / len(space.free), 0.6), self._random)
            others, other_scores = self._climbed(parts, shaken, 1 + starts // 8)
            points, scores = np.vstack([points, others]), np.append(scores, other_scores)
        leaders = best_of(points, scores, 3, 1e-4)
        runners_up = [tidied(space, parts, point, 1e-5) for point in leaders[1:]]
        return np.array([self.improve(goal, leaders[0]), *runners_up])

    def finalists(self, _goal: Goal, points: np.ndarray) -> np.ndarray:
        return points
