"""Designs: arms of subjects, with their doses, sampling times, covariates and occasions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from popdesign.language.parser import parse_expression
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study import values as check
from popdesign.study.covariates import Covariate, as_covariate
from popdesign.study.population import Population, as_population
from popdesign.study.search import Search, as_search
from popdesign.study.times import Times, TimesAt, as_times, distinct, just_after
from popdesign.study.values import EMPTY, Value


@dataclass(frozen=True)
class Dose(Value):
    """A dose, or `count` of them `every` so often. `amount` and `duration` may be expressions."""

    amount: float | str
    into: str
    time: float = 0.0
    duration: float | str | None = None
    every: float | None = None
    count: int | None = None
    steady_state: bool = False
    rate: float | None = None

    def __post_init__(self) -> None:
        self._set(
            amount=_number_or_expression(self.amount, "amount"),
            into=check.text(self.into, "into"),
            time=check.non_negative(self.time, "time"),
            duration=check.optional(_number_or_expression, self.duration, "duration"),
            every=check.optional(check.positive, self.every, "every"),
            count=check.optional(check.counting_number, self.count, "count"),
            steady_state=check.flag(self.steady_state, "steady_state"),
            rate=check.optional(check.positive, self.rate, "rate"),
        )
        check.one_of(self, "duration", "rate")
        if self.every is None and (self.steady_state or (self.count or 1) > 1):
            raise StudyError("A repeated or steady-state dose needs its interval. Add every.")
        if self.every is not None and self.count is None and not self.steady_state:
            raise StudyError(
                f"every = {self.every:g} does not say how many doses are given. "
                "Add count (the first dose included), or steady_state = true."
            )

    @property
    def times(self) -> list[float]:
        return [self.time + index * (self.every or 0.0) for index in range(self.count or 1)]

    @property
    def expressions(self) -> list[str]:
        return [part for part in (self.amount, self.duration) if isinstance(part, str)]

    @property
    def in_words(self) -> str:
        parts = {"": self.amount, "into": self.into, "over": self.duration, "at rate": self.rate}
        parts |= {"at time": self.time, "every": self.every}
        stated = (
            f"{word} {value if isinstance(value, str) else format(value, 'g')}"
            for word, value in parts.items()
            if value is not None
        )
        count = f", {self.count} times" if (self.count or 1) > 1 else ""
        return " ".join(stated).strip() + count + ", at steady state" * self.steady_state


def _number_or_expression(value: Any, key: str) -> float | str:
    if isinstance(value, str):
        parse_expression(value, key)
        return value
    return check.non_negative(value, key)


@dataclass(frozen=True)
class Occasion(Value):
    """A period with random effects of its own. `reset` restarts the states at `start`."""

    start: float
    covariates: Mapping[str, float] = EMPTY
    reset: bool = False

    def __post_init__(self) -> None:
        self._set(
            start=check.non_negative(self.start, "start"),
            covariates=check.table(self.covariates, "covariates", _occasion_covariate),
            reset=check.flag(self.reset, "reset"),
        )


def _occasion_covariate(value: Any) -> float:
    return check.number(value, "value")


@dataclass(frozen=True)
class Arm(Value):
    """Subjects who are dosed and sampled alike."""

    name: str | None = None
    subjects: float = None  # type: ignore[assignment]  # required, yet follows the optional name
    times: Times = ()
    doses: tuple[Dose, ...] = ()
    covariates: Mapping[str, Covariate] = EMPTY
    population: Population | None = None
    occasions: tuple[Occasion, ...] = ()
    missed: float = 0.0
    dropout_rate: float = 0.0

    def __post_init__(self) -> None:
        if self.subjects is None:
            raise StudyError("'subjects' is missing. Say how many subjects the arm has.")
        subjects = check.positive(self.subjects, "subjects")
        self._set(
            name=check.optional(check.text, self.name, "name"),
            subjects=int(subjects) if subjects.is_integer() and subjects < 1e15 else subjects,
            times=as_times(self.times),
            doses=check.build_each(Dose, self.doses, "dose"),
            covariates=check.table(self.covariates, "covariates", as_covariate),
            occasions=check.build_each(Occasion, self.occasions, "occasion"),
            missed=check.bounded(self.missed, "missed", 0.0, 1.0),
            dropout_rate=check.non_negative(self.dropout_rate, "dropout_rate"),
        )
        if self.population is not None:
            self._set(population=check.within("population", as_population, self.population))
        doses = sum([dose.count or 1 for dose in self.doses])
        limits.at_most(limits.DOSES, doses, "doses", "Use steady_state = true for a long regimen.")
        if self.occasions:
            self._check_occasions()

    @cached_property
    def dose_times(self) -> tuple[float, ...]:
        """When doses are given, in order. Doses given together count as one."""
        return distinct(time for dose in self.doses for time in dose.times)

    def times_of(self, observation: str) -> list[tuple[float, bool]]:
        """An observation's times counted from 0, each with whether it follows a dose given then."""
        listed = self.times if isinstance(self.times, tuple) else self.times.get(observation, ())
        result = []
        for item in listed:
            if isinstance(item, TimesAt):
                times = check.within("times", item.absolute, self.dose_times)
                result += [(time, item.side == "after") for time in times]
            else:
                result.append((item, False))
        return result

    def _check_occasions(self) -> None:
        limits.at_most(limits.SEGMENTS, len(self.occasions), "occasions", "Use fewer.")
        for earlier, later in pairwise(self.occasions):
            if later.start <= just_after(earlier.start):
                raise StudyError(
                    f"occasions: start = {later.start:g} follows start = {earlier.start:g}. "
                    "List occasions in order, on one clock that never restarts."
                )


