"""Functions of the parameters whose precision is wanted, by the delta method."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from popdesign.fisher.precision import Precision
from popdesign.language.evaluate import evaluate
from popdesign.language.names import TIME
from popdesign.language.parser import parse_expression
from popdesign.population.trial import population_of
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study.designs import Arm, Design
from popdesign.study.quantities import spellings
from popdesign.study.study import Study
from popdesign.study.timeline import timeline

if TYPE_CHECKING:
    import pandas as pd

_STEP = 1e-5  # relative, of central differences
_OUT_OF_SPAN = 1e-4  # the share of a gradient that may lie where there is no information


class Target(NamedTuple):
    """An estimated quantity, or a function of them. `arms` are those in which it has this value."""

    name: str
    value: float
    gradient: np.ndarray  # by the estimated quantities
    arms: tuple[int, ...]
    unit: float  # the change that counts as 100%: the value, unless that is 0


def _expression(study: Study, name: str) -> str:
    if name in study.derived:
        return study.derived[name]
    if name not in study.equations.variables:
        known = [*population_of(study).names, *study.derived, *study.equations.variables]
        raise StudyError(f"'{name}' is not a quantity of the study. {suggestion(name, known)}")
    if any(used == TIME or used in study.equations.rates for used in study.inputs_of(name)):
        raise StudyError(
            f"'{name}' changes with time. Add a [derived] quantity in parameters and covariates."
        )
    return name


def _in_arm(study: Study, arm: Arm, expression: str) -> np.ndarray:
    """Its value, then its gradient, at the arm's first and median covariates."""
    population = population_of(study)
    steps = _STEP * np.where(population.values != 0, np.abs(population.values), population.units)
    moved = population.values + np.vstack([0 * steps, np.diag(steps), -np.diag(steps)])
    values = {name: parameter.value for name, parameter in study.parameters.items()}
    values |= dict(zip(population.names, moved.T, strict=True))
    values |= timeline(study, arm).segments[0].covariates
    found = evaluate(parse_expression(expression), values, study.equations.variables)
    found = np.broadcast_to(found, len(moved))
    above, below = np.split(found[1:], 2)
    with np.errstate(invalid="ignore"):
        return np.append(found[0], (above - below) / (2 * steps))


def _by_arm(study: Study, design: Design, name: str) -> list[Target]:
    expression, units = _expression(study, name), population_of(study).units
    alike: dict[tuple[float, ...], list[int]] = {}
    for index, arm in enumerate(design.arms):
        found = _in_arm(study, arm, expression)
        if np.isfinite(found).all() and found[1:].any():
            alike.setdefault(tuple(found.tolist()), []).append(index)
    targets = []
    for (value, *slopes), arms in alike.items():
        label = ",".join(design.arm_names[index] for index in arms)
        label = name if len(arms) == len(design.arms) else f"{name}[{label}]"
        unit = abs(value) or float(np.linalg.norm(slopes * units))
        targets.append(Target(label, value, np.array(slopes), tuple(arms), unit))
    return targets


def _estimated(study: Study, design: Design, name: str) -> list[Target]:
    population, arms = population_of(study), tuple(range(len(design.arms)))
    if name not in population.names:
        raise StudyError(f"'{name}' is fixed, so it has no standard error. Take it out of fixed.")
    index = population.names.index(name)
    value = float(population.values[index])
    axis = np.eye(len(population.names))[index]
    return [Target(name, value, axis, arms, abs(value) or float(population.units[index]))]


def _named(study: Study, design: Design, name: str) -> list[Target]:
    """`AUC` stands for every arm in which it depends on an estimate, `AUC[high]` for one."""
    stem, bracket, arm = name.strip().removesuffix("]").partition("[")
    stem = "".join(stem.split())
    for quantity in study.quantities:
        if stem in spellings(quantity):
            return _estimated(study, design, quantity.name)
    targets = _by_arm(study, design, stem)
    if bracket:
        wanted = {design.arm_index(one.strip()) for one in arm.split(",")}
        targets = [target for target in targets if wanted & set(target.arms)]
    if not targets:
        raise StudyError(
            f"'{name}' has no finite value, or depends on no estimated quantity. "
            "Check its expression, the arm's covariates, and fixed."
        )
    return targets


def targets_of(study: Study, design: Design, names: Iterable[str]) -> list[Target]:
    """Of estimated quantities, derived ones, and model variables that do not change with time."""
    found = (target for name in names for target in _named(study, design, name))
    return list({target.name: target for target in found}.values())


def derived_targets(study: Study, design: Design) -> list[Target]:
    """The study's derived quantities, where they depend on an estimate."""
    return [target for name in study.derived for target in _by_arm(study, design, name)]


def covariances(precision: Precision, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of linear combinations: (matrices, k, k), and (matrices, k) for whether each is estimable."""
    solved = precision.covariance @ gradients.T
    estimable = np.ones((precision.count, len(gradients)), bool)
    singular = np.flatnonzero(np.isinf(precision.log_determinant))
    if singular.size:
        matrices = precision.matrices[singular]
        diagonal = matrices.diagonal(0, 1, 2)[..., None]
        scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
        left = np.abs((matrices @ solved[singular] - gradients.T) * scale).max(1)
        spanned = left <= _OUT_OF_SPAN * np.abs(gradients.T * scale).max(1)
        estimable[singular] = spanned & ~((diagonal <= 0) & (gradients.T != 0)).any(1)
    return gradients @ solved, estimable


def standard_errors(precision: Precision, targets: list[Target]) -> np.ndarray:
    """(matrices, targets), infinite for what cannot be estimated."""
    gradients = np.array([target.gradient for target in targets]).reshape(-1, precision.size)
    found, estimable = covariances(precision, gradients)
    return np.where(estimable, np.sqrt(np.abs(found.diagonal(0, 1, 2))), np.inf)


def precision_rows(
    precision: Precision, targets: list[Target]
) -> list[tuple[str, float, float, float]]:
    """Name, value, SE and RSE, by the first matrix."""
    errors = standard_errors(precision, targets)[0].tolist()
    return [
        (target.name, target.value, se, 100 * se / abs(target.value) if target.value else np.nan)
        for target, se in zip(targets, errors, strict=True)
    ]


def precision_frame(rows: list[tuple[str, float, float, float]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=["quantity", "value", "se", "rse"]).set_index("quantity")
