"""Covariates that are not one number: those that change in steps, and those that are drawn."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.times import just_after
from popdesign.study.values import Value

_NEEDS = {
    "normal": ("mean", "sd"),
    "lognormal": ("median", "sd"),
    "uniform": ("min", "max"),
    "categorical": ("values", "probabilities"),
}
_MAY_HAVE = {"normal": ("min", "max"), "lognormal": ("min", "max")}


@dataclass(frozen=True)
class Steps(Value):
    """Each value holds from its time until the next. The first also holds before its time."""

    times: tuple[float, ...]
    values: tuple[float, ...]

    def __post_init__(self) -> None:
        times = tuple(check.non_negative(t, "times") for t in check.items(self.times, "times"))
        self._set(times=times, values=check.numbers(self.values, "values"))
        limits.at_most(limits.SEGMENTS, len(times), "steps", "Use fewer.")
        if not times or len(times) != len(self.values):
            raise StudyError(
                f"There are {len(times)} times and {len(self.values)} values. "
                "Give one value for each time, and at least one."
            )
        if any(later <= just_after(earlier) for earlier, later in pairwise(times)):
            raise StudyError(f"times = {check.shown(list(times))} do not increase. Sort them.")

    def at(self, time: float) -> float:
        return self.values[max(bisect_right(self.times, just_after(time)) - 1, 0)]


@dataclass(frozen=True)
class Drawn(Value):
    """A covariate that differs between subjects. A lognormal's `sd` is that of its logarithm."""

    distribution: str
    mean: float | None = None
    median: float | None = None
    sd: float | None = None
    min: float | None = None
    max: float | None = None
    values: tuple[float, ...] | None = None
    probabilities: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        self._check_keys()
        self._check(mean=check.number, median=check.positive, sd=check.positive)
        self._check(min=check.number, max=check.number)
        self._check(values=check.numbers, probabilities=check.numbers)
        if self.distribution == "categorical":
            self._check_probabilities()
        else:
            self._check_range()

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )

    def quantiles(self, uniforms: np.ndarray) -> np.ndarray:
        """The inverse distribution function of a continuous covariate."""
        low, high = self.bounds
        if self.distribution == "uniform":
            return low + (high - low) * uniforms
        first, last = self._kept_probabilities()
        levels = np.clip(first + (last - first) * uniforms, 1e-16, 1 - 1e-16)
        normal = np.fromiter(map(self._normal().inv_cdf, levels.tolist()), float, len(levels))
        return np.clip(np.exp(normal) if self.median else normal, low, high)

    def _normal(self) -> NormalDist:
        return NormalDist(math.log(self.median) if self.median else self.mean or 0, self.sd or 0)

    def _kept_probabilities(self) -> tuple[float, float]:
        low, high = self.bounds
        if self.median:
            low, high = (math.log(end) if end > 0 else -math.inf for end in (low, high))
        return self._normal().cdf(low), self._normal().cdf(high)

    def _check_keys(self) -> None:
        needed = _NEEDS[check.choice(self.distribution, "distribution", _NEEDS)]
        allowed = ("distribution", *needed, *_MAY_HAVE.get(self.distribution, ()))
        given = list(check.stated(self))
        if not set(needed) <= set(given) <= set(allowed):
            raise StudyError(
                f"A {self.distribution} covariate takes {' and '.join(needed)}, "
                f"but has {', '.join(given[1:]) or 'no other key'}."
            )

    def _check_probabilities(self) -> None:
        chances = self.probabilities or ()
        if len(chances) != len(self.values or ()) or not chances:
            raise StudyError("Give one of probabilities for each of values, and at least one.")
        if min(chances) < 0 or abs(sum(chances) - 1) > 0.011:
            raise StudyError(
                f"probabilities = {check.shown(list(chances))} must be 0 or more, and add up to 1."
            )

    def _check_range(self) -> None:
        low, high = self.bounds
        if low >= high:
            raise StudyError(f"min = {low:g} is not below max = {high:g}. Swap them.")
        if self.distribution != "uniform":
            first, last = self._kept_probabilities()
            if last - first < 1e-6:
                raise StudyError(
                    f"Almost no subject falls between min = {low:g} and max = {high:g}. "
                    "Check their units."
                )


Covariate = float | Steps | Drawn


def as_covariate(raw: Any) -> Covariate:
    if isinstance(raw, Steps | Drawn):
        return raw
    if isinstance(raw, Mapping):
        return check.build(Steps, raw) if "times" in raw else check.build(Drawn, raw)
    return check.number(raw, "value")
