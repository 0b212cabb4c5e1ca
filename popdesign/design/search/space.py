"""Designs as points: a number for each sampling time, dose and covariate that may vary."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, combinations_with_replacement, groupby, product
from typing import Any, NamedTuple

import numpy as np

from popdesign.design.search.availability import Availability
from popdesign.design.search.domains import ROUNDING, Domain
from popdesign.design.search.plans import Plan
from popdesign.study.candidate_set import with_times
from popdesign.study.designs import Arm, Design
from popdesign.study.search import Search
from popdesign.study.search.names import arm_groups
from popdesign.study.search.ranges import Range
from popdesign.study.study import Study
from popdesign.study.times import TimesAt


class Setting(NamedTuple):
    """A covariate, or a key of one of the doses, with one value in all of `arms`."""

    arms: tuple[int, ...]
    dose: int | None
    key: str
    allowed: Range

    def value(self, design: Design) -> float | None:
        """None where its arms differ."""
        arms = [design.arms[index] for index in self.arms]
        values: set[Any] = {
            arm.covariates[self.key]
            if self.dose is None
            else getattr(arm.doses[self.dose], self.key)
            for arm in arms
        }
        return values.pop() if len(values) == 1 else None

    def applied(self, arm: Arm, value: float) -> Arm:
        if self.dose is None:
            return replace(arm, covariates={**arm.covariates, self.key: value})
        doses, changes = list(arm.doses), dict[str, Any]({self.key: value})
        changes |= {"rate": None} if self.key == "duration" else {}
        doses[self.dose] = replace(doses[self.dose], **changes)
        return replace(arm, doses=tuple(doses))


def settings_of(design: Design, search: Search) -> list[Setting]:
    stated: list[tuple[int | None, str, Any]] = [
        (varied.dose - 1, key, getattr(varied, key) or ())
        for varied in search.doses or ()
        for key in ("amount", "every", "duration")
    ]
    stated += [(None, name, ranges) for name, ranges in (search.covariates or {}).items()]
    return [
        Setting(arms, dose, key, allowed)
        for dose, key, ranges in stated
        for arms, allowed in arm_groups(design, ranges)
    ]


class Schedule(NamedTuple):
    plan: Plan
    columns: slice
    availability: Availability

    def origin(self, arm: int) -> float:
        return self.availability.origins[self.plan.arms.index(arm)]

    @property
    def least_gap(self) -> float:
        return self.availability.spacing * (1 - 100 * ROUNDING)

    def keeps_spacing(self, points: np.ndarray) -> np.ndarray:
        gaps = np.diff(np.sort(points[:, self.columns]), axis=1)
        return gaps.min(1, initial=np.inf) >= self.least_gap


class Space:
    """For given numbers of samples and dosing intervals. The settings' columns come first."""

    def __init__(
        self, study: Study, base: Design, settings: list[Setting], plans: Sequence[tuple[Plan, int]]
    ) -> None:
        self.base, self.settings, self.observations = base, settings, tuple(study.observations)
        self.domains = [Domain.of(setting.allowed) for setting in settings]
        self.schedules: list[Schedule] = []
        anchor = [domain.highs[-1] for domain in self.domains]
        for plan, count in plans:
            availability, first = Availability(study, base, plan), len(self.domains)
            self.domains += availability.domains(count)
            anchor += list(availability.packed(self.domains[first:]))
            self.schedules.append(Schedule(plan, slice(first, len(self.domains)), availability))
        self.anchor = np.array(anchor)  # a feasible point
        self.free = [column for column, domain in enumerate(self.domains) if not domain.fixed]
        self.example = study.design(self.design_at(self.anchor))

    def schedule_of(self, column: int) -> Schedule | None:
        return next((s for s in self.schedules if s.columns.start <= column < s.columns.stop), None)

    def columns_of(self, arm: int) -> list[int]:
        own = [column for column, setting in enumerate(self.settings) if arm in setting.arms]
        spans = (schedule.columns for schedule in self.schedules if arm in schedule.plan.arms)
        return own + [column for span in spans for column in range(span.start, span.stop)]

    def arm_at(self, index: int, point: np.ndarray) -> Arm:
        arm, changes = self.base.arms[index], dict[str | None, list[Any]]()
        for setting, value in zip(self.settings, point.tolist(), strict=False):
            arm = setting.applied(arm, value) if index in setting.arms else arm
        for plan, columns, _ in (s for s in self.schedules if index in s.plan.arms):
            times: list[Any] = sorted(point[columns].tolist())
            if plan.sampling.after_dose is not None:
                times = [TimesAt(tuple(times), plan.sampling.after_dose)]
            everything = plan.observations == self.observations
            changes |= {None: times} if everything else dict.fromkeys(plan.observations, times)
        return with_times(arm, changes, self.observations)

    def design_at(self, point: np.ndarray) -> Design:
        return Design(tuple(self.arm_at(index, point) for index in range(len(self.base.arms))))

    def feasible(self, points: np.ndarray) -> np.ndarray:
        tests = [
            domain.holds(column) for domain, column in zip(self.domains, points.T, strict=True)
        ]
        tests += [schedule.keeps_spacing(points) for schedule in self.schedules]
        return np.logical_and.reduce([np.ones(len(points), bool), *tests])

    def clear_of_others(self, points: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
        """Which of each point's row of new `values` for a column keep the spacing."""
        schedule = self.schedule_of(column)
        if schedule is None or not schedule.least_gap:
            return np.ones(values.shape, bool)
        others = np.delete(points[:, schedule.columns], column - schedule.columns.start, axis=1)
        return (np.abs(values[:, :, None] - others[:, None]) >= schedule.least_gap).all(2)

    def shaken(self, points: np.ndarray, chance: float, random: np.random.Generator) -> np.ndarray:
        """Feasible points, each with a share of its numbers drawn afresh."""
        points, rows = points.copy(), np.arange(len(points))
        for column in self.free:
            shares, kinds, turns = random.random((3, len(points), 4))
            values = self.domains[column].at(shares, kinds < 0.5)
            clear = self.clear_of_others(points, column, values)
            moves = clear.any(1) & (turns[:, 0] < chance)
            points[moves, column] = values[rows, clear.argmax(1)][moves]
        return points

    def scattered(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self.shaken(np.tile(self.anchor, (count, 1)), 1.0, random)

    def _times_in(self, schedule: Schedule, design: Design) -> np.ndarray:
        """The design's own times, each in a column that allows it if that can be done."""
        from scipy.optimize import linear_sum_assignment

        domains, instant = self.domains[schedule.columns], schedule.availability.instant
        lists = {
            tuple(sorted(t - schedule.origin(i) + after * instant for t, after in times))
            for i in schedule.plan.arms
            for times in map(design.arms[i].times_of, schedule.plan.observations)
        }
        times = np.array(lists.pop())
        if lists or len(times) != len(domains):
            return np.full(len(domains), np.nan)
        return times[linear_sum_assignment([~domain.holds(times) for domain in domains])[1]]

    @cached_property
    def start(self) -> np.ndarray:
        """The base design as one row, or none if it is not in the space."""
        values = np.array([setting.value(self.base) for setting in self.settings], float)
        point = np.concatenate([values, *(self._times_in(s, self.base) for s in self.schedules)])
        return point[None][self.feasible(point[None])]

    def _runs(self) -> Iterator[tuple[list[float], int, bool]]:
        """Columns that can swap values: their choices, their number, and whether those differ."""
        for domain, run in groupby(enumerate(self.domains), key=lambda pair: pair[1]):
            columns = [column for column, _ in run]
            schedule = self.schedule_of(columns[0])
            yield domain.lows.tolist(), len(columns), bool(schedule and schedule.least_gap)

    def listed(self, most: float) -> np.ndarray | None:
        """Every point, unless there are too many."""
        if not all(domain.discrete for domain in self.domains):
            return None
        runs = list(self._runs())
        sizes = (math.comb(len(v) + (not apart) * (k - 1), k) for v, k, apart in runs)
        if math.prod(sizes) > max(most, 1):
            return None
        picks = ((combinations if a else combinations_with_replacement)(v, k) for v, k, a in runs)
        points = np.array([sum(parts, ()) for parts in product(*picks)])
        return points[self.feasible(points)]