@dataclass(frozen=True)
class Design(Value):
    """The arms of a study, and the space in which a search may vary them."""

    arms: tuple[Arm, ...]
    search: Search | None = None

    def __post_init__(self) -> None:
        arms = check.build_each(Arm, self.arms, "arm")
        self._set(arms=arms, search=as_search(self.search))
        if not arms:
            raise StudyError("There is no arm. Give at least one.")
        limits.at_most(limits.ARMS, len(arms), "arms", "Use a population for many subjects.")
        names = [arm.name for arm in arms if arm.name is not None]
        if len(set(names)) < len(names):
            raise StudyError(f"Two arms are named '{max(names, key=names.count)}'. Rename one.")

    @property
    def arm_names(self) -> tuple[str, ...]:
        """Each arm's name, or else its number from 1."""
        return tuple(arm.name or str(number) for number, arm in enumerate(self.arms, start=1))

    def arm_index(self, arm: str | int) -> int:
        """The position of an arm given by name, by number from 1 as text, or by index."""
        numbers = [str(number) for number in range(1, len(self.arms) + 1)]
        for names in (self.arm_names, numbers):
            if arm in names:
                return names.index(str(arm))
        if not isinstance(arm, str) and arm in range(len(self.arms)):
            return int(arm)
        raise StudyError(f"There is no arm {arm!r}. {suggestion(str(arm), self.arm_names)}")

    def with_subjects(self, counts: Iterable[float]) -> "Design":
        """With these numbers in its arms, and no search. An arm that gets none is left out."""
        pairs = zip(self.arms, counts, strict=True)
        return Design(tuple(replace(arm, subjects=count) for arm, count in pairs if count))


def as_design(raw: Any) -> Design:
    """A design from a list of arms, or from a table of shared keys with `arms` and `search`."""
    if isinstance(raw, Design):
        return raw
    if not isinstance(raw, Mapping):
        return Design(raw)
    check.refuse_unknown_keys(raw, [*check.keys_of(Arm), "arms", "search"])
    shared = {key: value for key, value in raw.items() if key not in ("arms", "search")}
    arms = [_with_shared(arm, shared) for arm in check.items(raw.get("arms", [{}]), "arms")]
    return Design(tuple(arms), raw.get("search"))


def _with_shared(arm: Any, shared: dict[str, Any]) -> Any:
    """An arm's own keys win, except that covariates are merged name by name."""
    if not isinstance(arm, Mapping):
        return arm
    merged = {**shared, **arm}
    if all(isinstance(part.get("covariates"), Mapping) for part in (shared, arm)):
        merged["covariates"] = {**shared["covariates"], **arm["covariates"]}
    return merged
