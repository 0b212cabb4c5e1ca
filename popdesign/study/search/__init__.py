"""The space in which a search may vary a design, as it is typed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.covariates import Drawn
from popdesign.study.search.ranges import Range, closed_ranges, dose_sizes, subject_counts
from popdesign.study.search.requirements import requirement_texts
from popdesign.study.search.sampling import Sampling
from popdesign.study.values import Value

MOST_DRAWS = 10_000


@dataclass(frozen=True)
class DoseSearch(Value):
    """What may vary in an arm's `dose`, counted from 1 in its list of doses."""

    dose: int = 1
    amount: tuple[Range, ...] | None = None
    every: tuple[Range, ...] | None = None
    duration: tuple[Range, ...] | None = None

    def __post_init__(self) -> None:
        self._set(dose=check.counting_number(self.dose, "dose"))
        self._check(amount=dose_sizes, every=dose_sizes, duration=dose_sizes)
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
            covariates=lambda raw, key: check.table(raw, key, closed_ranges),
            minimize=lambda raw, key: check.choice(raw, key, ("samples", "subjects", "cost")),
        )
        self._check(subjects=subject_counts, total_subjects=check.counting_number)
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
