"""Second derivatives as differences of exact first ones.

They serve where exact ones would take too long to compile, and where a rate has a corner: its
derivative then jumps at a moving time, which differentiating the equations again does not see.
"""

import math

import numba

from popdesign.model.frame import inputs, rows, segments, slots
from popdesign.model.layout import PRESENT, TIME, Solver
from popdesign.runtime.jit import call_routine, inlined, routine, step
from popdesign.runtime.packs import (
    LANES,
    Pack,
    any_lane,
    copy,
    lane,
    lane_numbers,
    splat,
    viewer,
    where,
)

_STEP = 2e-3  # SDs of a random effect
_matrix_at = viewer(numba.float64, 2)


@inlined
def _varies(pack: Pack) -> Pack:
    return pack != lane(pack, 0)


@step
def _holds_one_subject(solver: Solver) -> bool:
    table, covariates, differs = rows(solver), segments(solver), splat(0.0)
    for i in range(solver.inputs):
        differs |= _varies(inputs(solver)[i])
    for j in range(len(table)):
        differs |= _varies(table[j, TIME]) | _varies(table[j, PRESENT])
    for j in range(len(covariates)):
        for k in range(solver.covariates):
            differs |= _varies(covariates[j, k])
    return not any_lane(differs)


@inlined
def _move(solver: Solver, trial: int) -> float:
    """Trials 2q and 2q + 1 move input q up and down."""
    covariance = _matrix_at(solver.covariance, (solver.differenced, solver.differenced))
    return (1 - 2 * (trial % 2)) * _STEP * math.sqrt(covariance[trial // 2, trial // 2])


@step
def _add_half(solver: Solver, trial: int, source: int) -> None:
    """From one lane's gradients, or from each lane's own if `source` is negative."""
    table, size, gradient = rows(solver), solver.scores, solver.gradient_slot
    first, weight = gradient + (2 + trial // 2) * size, 0.5 / _move(solver, trial)
    for j in range(len(table)):
        for k in range(size):
            slope = table[j, gradient + k] if source < 0 else lane(table[j, gradient + k], source)
            table[j, first + k] = (table[j, first + k] if trial % 2 else 0.0) + weight * slope


@routine
def run_with_differences(solver: Solver) -> None:
    """A row holds two gradients from `gradient_slot` on. The first one's derivatives follow.

    A subject who has all the lanes makes a trial in each.
    """
    values, trials = inputs(solver), 2 * solver.differenced
    centres = slots(solver, solver.centre_at, solver.differenced)
    copy(values, centres)
    width = LANES if _holds_one_subject(solver) else 1
    for first in range(0, trials, width):
        for trial in range(first, min(first + width, trials)):
            own = (lane_numbers() == trial - first) | (width == 1)
            values[trial // 2] += where(own, _move(solver, trial), 0.0)
        call_routine(solver.run_once, solver)
        for trial in range(first, min(first + width, trials)):
            _add_half(solver, trial, trial - first if width > 1 else -1)
        copy(centres, values[: len(centres)])
    call_routine(solver.run_once, solver)
