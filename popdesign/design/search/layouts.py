"""The numbers of samples and the dosing intervals that a search may choose.

Each choice of those, a layout, has a space of its own in which the rest is searched.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product

import numpy as np

from popdesign.design.search.allocation import Allocation
from popdesign.design.search.plans import plans_of
from popdesign.design.search.space import Setting, Space, settings_of
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Design
from popdesign.study.search import Search
from popdesign.study.study import Study

Layout = tuple[float, ...]  # each plan's number of samples, then each interval
_MOST_LISTED = 36
_INTERVALS_TRIED = 7


class NoDesignError(StudyError):
    """The search space is empty, or holds nothing that is good enough."""


def _interval_choices(setting: Setting, design: Design) -> list[float]:
    low, high = setting.allowed.ends
    spread = [float(f"{every:.4g}") for every in np.geomspace(low, high, _INTERVALS_TRIED)[1:-1]]
    inside = {min(max(every or low, low), high) for every in (*spread, setting.value(design))}
    return list(setting.allowed.choices or sorted({low, high, *inside}))


class Layouts:
    """The spaces of a search, each made once."""

    def __init__(self, study: Study, design: Design, search: Search) -> None:
        self.study, self.design, self.search = study, design, search
        self.plans, settings = plans_of(study, design, search), settings_of(design, search)
        self.intervals = [s for s in settings if s.dose is not None and s.key == "every"]
        self._settings = [setting for setting in settings if setting not in self.intervals]
        self.choices: list[Sequence[float]] = [plan.counts for plan in self.plans]
        self.choices += [_interval_choices(setting, design) for setting in self.intervals]
        self._conflicts: dict[Layout, StudyError] = {}
        self._made: dict[Layout, tuple[Space, Allocation]] = {}

    def _make(self, layout: Layout) -> tuple[Space, Allocation]:
        arms, counts = list(self.design.arms), map(int, layout[: len(self.plans)])
        for setting, every in zip(self.intervals, layout[len(self.plans) :], strict=True):
            for index in setting.arms:
                arms[index] = setting.applied(arms[index], every)
        plans = list(zip(self.plans, counts, strict=True))
        space = Space(self.study, Design(tuple(arms)), self._settings, plans)
        return space, Allocation(self.study, space.example, self.search)

    def get(self, layout: Layout) -> tuple[Space, Allocation] | None:
        """None where the constraints conflict."""
        if layout not in self._made and layout not in self._conflicts:
            try:
                self._made[layout] = self._make(layout)
            except StudyError as conflict:
                self._conflicts[layout] = conflict
        return self._made.get(layout)

    @property
    def present(self) -> Layout:
        """The nearest to the design's own."""
        own = [len(self.design.arms[p.arms[0]].times_of(p.observations[0])) for p in self.plans]
        wanted = [*own, *(setting.value(self.design) or 0.0 for setting in self.intervals)]
        pairs = zip(self.choices, wanted, strict=True)
        return tuple(
            values[int(np.abs(np.subtract(values, one)).argmin())] for values, one in pairs
        )

    @property
    def allow_design(self) -> bool:
        """Whether the design from which the search starts obeys its constraints."""
        made = self.get(self.present)
        unchanged = made and made[0].base.arms == self.design.arms
        return bool(made and unchanged and len(made[0].start) and made[1].allows_present)

    @property
    def openings(self) -> list[Layout]:
        """All of them where they are few, else some from the smallest to the largest."""
        if math.prod(map(len, self.choices)) <= _MOST_LISTED:
            return list(product(*self.choices))
        shares = np.linspace(0, 1, min(max(map(len, self.choices)), 8))
        even = [tuple(c[round(share * (len(c) - 1))] for c in self.choices) for share in shares]
        return [*even, self.present]

    def refuse_impossible(self) -> None:
        if not any(map(self.get, self.openings)):
            raise NoDesignError(f"search: {next(iter(self._conflicts.values()))}")

    def neighbours(self, layout: Layout) -> Iterator[Layout]:
        """One step in one choice, or one sample moved from a plan to another."""
        steps = np.eye(len(layout), dtype=int)
        trades = (a - b for a, b in permutations(steps[: len(self.plans)], 2))
        places = [
            np.abs(np.subtract(c, v)).argmin() for c, v in zip(self.choices, layout, strict=True)
        ]
        for step in (*-steps, *steps, *trades):
            moves = list(zip(self.choices, places + step, step, layout, strict=True))
            if all(0 <= place < len(values) for values, place, _, _ in moves):
                yield tuple(values[place] if by else own for values, place, by, own in moves)

    def between(self, layout: Layout, halving: int) -> Iterator[Layout]:
        """Intervals that are free to take any value, a little longer and a little shorter."""
        for place, setting in enumerate(self.intervals, start=len(self.plans)):
            low, high = setting.allowed.ends
            ratio = (high / low) ** (0.5**halving / (_INTERVALS_TRIED - 1))
            for factor in () if setting.allowed.choices else (ratio, 1 / ratio):
                every = min(max(float(f"{layout[place] * factor:.4g}"), low), high)
                yield (*layout[:place], every, *layout[place + 1 :])
