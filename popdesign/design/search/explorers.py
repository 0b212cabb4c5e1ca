"""How the points of a space are explored: widely by first order, thriftily by exact information."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from popdesign.design.objective import Figures, Objective
from popdesign.design.search.ascent import Parts
from popdesign.design.search.exchange import exchanged
from popdesign.design.search.judge import Judge, exact_judge, first_order_judge
from popdesign.design.search.polish import polished, roughly_polished, tidied
from popdesign.design.search.simulated import Level, level_for
from popdesign.design.search.space import Space
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.trial import Trial
from popdesign.runtime.draws import stream
from popdesign.runtime.threads import report_progress

_STREAM = 4002
_PROBES, _FEW_PROBES = 20, 6
_LISTING_TIME = 1e6  # microseconds, for trying every point of a grid
_MOST_LISTED = 50_000
_PENALTY = 30.0  # on a missed precision: more than any criterion could gain by it


class Settings(NamedTuple):
    method: str
    tolerance: float
    seed: int
    effort: float
    starts: int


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


def _leaders(points: np.ndarray, scores: np.ndarray, count: int, apart: float = 0.0) -> np.ndarray:
    """The best, without those that score within `apart` of a better one."""
    order = np.argsort(-scores, kind="stable")
    distinct = np.append(True, -np.diff(scores[order]) > apart)
    return points[order[distinct][:count]]


def _each(
    step: Callable[[np.ndarray], tuple[np.ndarray, float]], points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    found = [step(point) for point in points]
    return np.array([point for point, _ in found]), np.array([score for _, score in found])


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
        leaders = _leaders(*self._exchanged(parts, points, 30 if discrete else 2), kept, 1e-9)
        return _each(partial(polished, self.space, parts, precision=1e-6), leaders)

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
            return _leaders(listed, parts(listed).min(1), 4)
        scattered = space.scattered(8 * starts, self._random)
        promising = _leaders(scattered, parts(scattered).min(1), starts, -1.0)
        points, scores = self._climbed(parts, np.vstack([seeds, promising]), 1 + starts // 4)
        report_progress("Searching", 1, 3)
        best = np.tile(points[scores.argmax()], (starts, 1))
        shaken = space.shaken(best, min(2.5 / len(space.free), 0.6), self._random)
        others, other_scores = self._climbed(parts, shaken, 1 + starts // 8)
        report_progress("Searching", 2, 3)
        leaders = _leaders(np.vstack([points, others]), np.append(scores, other_scores), 3, 1e-4)
        runners_up = [tidied(space, parts, point, 1e-5) for point in leaders[1:]]
        return np.array([self.improve(goal, leaders[0]), *runners_up])

    def finalists(self, _goal: Goal, points: np.ndarray) -> np.ndarray:
        return points


class ExactExplorer:
    """Three efforts on common draws: `coarse` for jumps, `working` for small moves, and `final`.

    None of them uses the draws of the caller's own seed, which are kept for the report.
    """

    def __init__(
        self, space: Space, objective: Objective, settings: Settings, typical: np.ndarray
    ) -> None:
        self.space, self._objective, self._settings = space, objective, settings
        self._seed = stream(settings.seed, _STREAM, 1)
        self._random = np.random.default_rng(self._seed)
        self._trial = Trial(objective.scenarios[0].study, space.design_at(typical).arms)
        self.caution, self.cut_short = 2 * settings.tolerance, False
        averaging = math.sqrt(len(objective.scenarios)) if objective.references is None else 1
        self._level = self._level_for(3 * averaging, 0.02)
        self._coarse_level = self._level and self._level.cheaper(8)
        self.working = self.coarse = exact_judge(space, objective, self._level, self._seed)
        if self._coarse_level != self._level:
            self.coarse = exact_judge(space, objective, self._coarse_level, self._seed)
        self._work = 2 * WORK_LIMIT * settings.effort

    def _level_for(self, looseness: float, share: float) -> Level | None:
        tolerance, effort = looseness * self._settings.tolerance, share * self._settings.effort
        return level_for(self._trial, tolerance, self._seed, effort)

    @cached_property
    def final(self) -> Judge:
        level = self._level_for(1.0, 0.25)
        same = level == self._level
        return self.working if same else exact_judge(self.space, self._objective, level, self._seed)

    def _affords(self, points: float, level: Level | None) -> bool:
        """If so, the work is booked."""
        work = points * len(self._objective.scenarios) * (level.work if level else 0.0)
        if work > self._work:
            self.cut_short = True
            return False
        self._work -= work
        return True

    def _exchanged(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        free, parts = len(self.space.free), goal.judged_by(self.coarse)
        if not self._affords(len(points) * free * (_FEW_PROBES + free), self._coarse_level):
            return points
        return exchanged(self.space, parts, points, 1, _FEW_PROBES, self._random)[0]

    def improve(self, goal: Goal, point: np.ndarray) -> np.ndarray:
        space, parts = self.space, goal.judged_by(self.working)
        on_grid = sum(space.domains[column].discrete for column in space.free)
        if on_grid and self._affords(16 * on_grid, self._level):
            point = exchanged(space, parts, point[None], 6, 0, self._random)[0][0]
        steps = roughly_polished(space, parts, point, self._settings.tolerance / 20)
        while self._affords(2 * len(space.free) + 2, self._level) and (step := next(steps, None)):
            point = step[0]
        return tidied(space, parts, point, np.inf)

    def _best(self, goal: Goal, judge: Judge, points: np.ndarray, count: int) -> np.ndarray:
        return _leaders(points, goal.judged_by(judge)(points).min(1), count)

    def explore(self, goal: Goal, seeds: np.ndarray) -> np.ndarray:
        """From the best seeds, and from the best of some points scattered elsewhere."""
        space, paths = self.space, max(self._settings.starts // 4, 1)
        listed = space.listed(600)
        if listed is not None and self._affords(len(listed), self._coarse_level):
            return np.vstack([seeds, self._best(goal, self.coarse, listed, 24)])
        points = self._best(goal, self.coarse, seeds, paths) if len(seeds) else seeds
        if self._affords(16 * paths, self._coarse_level) or not len(seeds):
            scattered = space.scattered(16 * paths, self._random)
            elsewhere = self._best(goal, self.coarse, scattered, max(paths + 1 - len(points), 1))
            points = np.vstack([points, self._exchanged(goal, elsewhere)])
        report_progress("Refining by exact information", 1, 3)
        points = np.vstack([points, self._exchanged(goal, points)])
        report_progress("Refining by exact information", 2, 3)
        leaders = self._best(goal, self.working, points, paths)
        improved = np.array([self.improve(goal, point) for point in leaders])
        return self._best(goal, self.working, np.vstack([improved, seeds]), 8)

    def finalists(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        """Those that the working effort cannot tell from the best."""
        scores = goal.judged_by(self.working)(points).min(1)
        close = scores >= scores.max() - 4 * self._settings.tolerance
        return _leaders(points[close], scores[close], 6)


Explorer = FirstOrderExplorer | ExactExplorer
