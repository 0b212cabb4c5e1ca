"""Checks that a search speaks of arms, observations, doses and covariates that exist."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study import values as check
from popdesign.study.designs import Arm, Design
from popdesign.study.search import DoseSearch, Search
from popdesign.study.search.ranges import Range

if TYPE_CHECKING:
    from popdesign.study.study import Study


def named_arms(design: Design, names: tuple[str, ...] | None) -> tuple[int, ...]:
    """Their positions; all of them if none is named."""
    return tuple(sorted(set(map(design.arm_index, names)) if names else range(len(design.arms))))


def arm_groups(design: Design, ranges: tuple[Range, ...]) -> list[tuple[tuple[int, ...], Range]]:
    """The arms that take one value together, each with their range."""
    groups: list[tuple[tuple[int, ...], Range]] = []
    for one in ranges:
        arms = named_arms(design, one.arms)
        for twice in set(arms).intersection(arm for group, _ in groups for arm in group):
            raise StudyError(f"Arm {design.arm_names[twice]} has two ranges. Keep one.")
        groups += [(arms, one)] if one.shared else [((arm,), one) for arm in arms]
    return groups


def _arms_of(design: Design, ranges: tuple[Range, ...]) -> list[tuple[str, Arm]]:
    indices = [index for arms, _ in arm_groups(design, ranges) for index in arms]
    return [(design.arm_names[index], design.arms[index]) for index in indices]


def _check_dose(design: Design, varied: DoseSearch, key: str) -> None:
    for name, arm in _arms_of(design, getattr(varied, key) or ()):
        if varied.dose > len(arm.doses):
            raise StudyError(
                f"Arm {name} lists {len(arm.doses)} dose(s), so it has no dose {varied.dose}. "
                "Name the arms in which it varies, as in { min = 1, max = 2, arms = [...] }."
            )
        dose = arm.doses[varied.dose - 1]
        if isinstance(getattr(dose, key), str):
            raise StudyError(
                f"In arm {name} it is the expression '{getattr(dose, key)}'. "
                "Put a covariate in the expression, and vary that."
            )
        if key == "every" and dose.every is None:
            raise StudyError(f"The dose of arm {name} is not repeated. Give it every and count.")


def _check_covariate(study: "Study", design: Design, name: str, ranges: tuple[Range, ...]) -> None:
    for label, arm in _arms_of(design, ranges):
        used = study.covariates_of(arm)
        if name not in used:
            raise StudyError(f"Arm {label} uses no such covariate. {suggestion(name, used)}")
        by_occasion = any(name in occasion.covariates for occasion in arm.occasions)
        if by_occasion or not isinstance(arm.covariates.get(name), float):
            raise StudyError(
                f"In arm {label} it is not one number. Give it a number there, or name other arms."
            )


def check_search(study: "Study", design: Design, search: Search) -> None:
    costs = search.cost_per_sample
    observed = list(costs) if isinstance(costs, Mapping) else []
    for sampling in (search, *(search.schedules or ())):
        named_arms(design, sampling.arms)
        observed += sampling.observations or ()
    for name in observed:
        if name not in study.observations:
            raise StudyError(f"'{name}' is not observed. {suggestion(name, study.observations)}")
    for varied in search.doses or ():
        for key in ("amount", "every", "duration"):
            check.within(f"doses: {key}", _check_dose, design, varied, key)
    for name, ranges in (search.covariates or {}).items():
        check.within(f"covariates.{name}", _check_covariate, study, design, name, ranges)
    check.within("subjects", arm_groups, design, search.subjects or ())
    for name in search.uncertain or ():
        check.within("uncertain", study.quantity, name)
