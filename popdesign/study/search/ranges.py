"""What one variable of a search may be."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.values import Value, some_names

MOST_VALUES = 100_000  # of one grid


def some_numbers(raw: Any, key: str) -> tuple[float, ...]:
    values = check.numbers(raw, key)
    limits.at_most(MOST_VALUES, len(values), f"values in {key}", "Offer fewer.")
    if not values:
        raise StudyError(f"{key} is empty. Give at least one value, or leave the key out.")
    return values


@dataclass(frozen=True)
class Range(Value):
    """What a variable may be, in each of `arms` apart or, if `shared`, in all of them alike."""

    min: float | None = None
    max: float | None = None
    step: float | None = None
    values: tuple[float, ...] | None = None
    arms: tuple[str, ...] | None = None
    shared: bool | None = None

    def __post_init__(self) -> None:
        self._check(min=check.number, max=check.number, step=check.positive, values=some_numbers)
        self._check(arms=some_names, shared=check.flag)
        for key in ("min", "max", "step"):
            check.one_of(self, "values", key)
        if self.min is not None and self.max is not None:
            if self.min > self.max:
                raise StudyError(f"min = {self.min:g} is above max = {self.max:g}. Swap them.")
            steps = int(min((self.max - self.min) / self.step, 1e18)) if self.step else 0
            limits.at_most(MOST_VALUES, steps, "steps", "Take a longer step.")

    @property
    def ends(self) -> tuple[float, float]:
        if self.values:
            return min(self.values), max(self.values)
        if self.min is None or self.max is None:
            raise StudyError("A range needs min and max, or else values. Add what is missing.")
        return self.min, self.max

    @property
    def choices(self) -> tuple[float, ...] | None:
        """In order, unless the range is continuous."""
        low, high = self.ends
        if self.step:
            count = int((high - low) / self.step + 1e-9) + 1
            return tuple(float(f"{low + i * self.step:.12g}") for i in range(count))
        return tuple(sorted(set(self.values or [low]))) if self.values or low == high else None


def _range(raw: Any) -> Range:
    if isinstance(raw, Range | Mapping):
        return check.build(Range, raw)
    if isinstance(raw, range):
        return Range(values=tuple(raw))
    ends = (raw, raw) if isinstance(raw, Real) else check.numbers(raw, "It")
    if len(ends) != 2:
        raise StudyError("A list is a range, [min, max]. List choices as { values = [...] }.")
    return Range(*ends)  # type: ignore[arg-type]


def _ranges(raw: Any) -> tuple[Range, ...]:
    """One range, or a list of tables for different arms."""
    several = isinstance(raw, list | tuple) and raw and isinstance(raw[0], Range | Mapping)
    return tuple(map(_range, raw if several else [raw]))


def closed_ranges(raw: Any) -> tuple[Range, ...]:
    ranges = _ranges(raw)
    for one in ranges:
        _ = one.ends  # refuses a range that lacks one
    return ranges


def dose_sizes(raw: Any, key: str) -> tuple[Range, ...]:
    """Of a dose. An interval or a duration must be above 0."""
    ranges = check.within(key, closed_ranges, raw)
    for one in ranges:
        (check.non_negative if key == "amount" else check.positive)(one.ends[0], key)
    return ranges


def sample_counts(raw: Any, key: str) -> Range:
    found = check.within(key, _range, raw)
    for end in found.values or check.within(key, lambda: found.ends):
        limits.at_most(limits.SAMPLES, check.counting_number(end, key), "samples", "Take fewer.")
    check.optional(check.counting_number, found.step, f"{key}: step")
    if found.arms or found.shared is not None:
        raise StudyError(f"{key}: the arms belong to the schedule. Use arms, or share_arms.")
    return found


def subject_counts(raw: Any, key: str) -> tuple[Range, ...]:
    ranges = check.within(key, _ranges, raw)
    for one in ranges:
        if one.values or one.step:
            raise StudyError(f"{key}: it takes whole numbers from min to max. Give only those.")
        check.optional(check.counting_number, one.min or None, f"{key}: min")
        check.optional(check.counting_number, one.max, f"{key}: max")
    return ranges
