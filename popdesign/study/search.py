"""The space in which a search may vary a design, as it is typed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.covariates import Drawn
from popdesign.study.values import Value

MOST_VALUES = 100_000  # of one grid
MOST_DRAWS = 10_000
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_REQUIREMENT = re.compile(rf"\s*(rse|se)\s*\((.+)\)\s*(?:<=?|≤)\s*({_NUMBER})\s*%?\s*", re.I)


class Requirement(NamedTuple):
    kind: str  # "rse", in percent, or "se"
    quantity: str
    limit: float


def parse_requirement(text: Any) -> Requirement:
    found = _REQUIREMENT.fullmatch(check.text(text, "require"))
    if not found:
        raise StudyError(f"require = {check.shown(text)}. Write rse(CL) <= 15, or se(CL) <= 0.1.")
    limit = check.positive(float(found[3]), f"The limit in '{text}'")
    return Requirement(found[1].lower(), found[2].strip(), limit)


def requirement_texts(raw: Any, key: str = "require") -> tuple[str, ...]:
    """From one text, a list of them, or a table of RSEs."""
    if isinstance(raw, Mapping):
        raw = [f"rse({name}) <= {check.positive(rse, str(name))!r}" for name, rse in raw.items()]
    texts = (raw,) if isinstance(raw, str) else check.items(raw, key)
    for text in texts:
        parse_requirement(text)
    return texts


def ordered_pair(raw: Any, key: str) -> tuple[float, float]:
    ends = check.numbers(raw, key)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise StudyError(f"{key} = {check.shown(list(ends))} is not a range. Write [low, high].")
    return ends[0], ends[1]


def some_names(raw: Any, key: str) -> tuple[str, ...]:
    """Arms may be given by number, from 1."""
    listed = (raw,) if isinstance(raw, str | int) else check.items(raw, key)
    if not listed:
        raise StudyError(f"{key} is empty. Name at least one, or leave the key out.")
    return tuple(str(item) if type(item) is int else check.text(item, key) for item in listed)


def _listed(raw: Any, key: str) -> tuple[float, ...]:
    values = check.numbers(raw, key)
    limits.at_most(MOST_VALUES, len(values), f"values in {key}", "Offer fewer.")
    if not values:
        raise StudyError(f"{key} is empty. Give at least one value, or leave the key out.")
    return values


def _dose_number(raw: Any, key: str) -> int | str:
    last = isinstance(raw, str)
    return check.choice(raw, key, ("last",)) if last else check.counting_number(raw, key)


class _Checked(Value):
    def _check(self, **checks: Callable[[Any, str], Any]) -> None:
        self._set(**{key: check.optional(f, getattr(self, key), key) for key, f in checks.items()})


@dataclass(frozen=True)
class Range(_Checked):
    """What a variable may be, in each of `arms` apart or, if `shared`, in all of them alike."""

    min: float | None = None
    max: float | None = None
    step: float | None = None
    values: tuple[float, ...] | None = None
    arms: tuple[str, ...] | None = None
    shared: bool | None = None

    def __post_init__(self) -> None:
        self._check(min=check.number, max=check.number, step=check.positive, values=_listed)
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


def _bounded(raw: Any) -> tuple[Range, ...]:
    ranges = _ranges(raw)
    for one in ranges:
        _ = one.ends  # refuses a range that lacks one
    return ranges


def _sizes(raw: Any, key: str) -> tuple[Range, ...]:
    """Of a dose. An interval or a duration must be above 0."""
    ranges = check.within(key, _bounded, raw)
    for one in ranges:
        (check.non_negative if key == "amount" else check.positive)(one.ends[0], key)
    return ranges


def _samples(raw: Any, key: str) -> Range:
    found = check.within(key, _range, raw)
    for end in found.values or check.within(key, lambda: found.ends):
        limits.at_most(limits.SAMPLES, check.counting_number(end, key), "samples", "Take fewer.")
    check.optional(check.counting_number, found.step, f"{key}: step")
    if found.arms or found.shared is not None:
        raise StudyError(f"{key}: the arms belong to the schedule. Use arms, or share_arms.")
    return found


def _subjects(raw: Any, key: str) -> tuple[Range, ...]:
    ranges = check.within(key, _ranges, raw)
    for one in ranges:
        if one.values or one.step:
            raise StudyError(f"{key}: it takes whole numbers from min to max. Give only those.")
        check.optional(check.counting_number, one.min or None, f"{key}: min")
        check.optional(check.counting_number, one.max, f"{key}: max")
    return ranges


@dataclass(frozen=True)
class Window(_Checked):
    """A period in which `count` samples are taken."""

    between: tuple[float, float]
    count: int = 1
    after_dose: int | str | None = None

    def __post_init__(self) -> None:
        count = check.number(self.count, "count") and check.counting_number(self.count, "count")
        self._set(between=ordered_pair(self.between, "between"), count=int(count))
        self._check(after_dose=_dose_number)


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
    return check.positive(raw, key) if isinstance(raw, Real) else _listed(raw, key)


def _hours(raw: Any, key: str) -> tuple[tuple[float, float], ...]:
    """One pair, or several. A pair such as [22, 6] runs through midnight."""
    listed = check.items(raw, key)
    several = listed and not isinstance(listed[0], Real)
    pairs = [check.numbers(pair, key) for pair in (listed if several else [listed])]
    if any(len(pair) != 2 or not 0 <= min(pair) <= max(pair) <= 24 for pair in pairs):
        raise StudyError(f"{key} = {check.shown(raw)}. Write hours of the day, as in [8, 17].")
    return tuple((opens, closes) for opens, closes in pairs)


@dataclass(frozen=True)
class Sampling(_Checked):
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
        self._check(time_range=ordered_pair, grid=_grid, samples=_samples, windows=_windows)
        self._check(fixed_times=check.numbers, min_spacing=check.non_negative)
        self._check(replicates=check.flag, after_dose=_dose_number, clinic_hours=_hours)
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


@dataclass(frozen=True)
class DoseSearch(_Checked):
    """What may vary in an arm's `dose`, counted from 1 in its list of doses."""

    dose: int = 1
    amount: tuple[Range, ...] | None = None
    every: tuple[Range, ...] | None = None
    duration: tuple[Range, ...] | None = None

    def __post_init__(self) -> None:
        self._set(dose=check.counting_number(self.dose, "dose"))
        self._check(amount=_sizes, every=_sizes, duration=_sizes)
        if not (self.amount or self.every or self.duration):
            raise StudyError("Nothing in it varies. Give amount, every or duration.")


