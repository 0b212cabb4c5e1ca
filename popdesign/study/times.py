"""Sampling times as they are typed, and when two times are the same."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.values import Value

TIME_TOLERANCE = 1e-10  # relative: covers rounding in sums and products, and no real difference


def just_after(time: float) -> float:
    """The latest time that still equals `time`."""
    return time * (1 + TIME_TOLERANCE)


def just_before(time: float) -> float:
    """The earliest time that still equals `time`."""
    return time * (1 - TIME_TOLERANCE)


def representatives(times: Iterable[float]) -> dict[float, float]:
    """For each time, in order, the earliest of those that equal it up to rounding."""
    result: dict[float, float] = {}
    current = -1.0
    for time in sorted(times):
        if time > just_after(current):
            current = time
        result[time] = current
    return result


def distinct(times: Iterable[float]) -> tuple[float, ...]:
    return tuple(dict.fromkeys(representatives(times).values()))


def dose_number(raw: Any, key: str) -> int | str:
    last = isinstance(raw, str)
    return check.choice(raw, key, ("last",)) if last else check.counting_number(raw, key)


@dataclass(frozen=True)
class TimesAt(Value):
    """Times counted from a dose, or from 0, and the side of a dose on which they are taken."""

    at: tuple[float, ...]
    after_dose: int | str | None = None
    side: str = "before"

    def __post_init__(self) -> None:
        self._set(at=check.numbers((self.at,) if isinstance(self.at, Real) else self.at, "at"))
        check.choice(self.side, "side", ("before", "after"))
        self._check(after_dose=dose_number)

    def absolute(self, dose_times: tuple[float, ...]) -> list[float]:
        origin = self._origin(dose_times)
        return [check.non_negative(origin + offset, "time") for offset in self.at]

    def _origin(self, dose_times: tuple[float, ...]) -> float:
        if self.after_dose is None:
            return 0.0
        number = self.after_dose if isinstance(self.after_dose, int) else len(dose_times)
        if not 1 <= number <= len(dose_times):
            raise StudyError(
                f"after_dose = {check.shown(self.after_dose)}, but the arm has "
                f"{len(dose_times)} dose time(s). Name a dose that is given, or raise its count."
            )
        return dose_times[number - 1]


def time_item(time: float, after_dose: bool) -> float | TimesAt:
    """A sample at this time and on this side of a dose, as an item of an arm's times."""
    return TimesAt((time,), side="after") if after_dose else time


TimeList = tuple[float | TimesAt, ...]
Times = TimeList | Mapping[str, TimeList]


def as_times(raw: Any) -> Times:
    """One list for all observations, or a table of lists by observation."""
    if isinstance(raw, list | tuple) or not isinstance(raw, Mapping):
        return _time_list(raw)
    if "at" in raw and raw.keys() & {"after_dose", "side"}:
        return _time_list([raw])
    return check.table(raw, "times", _time_list)


def _time_list(raw: Any) -> TimeList:
    listed = check.items([raw] if isinstance(raw, dict | TimesAt) else raw, "times")
    limits.at_most(limits.SAMPLES, len(listed), "samples a subject", "Take fewer.")
    return tuple(
        [
            item if type(item) is float and 0 <= item < 1e300 else _checked_item(item)
            for item in listed
        ]
    )


def _checked_item(item: Any) -> float | TimesAt:
    if type(item) is not int and isinstance(item, TimesAt | Mapping):
        return check.within("times", check.build, TimesAt, item)
    return check.non_negative(item, "A time in times")
