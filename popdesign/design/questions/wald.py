"""The power of Wald tests of an effect, and the subjects that they need."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

from popdesign.design.earlier import prior_matrix
from popdesign.design.objective import with_prior
from popdesign.design.questions.answer import Answer
from popdesign.design.questions.sizing import least_multiple, subjects_in_words, whole_subjects
from popdesign.fisher.derived import standard_errors, targets_of
from popdesign.fisher.evaluation import information
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.study import Study
from popdesign.study.values import ordered_pair

Test = Callable[[float, float], float]  # the power, from the true value and the SE
_NORMAL = NormalDist()


def _difference(null: float, alpha: float, sides: int, value: float, se: float) -> float:
    """A one-sided test looks in the direction of the true value."""
    shift, critical = abs(value - null) / se, _NORMAL.inv_cdf(1 - alpha / sides)
    return _NORMAL.cdf(shift - critical) + (sides - 1) * _NORMAL.cdf(-shift - critical)


def _equivalence(limits: tuple[float, float], alpha: float, value: float, se: float) -> float:
    """Two one-sided tests, each at `alpha`, must both reject."""
    (low, high), critical = limits, _NORMAL.inv_cdf(1 - alpha)
    return max(
        _NORMAL.cdf((high - value) / se - critical) - _NORMAL.cdf((low - value) / se + critical),
        0.0,
    )


def _test(null: float, equivalence: Any, alpha: float, sides: int) -> tuple[Test, str]:
    if equivalence is not None:
        low, high = ordered_pair(equivalence, "equivalence")
        words = f"equivalence within {low:g} to {high:g}, by two one-sided tests at {alpha:g}"
        return partial(_equivalence, (low, high), alpha), words
    if sides not in (1, 2):
        raise StudyError(f"sides = {check.shown(sides)}. Give 1 or 2.")
    words = (
        f"a difference from {check.number(null, 'null'):g}, by a {sides}-sided test at {alpha:g}"
    )
    return partial(_difference, null, alpha, sides), words


@dataclass(eq=False, repr=False)
class Power(Answer):
    """With a row for each group of arms in which the effect differs, the figures are the worst."""

    figures = ("power", "subjects", "by_arm")
    by_arm: tuple[int, ...] | None  # needed; None if no number is enough

    @property
    def power(self) -> float:
        return min(row["power"] for row in self.rows)

    @property
    def subjects(self) -> int | None:
        return sum(self.by_arm) if self.by_arm else None


def power(
    study: Study,
    design: str | Design | None = None,
    effect: str = "",
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    null: float = 0.0,
    equivalence: tuple[float, float] | None = None,
    alpha: float = 0.05,
    sides: int = 2,
    power: float = 0.8,
    prior: Any = None,
    effort: float = 1.0,
) -> Power:
    """The design's power if `effect` has the study's value, and the subjects that give `power`."""
    test, words = _test(null, equivalence, check.chance(alpha, "alpha"), sides)
    wanted, chosen = check.chance(power, "power"), study.design(design)
    targets = check.within("effect", targets_of, study, chosen, [check.text(effect, "effect")])
    found = information(study, chosen, method, tolerance, seed, effort=effort)
    earlier = prior_matrix(study, prior, method, seed)

    def rows(multiple: float) -> list[dict[str, Any]]:
        errors = standard_errors(with_prior(multiple * found.array[None], earlier), targets)[0]
        return [
            {
                "effect": t.name,
                "value": t.value,
                "se": se,
                "power": test(t.value, se) if math.isfinite(se) else 0.0,
            }
            for t, se in zip(targets, errors.tolist(), strict=True)
        ]

    multiple = least_multiple(chosen, lambda m: all(row["power"] >= wanted for row in rows(m)))
    subjects = whole_subjects(chosen, multiple)
    needs = (
        f"takes {subjects_in_words(subjects)}"
        if subjects
        else "is out of reach at this value of the effect, with this design"
    )
    notes = [f"Power by {method} to show {words}.", f"A power of {wanted:.0%} {needs}."]
    return Power(method, rows(1.0), [*notes, *found.notes], subjects)