def _uncertainty(raw: Any) -> float | Drawn:
    if isinstance(raw, Mapping | Drawn):
        return check.build(Drawn, raw)
    return check.positive(raw, "The RSE in percent")


def uncertainties(raw: Any, key: str = "uncertain") -> Mapping[str, float | Drawn]:
    return check.table(raw, key, _uncertainty)


def draw_count(raw: Any, key: str = "draws") -> int:
    count = check.counting_number(raw, key)
    limits.at_most(MOST_DRAWS, count, key, "Take fewer.")
    return count


def robustness(raw: Any, key: str = "robust") -> str:
    return check.choice(raw, key, ("mean", "maximin"))


def _sample_cost(raw: Any, key: str) -> float | Mapping[str, float]:
    if isinstance(raw, Mapping):
        return check.table(raw, key, lambda cost: check.non_negative(cost, "The cost"))
    return check.non_negative(raw, key)


@dataclass(frozen=True)
class Search(Sampling):
    """Each of `schedules` takes the sampling keys that it leaves out from here."""

    schedules: tuple[Sampling, ...] | None = None
    doses: tuple[DoseSearch, ...] | None = None
    covariates: Mapping[str, tuple[Range, ...]] | None = None
    subjects: tuple[Range, ...] | None = None
    total_subjects: int | None = None
    total_samples: int | None = None
    budget: float | None = None
    cost_per_subject: float | None = None
    cost_per_sample: float | Mapping[str, float] | None = None
    criterion: str | None = None
    require: tuple[str, ...] | None = None
    minimize: str | None = None
    uncertain: Mapping[str, float | Drawn] | None = None
    draws: int | None = None
    robust: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(
            schedules=lambda raw, _: check.build_each(Sampling, raw, "schedule"),
            doses=lambda raw, _: check.build_each(DoseSearch, raw, "dose"),
            covariates=lambda raw, key: check.table(raw, key, _bounded),
            minimize=lambda raw, key: check.choice(raw, key, ("samples", "subjects", "cost")),
        )
        self._check(subjects=_subjects, total_subjects=check.counting_number)
        self._check(total_samples=check.counting_number, budget=check.positive)
        self._check(cost_per_subject=check.non_negative, cost_per_sample=_sample_cost)
        self._check(criterion=check.text, require=requirement_texts)
        self._check(uncertain=uncertainties, draws=draw_count, robust=robustness)
        if self.minimize and not self.require:
            raise StudyError(
                f'minimize = "{self.minimize}" needs a precision to reach. '
                'Add require, as in ["rse(CL) <= 15"].'
            )
        costs = self.cost_per_sample
        priced = any(costs.values()) if isinstance(costs, Mapping) else costs
        if (self.budget or self.minimize == "cost") and not (priced or self.cost_per_subject):
            raise StudyError("Nothing has a cost. Add cost_per_subject or cost_per_sample.")

    def changed(self, changes: Mapping[str, Any]) -> "Search":
        check.refuse_unknown_keys(changes, check.keys_of(Search))
        return replace(self, **changes) if changes else self


def as_search(raw: Any) -> Search | None:
    return check.within("search", check.build, Search, raw) if raw else None
