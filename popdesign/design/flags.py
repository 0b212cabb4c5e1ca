"""What is weak in each candidate, and where first order misleads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from popdesign.design.race import Runner
from popdesign.fisher.directions import Survey, Thresholds, survey
from popdesign.population.prior import Population

_AT_ONCE = 512


def _worst_ratios(found: Survey) -> np.ndarray:
    """The method's SE over the exact one, in the direction where that is farthest from 1."""
    distances = np.nan_to_num(np.abs(np.log(np.maximum(found.se_ratio, 1e-300))), nan=-1.0)
    return np.take_along_axis(found.se_ratio, distances.argmax(1)[:, None], 1)[:, 0]


def _columns(
    runners: Sequence[Runner],
    matrices: Mapping[str, np.ndarray],
    population: Population,
    limits: Thresholds,
) -> dict[str, np.ndarray]:
    surveys = survey([runner.bracket for runner in runners], matrices, population.units, limits)
    any_method = next(iter(surveys.values()))
    weakest = np.abs(any_method.loadings[:, 0]).argmax(1)
    differing = {method: found.disagrees.max(1) for method, found in surveys.items()}
    flags = [
        [f"weak: {population.names[weakest[row]]}"] * int(any_method.se_exact[row, 0] > limits.weak)
        + ["singular"] * (runner.score.d_criterion == 0)
        + [f"{method} disagrees" for method, column in differing.items() if column[row]]
        for row, runner in enumerate(runners)
    ]
    return {
        "weak": np.any([found.weak.any(1) for found in surveys.values()], axis=0),
        "disagrees": np.any(list(differing.values()), axis=0),
        "flags": np.array(["; ".join(words) for words in flags], object),
        **{f"se_ratio_{method}": _worst_ratios(surveys[method]) for method in matrices},
    }


def flag_columns(
    runners: Sequence[Runner],
    matrices: Mapping[str, np.ndarray],
    population: Population,
    limits: Thresholds,
) -> dict[str, Any]:
    """`matrices` holds each first-order method's stack, in the runners' order."""
    slices = [slice(first, first + _AT_ONCE) for first in range(0, len(runners), _AT_ONCE)]
    parts = [
        _columns(
            runners[rows], {m: stack[rows] for m, stack in matrices.items()}, population, limits
        )
        for rows in slices
    ]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def flags_of(
    runner: Runner, matrices: Mapping[str, np.ndarray], population: Population, limits: Thresholds
) -> dict[str, Any]:
    stacks = {method: matrix[None] for method, matrix in matrices.items()}
    return {key: c.tolist()[0] for key, c in _columns([runner], stacks, population, limits).items()}
