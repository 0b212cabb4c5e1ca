"""How the points of a space are explored: widely by first order, thriftily by exact information."""

import math
from collections.abc import Callable, Sequence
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
from popdesign.fisher.evaluation import from_estimate, information
from popdesign.fisher.exact import exact_estimate
from popdesign.fisher.result import Information
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.trial import Trial, prepare
from popdesign.runtime.draws import stream
from popdesign.runtime.threads import report_progress
from popdesign.study.designs import Design
from popdesign.study.study import Study

_STREAM = 4002
_PROBES, _FEW_PROBES = 20, 6
_LISTING_TIME = 1e6  # microseconds, for trying every point of a grid
_MOST_LISTED = 50_000
_RADII, _LAST_RADII = (0.5, 0.4, 0.3, 0.2, 0.15, 0.1), (0.3, 0.2)  # of differences, relative
_LITTLE_WORK = WORK_LIMIT / 8  # spent gladly on the last fraction of the tolerance
_REFINING = "Refining by exact information"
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
        finer, work = self.tolerance / 3, _LITTLE_WORK * self.effort / 4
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
        cheap = self._fine.work < _LITTLE_WORK * self._settings.effort / 25
        return (self._lens(self._level(0.5, 0.02)) if cheap else self._fine).judge

    def _affords(self, points: float, lens: _Lens) -> bool:
        """If so, the work is booked."""
        if points * lens.work > self._work:
            self.cut_short = True
            return False
        self._work -= points * lens.work
        return True

    def _exchanged(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        free, parts = len(self.space.free), goal.judged_by(self._coarse.judge)
        if not self._affords(len(points) * free * (_FEW_PROBES + free), self._coarse):
            return points
        return exchanged(self.space, parts, points, 1, _FEW_PROBES, self._random)[0]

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
        return _leaders(points, goal.judged_by(lens.judge)(points).min(1), count)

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
        return _leaders(points[close], scores[close], 12)

    def finalists(self, goal: Goal, points: np.ndarray) -> np.ndarray:
        points = self._close(goal, self._working, points, 6)
        if self._fine is not self._working:
            points = self._best(
                goal, self._fine, points[: 12 if self._fine.work < _LITTLE_WORK / 12 else 3], 6
            )
            work = len(_LAST_RADII) * (2 * len(self.space.free) + 2) * self._fine.work
            chosen = points[: min(int(_LITTLE_WORK * self._settings.effort / (work + 1)), 2)]
            points = np.vstack(
                [*(self._refined(goal, p, self._fine, _LAST_RADII) for p in chosen), points]
            )
        return self._close(goal, self._fine, points, 1)[:6]


Explorer = FirstOrderExplorer | ExactExplorer
