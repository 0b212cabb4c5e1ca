"""When each sample of a plan may be taken. Times count from the plan's origin in each arm."""

import math
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from popdesign.design.search.domains import Domain, Interval, common, outside, slack
from popdesign.design.search.plans import Plan, origin_of
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.covariates import Steps
from popdesign.study.designs import Arm, Design
from popdesign.study.search.ranges import MOST_VALUES, Range
from popdesign.study.search.sampling import Window
from popdesign.study.study import Study

_INSTANT = 1e-6  # of the latest time: the least gap after a dose, and between correlated samples


def _jumps(arm: Arm) -> list[float]:
    """Other than doses."""
    steps = [c for c in arm.covariates.values() if isinstance(c, Steps)]
    return [*(o.start for o in arm.occasions[1:]), *(time for s in steps for time in s.times[1:])]


class Availability:
    def __init__(self, study: Study, design: Design, plan: Plan) -> None:
        self.sampling = sampling = plan.sampling
        self._arms = [design.arms[index] for index in plan.arms]
        self.origins = [origin_of(arm, sampling.after_dose) for arm in self._arms]
        placed = list(zip(self._arms, self.origins, strict=True))
        self.doses = sorted({time - origin for arm, origin in placed for time in arm.dose_times})
        self._jumps = [time - origin for arm, origin in placed for time in _jumps(arm)]
        self._earliest = max((a.occasions[0].start if a.occasions else 0) - o for a, o in placed)
        self._present = [
            time - o
            for a, o in placed
            for name in plan.observations
            for time, _ in a.times_of(name)
        ]
        self.fixed = sorted(sampling.fixed_times or ())
        self._windows = [(w, self._period(w)) for w in sampling.windows or ()]
        self._range = self._time_range()
        self._latest = max([self._range[1], *(p[1] for _, p in self._windows), *self.fixed])
        self._scale = max([0.0, *self._present]) or abs(self._latest) or 1.0
        self.instant = _INSTANT * min(abs(self._latest) or 1.0, self._scale)
        self.after_dose = sampling.min_spacing or self.instant
        correlated = any(study.observations[name].autocorrelation for name in plan.observations)
        replicates = not sampling.grid if sampling.replicates is None else sampling.replicates
        self.spacing = sampling.min_spacing or self.instant * (correlated or not replicates)

    def _period(self, window: Window) -> Interval:
        if window.after_dose is None:
            return window.between
        pairs = zip(self._arms, self.origins, strict=True)
        shifts = [origin_of(arm, window.after_dose) - origin for arm, origin in pairs]
        return window.between[0] + max(shifts), window.between[1] + min(shifts)

    def _time_range(self) -> Interval:
        grid = self.sampling.grid
        if self.sampling.time_range:
            return self.sampling.time_range
        if isinstance(grid, tuple):
            return min(grid), max(grid)
        return 0.0, max([0.0, *self._present, *(period[1] for _, period in self._windows)])

    def _clinic(self, origin: float) -> list[Interval]:
        sampling, hours = self.sampling, self.sampling.clinic_hours or ()
        hour = (sampling.day_length or 24.0) / 24
        clock = hours[0][0] if sampling.clock_start is None else sampling.clock_start % 24
        days = math.ceil(min((self._latest + origin) / hour / 24, 1e18)) + 2
        limits.at_most(MOST_VALUES, days, "clinic days", "Is day_length in the model's units?")
        periods = [
            (
                (24 * day + opens - clock) * hour - origin,
                (24 * day + closes - clock) * hour - origin,
            )
            for opens, closes in ((o, c + 24 * (c < o)) for o, c in hours)
            for day in range(-1, days)
        ]
        return outside(outside(periods))[1:-1]

    @cached_property
    def _rules(self) -> dict[str, list[Interval]]:
        """What every sample obeys, by the words that name it in a conflict."""
        rules = {"the start of the study": [(self._earliest, math.inf)]}
        if self.sampling.clinic_hours:
            rules["clinic_hours"] = reduce(common, map(self._clinic, set(self.origins)))
        gaps = [(dose, dose + self.after_dose) for dose in self.doses]
        rules["min_spacing after a dose"] = outside(gaps)
        return rules

    @cached_property
    def _free_rules(self) -> dict[str, list[Interval]]:
        """What samples obey whose time is not fixed."""
        grid, rules = self.sampling.grid, dict(self._rules)
        if grid:
            rules = {"the grid": [(time, time) for time in self._grid_times(grid)], **rules}
        near = [(time - self.spacing, time + self.spacing) for time in self.fixed if self.spacing]
        rules["min_spacing around fixed_times"] = outside(near)
        rules["a new occasion"] = outside((time, time + self.instant) for time in self._jumps)
        return rules

    def _grid_times(self, grid: float | tuple[float, ...]) -> tuple[float, ...]:
        """A step stands for its multiples."""
        if isinstance(grid, tuple):
            return tuple(sorted(set(grid)))
        first = min([self._range[0], *(period[0] for _, period in self._windows)])
        return check.within("grid", Range, first - first % grid, self._latest, grid).choices or ()

    def _domain(self, label: str, period: Interval, rules: dict[str, list[Interval]]) -> Domain:
        intervals, binding = [period], []
        for name, allowed in rules.items():
            left = common(allowed, intervals) if name == "the grid" else common(intervals, allowed)
            binding += [name] * (left != intervals)
            if not left:
                raise StudyError(
                    f"{label} leaves no time that agrees with {' and '.join(binding)}. Relax one."
                )
            intervals = left
        return Domain(intervals, self.doses or [0.0], self._scale)

    def _fixed_domains(self) -> list[Domain]:
        for earlier, later in pairwise(self.fixed):
            if later - earlier < (self.sampling.min_spacing or 0) - slack(earlier, later):
                raise StudyError(
                    f"fixed_times {earlier:g} and {later:g} are closer than min_spacing = "
                    f"{self.spacing:g}. Relax one."
                )
        return [self._domain(f"The fixed time {t:g}", (t, t), self._rules) for t in self.fixed]

    def _window_domains(self, window: Window, period: Interval) -> list[Domain]:
        label = f"The window from {window.between[0]:g} to {window.between[1]:g}"
        count = window.count - sum(period[0] <= time <= period[1] for time in self.fixed)
        if count < 0:
            raise StudyError(f"{label} has more fixed_times than its count = {window.count}.")
        rules = {"time_range": [self._range]} if self.sampling.time_range else {}
        # An instant from a neighbour's edge, a sample is never counted in two windows.
        others = [p for w, p in self._windows if not w.count or p[1] == period[0] < period[1]]
        rules["the other windows"] = self._between(others)
        return [self._domain(label, period, self._free_rules | rules)] * count if count else []

    def _between(self, periods: list[Interval]) -> list[Interval]:
        return outside((low - self.instant, high + self.instant) for low, high in periods)

    def domains(self, count: int) -> list[Domain]:
        """One for each sample. A count of 0 asks for just those of fixed times and windows."""
        found = self._fixed_domains()
        for window, period in sorted(self._windows, key=lambda pair: pair[1][1]):
            found += self._window_domains(window, period)
        if 0 < count < len(found):
            raise StudyError(
                f"windows and fixed_times need {len(found)} samples, but samples = {count}. "
                "Raise samples."
            )
        if count <= len(found):
            return found
        rules = {"being outside the windows": self._between([p for _, p in self._windows])}
        label = f"time_range = [{self._range[0]:g}, {self._range[1]:g}]"
        rest = self._domain(label, self._range, self._free_rules | rules)
        return found + [rest] * (count - len(found))

    def packed(self, domains: list[Domain]) -> np.ndarray:
        """Times that keep the spacing, if there are any."""
        times = _in_turn(domains, self.spacing) or _earliest_first(domains, self.spacing)
        if times is None:
            stated = self.sampling.sampling_keys
            keys = ("time_range", "windows", "fixed_times", "grid", "clinic_hours")
            apart = "at different times"
            apart = f"min_spacing = {self.spacing:g} apart" if "min_spacing" in stated else apart
            raise StudyError(
                f"{len(domains)} samples do not fit {apart} within "
                f"{' and '.join(key for key in keys if key in stated) or 'the present times'}. "
                "Take fewer samples, or relax one of these."
            )
        return np.array(times)


def _first_free(domain: Domain, taken: list[float], spacing: float) -> float:
    blocked = outside((time - spacing, time + spacing) for time in taken if spacing)
    left = common(domain.intervals, blocked)
    return left[0][0] if left else math.inf


def _in_turn(domains: list[Domain], spacing: float) -> list[float] | None:
    """Fixed times, then the windows by their ends, then the rest."""
    times: list[float] = []
    for domain in domains:
        times.append(_first_free(domain, times, spacing))
        if times[-1] == math.inf:
            return None
    return times


def _earliest_first(domains: list[Domain], spacing: float) -> list[float] | None:
    """Whichever sample can be taken soonest, which wastes no room before a window."""
    times: dict[int, float] = {}
    while waiting := {domains[i]: i for i in range(len(domains)) if i not in times}:
        taken = list(times.values())
        time, index = min((_first_free(d, taken, spacing), i) for d, i in waiting.items())
        if time == math.inf:
            return None
        times[index] = time
    return [times[index] for index in range(len(domains))]
