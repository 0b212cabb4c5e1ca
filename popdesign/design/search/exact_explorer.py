"""Exploring a space thriftily, by exact information on common draws."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from popdesign.design.objective import Objective
from popdesign.design.search.exchange import exchanged
from popdesign.design.search.goals import Goal, best_of
from popdesign.design.search.judge import Judge, exact_judge
from popdesign.design.search.polish import roughly_polished, tidied
from popdesign.design.search.settings import LITTLE_WORK, Settings
from popdesign.design.search.simulated import Level, level_for
from popdesign.design.search.space import Space
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.trial import Trial
from popdesign.runtime.draws import stream
from popdesign.runtime.threads import report_progress

_STREAM = 4002
_PROBES = 6
_RADII, _LAST_RADII = (0.5, 0.4, 0.3, 0.2, 0.15, 0.1), (0.3, 0.2)  # of differences, relative
_REFINING = "Refining by exact information"


class _Lens(NamedTuple):
    judge: Judge
    work: float  # for one point


class ExactExplorer:
    """Four efforts on common draws: for jumps, for small moves, for the last ones, and to choose.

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
        self._work, self._lenses = 2 * WORK_LIMIT * settings.effort, dict[Level | None, _Lens]()
        level = self._level(3.0, 0.002)
        self._coarse, self._working = self._lens(level and level.cheaper(8)), self._lens(level)
        self.working = self._working.judge

    def _level(self, looseness: float, share: float) -> Level | None:
        """For a multiple of the tolerance, within a share of the limit on work.

        Common draws make differences far more precise than values, so the shares can be small.
        """
        count = len(self._objective.scenarios)
        averaging = math.sqrt(count) if self._objective.references is None else 1
        tolerance = looseness * averaging * self._settings.tolerance
        return level_for(
            self._trial, tolerance, self._seed, share * self._settings.effort / count**0.5
        )

    def _lens(self, level: Level | None) -> _Lens:
        if level not in self._lenses:
            work = level.work * len(self._objective.scenarios) if level else 0.0
            judge = exact_judge(self.space, self._objective, level, self._seed)
            self._lenses[level] = _Lens(judge, work)
        return self._lenses[level]

    @cached_property
    def _fine(self) -> _Lens:
        return self._lens(self._level(1.0, 0.015))

    @cached_property
    def final(self) -> Judge:
        """Where it costs little, it tells apart designs that differ by less than the tolerance."""
        cheap = self._fine.work < LITTLE_WORK * self._settings.effort / 10
        return (self._lens(self._level(1 / 3, 0.04)) if cheap else self._fine).judge

    def _affords(self, points: float, lens: _Lens) -> bool:
        """If so, the work is booked."""
        if points * lens.work > self._work:
            self.cut_short = True
            return False
        self._work -= points * lens.work
        return True

    def _exchanged(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        free, parts = len(self.space.free), goal.judged_by(self._coarse.judge)
        if not self._affords(len(points) * free * (_PROBES + free), self._coarse):
            return points
        return exchanged(self.space, parts, points, 1, _PROBES, self._random)[0]

    def _refined(
        self, goal: Goal, point: np.ndarray, lens: _Lens, radii: Sequence[float]
    ) -> np.ndarray:
        space, parts = self.space, goal.judged_by(lens.judge)
        on_grid = sum(space.domains[column].discrete for column in space.free)
        if on_grid and self._affords(16 * on_grid, lens):
            point = exchanged(space, parts, point[None], len(radii), 0, self._random)[0][0]
        steps = roughly_polished(space, parts, point, self._settings.tolerance / 20, radii)
        cost = 2 * (len(space.free) - on_grid) + 2
        while self._affords(cost, lens) and (step := next(steps, None)):
            point = step[0]
        return tidied(space, parts, point, np.inf)

    def improve(self, goal: Goal, point: np.ndarray) -> np.ndarray:
        return self._refined(goal, point, self._working, _RADII)

    def _best(self, goal: Goal, lens: _Lens, points: np.ndarray, count: int) -> np.ndarray:
        return best_of(points, goal.judged_by(lens.judge)(points).min(1), count)

    def _jumped(self, goal: Goal, seeds: np.ndarray, paths: int) -> np.ndarray:
        """From the best seeds, and from the best of some points scattered elsewhere."""
        points = self._best(goal, self._coarse, seeds, paths)
        if self._affords(16 * paths, self._coarse):
            scattered = self.space.scattered(16 * paths, self._random)
            elsewhere = self._best(goal, self._coarse, scattered, paths + 1 - len(points))
            points = np.vstack([points, self._exchanged(goal, elsewhere)])
        report_progress(_REFINING, 1, 3)
        return np.vstack([points, self._exchanged(goal, points)])

    def explore(self, goal: Goal, seeds: np.ndarray) -> np.ndarray:
        """Local optima and seeds, best first. The first two seeds are always refined."""
        listed, paths = self.space.listed(600), max(self._settings.starts // 4, 1)
        if listed is not None and self._affords(len(listed), self._coarse):
            found = self._best(goal, self._coarse, listed, 32)
        else:
            leaders = self._best(goal, self._working, self._jumped(goal, seeds, paths), paths)
            report_progress(_REFINING, 2, 3)
            leaders = np.unique(np.vstack([leaders, seeds[:2]]), axis=0)
            found = np.array([self.improve(goal, point) for point in leaders])
        return self._best(goal, self._working, np.vstack([found, seeds]), 12)

    def _close(self, goal: Goal, lens: _Lens, points: np.ndarray, looseness: float) -> np.ndarray:
        """Those that this effort cannot tell from the best."""
        scores = goal.judged_by(lens.judge)(points).min(1)
        close = scores >= scores.max() - looseness * self._settings.tolerance
        return best_of(points[close], scores[close], 12)

    def _finely(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        """The best by the fine effort, with last moves for as many as that costs little."""
        fine, affordable = self._fine, LITTLE_WORK * self._settings.effort / (self._fine.work + 1)
        points = self._best(goal, fine, points[: max(int(affordable), 3)], 6)
        moved = int(affordable / len(_LAST_RADII) / (2 * len(self.space.free) + 2))
        refined = (self._refined(goal, p, fine, _LAST_RADII) for p in points[: min(moved, 2)])
        return np.vstack([*refined, points])

    def finalists(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        points = self._close(goal, self._working, points, 6)
        if self._fine is not self._working:
            points = self._finely(goal, points)
        return self._close(goal, self._fine, points, 1)[:5]
