"""The paediatric precision rule: each group's 95% interval within 60 to 140% of its estimate.

The interval is exp(± t SE) on the log scale. Its SE is itself estimated, and is taken to vary as a
scaled chi, with degrees of freedom by Satterthwaite's method. One richly sampled group of n
subjects has n - 1 of them, which gives the classical calculation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from popdesign.design.questions.answer import Answer
from popdesign.design.questions.sizing import least_multiple, subjects_in_words, whole_subjects
from popdesign.fisher.derived import Target, covariances, standard_errors, targets_of
from popdesign.fisher.evaluation import information
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.fisher.first_order import arm_terms
from popdesign.fisher.precision import Precision
from popdesign.fisher.result import Information
from popdesign.population.trial import Trial, population_of
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.search.names import named_arms
from popdesign.study.study import Study
from popdesign.study.values import ordered_pair, some_names

_STEP = 1e-3  # relative: wide enough to swamp the error of an ODE solver


def _log_variances(study: Study, design: Design, targets: list[Target]) -> np.ndarray:
    """Of the targets' logarithms, by the linearised model."""
    courses = Trial(study, design.arms).courses
    matrix = np.sum(
        [c.arm.subjects * arm_terms(c, "fo-block").mean(0).sum(0) for c in courses], axis=0
    )
    moved = targets_of(study, design, [target.name for target in targets])
    by_name = {target.name: target for target in moved}
    moved = [by_name.get(target.name, target) for target in targets]
    return 2 * np.log(
        standard_errors(Precision.of(matrix[None]), moved)[0] / [t.unit for t in moved]
    )


def _freedom(found: Information, targets: list[Target]) -> np.ndarray:
    """Twice the reciprocal of the variance of each estimated variance's logarithm."""
    study, population = found.study, population_of(found.study)
    base, slopes = _log_variances(study, found.design, targets), []
    for name, value, unit in zip(
        population.names, population.values, population.units, strict=True
    ):
        step = -_STEP * (value or unit)
        moved = _log_variances(study.with_values({name: value + step}), found.design, targets)
        with np.errstate(invalid="ignore"):
            slopes.append((moved - base) / step)
    gradients = np.transpose(slopes)
    spread, estimable = covariances(found.precision, np.nan_to_num(gradients, posinf=0, neginf=0))
    subjects = np.array([sum(found.design.arms[i].subjects for i in t.arms) for t in targets])
    freedom = np.minimum(2 / np.maximum(spread[0].diagonal(), 1e-300), 1e9)
    known = np.isfinite(gradients).all(1) & estimable[0]
    return np.where(known, freedom, subjects)


def _chances(se: np.ndarray, freedom: np.ndarray, reach: float, confidence: float) -> np.ndarray:
    """That t times the estimated SE is within `reach`."""
    from scipy.special import chdtr, stdtrit

    left = np.maximum(freedom - 1, 0.1)  # the mean takes one
    critical = stdtrit(left, 0.5 + confidence / 2)
    return np.where(freedom > 1.5, chdtr(left, left * (reach / (critical * se)) ** 2), 0.0)


@dataclass(eq=False, repr=False)
class PaediatricPrecision(Answer):
    figures = ("passes", "subjects", "by_arm")
    passes: bool
    by_arm: tuple[int, ...] | None  # needed; None if no number is enough

    @property
    def subjects(self) -> int | None:
        return sum(self.by_arm) if self.by_arm else None


def _targets(study: Study, design: Design, quantities: Any, arms: Any) -> list[Target]:
    wanted = set(named_arms(design, check.optional(some_names, arms, "arms")))
    names = some_names(quantities, "quantities")
    named = check.within("quantities", targets_of, study, design, names)
    targets = [target for target in named if wanted & set(target.arms)]
    if not targets or min(target.value for target in targets) <= 0:
        raise StudyError("quantities: the rule is for positive ones, such as clearance and volume.")
    return targets


def _reach(limits: Any) -> float:
    low, high = ordered_pair(limits, "limits")
    if not 0 < low < 1 < high:
        raise StudyError(f"limits = [{low:g}, {high:g}]. Give ratios around 1, as in [0.6, 1.4].")
    return min(-math.log(low), math.log(high))


def paediatric_precision(
    study: Study,
    design: str | Design | None = None,
    quantities: Sequence[str] = ("CL", "V"),
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    arms: Sequence[str] | None = None,
    limits: tuple[float, float] = (0.6, 1.4),
    confidence: float = 0.95,
    power: float = 0.8,
    effort: float = 1.0,
) -> PaediatricPrecision:
    """Each arm is an age group. `quantities` are taken at its median covariates."""
    chosen, reach = study.design(design), _reach(limits)
    confidence, wanted = check.chance(confidence, "confidence"), check.chance(power, "power")
    targets = _targets(study, chosen, quantities, arms)
    found = information(study, chosen, method, tolerance, seed, effort=effort)
    se = standard_errors(found.precision, targets)[0] / [target.value for target in targets]
    freedom = _freedom(found, targets)

    def chances(multiple: float) -> np.ndarray:
        return _chances(se / math.sqrt(multiple), freedom * multiple, reach, confidence)

    figures = np.column_stack([100 * se, freedom - 1, chances(1)]).tolist()
    rows = [
        {"quantity": t.name, "value": t.value, "rse": rse, "degrees_of_freedom": left, "power": met}
        for t, (rse, left, met) in zip(targets, figures, strict=True)
    ]

    passes = bool(chances(1).min() >= wanted)
    subjects = whole_subjects(chosen, least_multiple(chosen, lambda m: chances(m).min() >= wanted))
    notes = [
        f"By {method}, the design {'meets' if passes else 'misses'} the rule: each "
        f"{confidence:.0%} interval within {limits[0]:.0%} to {limits[1]:.0%}, "
        f"with a power of {wanted:.0%}.",
        f"It takes {subjects_in_words(subjects)}."
        if subjects
        else "No number of subjects meets it.",
    ]
    return PaediatricPrecision(method, rows, [*notes, *found.notes], passes, subjects)
