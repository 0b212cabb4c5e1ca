"""When a search may take samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.search.ranges import Range, sample_counts, some_numbers
from popdesign.study.times import dose_number
from popdesign.study.values import Value, ordered_pair, some_names


@dataclass(frozen=True)
class Window(Value):
    """A period in which `count` samples are taken."""

    between: tuple[float, float]
    count: int = 1
    after_dose: int | str | None = None

    def __post_init__(self) -> None:
        count = check.whole_number(self.count, "count")
        self._set(between=ordered_pair(self.between, "between"), count=count)
        self._check(after_dose=dose_number)


def _windows(raw: Any, _key: str) -> tuple[Window, ...]:
    """A window may also be typed as [from, to, count]."""
    listed = [raw] if isinstance(raw, Mapping | Window) else check.items(raw, "windows")
    tables = [
        {"between": item[:2], "count": item[2] if len(item) == 3 else 1}
        if isinstance(item, list | tuple) and len(item) <= 3
        else item
        for item in listed
    ]
    return check.build_each(Window, tables, "window")


def _grid(raw: Any, key: str) -> float | tuple[float, ...]:
    return check.positive(raw, key) if isinstance(raw, Real) else some_numbers(raw, key)


def _hours(raw: Any, key: str) -> tuple[tuple[float, float], ...]:
    """One pair, or several. A pair such as [22, 6] runs through midnight."""
    listed = check.items(raw, key)
    several = listed and not isinstance(listed[0], Real)
    pairs = [check.numbers(pair, key) for pair in (listed if several else [listed])]
    if any(len(pair) != 2 or not 0 <= min(pair) <= max(pair) <= 24 for pair in pairs):
        raise StudyError(f"{key} = {check.shown(raw)}. Write hours of the day, as in [8, 17].")
    return tuple((opens, closes) for opens, closes in pairs)


@dataclass(frozen=True)
class Sampling(Value):
    """When samples may be taken, for some arms and observations or for all."""

    time_range: tuple[float, float] | None = None
    grid: float | tuple[float, ...] | None = None
    samples: Range | None = None
    windows: tuple[Window, ...] | None = None
    fixed_times: tuple[float, ...] | None = None
    min_spacing: float | None = None
    replicates: bool | None = None
    after_dose: int | str | None = None
    clinic_hours: tuple[tuple[float, float], ...] | None = None
    clock_start: float | None = None
    day_length: float | None = None
    arms: tuple[str, ...] | None = None
    observations: tuple[str, ...] | None = None
    share_arms: bool | None = None
    share_observations: bool | None = None

    def __post_init__(self) -> None:
        self._check(time_range=ordered_pair, grid=_grid, samples=sample_counts, windows=_windows)
        self._check(fixed_times=check.numbers, min_spacing=check.non_negative)
        self._check(replicates=check.flag, after_dose=dose_number, clinic_hours=_hours)
        self._check(clock_start=check.non_negative, day_length=check.positive)
        self._check(arms=some_names, observations=some_names)
        self._check(share_arms=check.flag, share_observations=check.flag)
        if self.replicates and self.min_spacing:
            raise StudyError("replicates are taken at one time, which min_spacing forbids.")

    @property
    def sampling_keys(self) -> dict[str, Any]:
        """Those that were given."""
        given = {key: getattr(self, key) for key in check.keys_of(Sampling)}
        return {key: value for key, value in given.items() if value is not None}
