"""One explicit or implicit step of a nonlinear system, with an estimate of its error."""

from typing import NamedTuple

import numba
import numpy as np

from popdesign.model import layout
from popdesign.model.frame import call, call_on, controls, slot_rows, slots, states
from popdesign.model.layout import SHARE, SHIFT, STAGES, Solver
from popdesign.model.tableaux import (
    EXPLICIT_ERROR,
    EXPLICIT_STAGES,
    EXPLICIT_TIMES,
    GAMMA,
    IMPLICIT_COUPLING,
    IMPLICIT_STAGES,
)
from popdesign.runtime.jit import inlined, step
from popdesign.runtime.packs import Pack, Packs, copy, maximum, splat, viewer, where

_IMPLICIT_SLACK = 4.0  # its error estimate is the more cautious by about this much
_positions_at = viewer(numba.uint64)  # unsigned, so that no test for a negative index is made


class Work(NamedTuple):
    """See the vectors in `layout`. Only those from `first` to `last` are being stepped."""

    first: np.uint64
    last: np.uint64
    values: Packs
    start: Packs
    error: Packs
    floors: Packs
    dips: Packs
    stages: Packs
    peaks: Packs
    own: np.ndarray  # where the stepped states' values lie among their derivatives
    value_of: np.ndarray  # for each value or derivative, where that value lies


@inlined
def work_of(solver: Solver) -> Work:
    size, at = solver.states, solver.work_at
    return Work(
        np.uint64(solver.driven * solver.leading),
        np.uint64(solver.clocked),
        states(solver),
        slots(solver, at + layout.START * size, size),
        slots(solver, at + layout.ERROR * size, size),
        slots(solver, at + layout.FLOORS * size, size),
        slot_rows(solver, at + layout.DIPS * size, 2, size),
        slot_rows(solver, at + STAGES * size, 7, solver.stage_size),
        slots(solver, solver.peak_at, size),
        _positions_at(solver.values, solver.value_count)[solver.driven * solver.leading_values :],
        _positions_at(solver.value_of, size),
    )


@inlined
def call_for_stage(solver: Solver, program: int, stage: int) -> None:
    call_on(solver, program, solver.work_at + STAGES * solver.states + stage * solver.stage_size)


@inlined
def find_slopes(solver: Solver, stage: int) -> None:
    call_for_stage(solver, solver.driven_program if solver.driven else solver.slopes_program, stage)


@inlined
def combined(weights: np.ndarray, stages: Packs, count: int, i: int) -> Pack:
    """Written out, so that a known count and weights leave only the terms that matter."""
    total = weights[0] * stages[0, i]
    if count > 1 and weights[1] != 0.0:
        total += weights[1] * stages[1, i]
    if count > 2:
        total += weights[2] * stages[2, i]
    if count > 3:
        total += weights[3] * stages[3, i]
    if count > 4:
        total += weights[4] * stages[4, i]
    if count > 5:
        total += weights[5] * stages[5, i]
    if count > 6:
        total += weights[6] * stages[6, i]
    return total


@inlined
def _go_to_stage(work: Work, weights: np.ndarray, count: int, scale: Pack) -> None:
    for i in range(work.first, work.last):
        work.values[i] = work.start[i] + scale * combined(weights, work.stages, count, i)
    for k in range(len(work.own)):
        value, dip = work.values[work.own[k]], work.dips[count // 6, work.own[k]]
        work.values[work.own[k]] = where(value > dip, maximum(value, 0.0), value)


@inlined
def _explicit_stage(solver: Solver, work: Work, stage: int, size: Pack) -> None:
    _go_to_stage(work, EXPLICIT_STAGES[stage], stage, size)
    find_slopes(solver, stage)


@inlined
def _find_forcing(solver: Solver, work: Work, done: Pack, size: Pack) -> None:
    """It depends on time alone, which the last two stages share."""
    for stage in range(1, 6):
        work.stages[stage, solver.states + SHARE] = done + EXPLICIT_TIMES[stage] * size
        call_for_stage(solver, solver.forcing_program, stage)
    copy(work.stages[5, solver.states :], work.stages[6, solver.states :])


@step
def explicit_step(solver: Solver, done: Pack, size: Pack) -> None:
    """Expects the slope at the start in the first stage."""
    work = work_of(solver)
    if solver.driven:
        _find_forcing(solver, work, done, size)
    _explicit_stage(solver, work, 1, size)
    _explicit_stage(solver, work, 2, size)
    _explicit_stage(solver, work, 3, size)
    _explicit_stage(solver, work, 4, size)
    _explicit_stage(solver, work, 5, size)
    _explicit_stage(solver, work, 6, size)
    for i in range(work.first, work.last):
        work.error[i] = size * combined(EXPLICIT_ERROR, work.stages, 7, i)


@inlined
def _implicit_stage(solver: Solver, work: Work, stage: int, inverse: Pack) -> None:
    call_for_stage(solver, solver.slopes_program, stage)
    for i in range(work.first, work.last if stage else work.first):
        work.stages[stage, i] += inverse * combined(IMPLICIT_COUPLING[stage], work.stages, stage, i)
    call_for_stage(solver, solver.solve_program, stage)
    _go_to_stage(work, IMPLICIT_STAGES[stage + 1], stage + 1, splat(1.0))


@step
def implicit_step(solver: Solver, size: Pack) -> None:
    work, inverse = work_of(solver), 1.0 / size
    controls(solver)[SHIFT] = inverse / GAMMA
    copy(work.start, work.values)
    call(solver, solver.factor_program)
    _implicit_stage(solver, work, 0, inverse)
    _implicit_stage(solver, work, 1, inverse)
    _implicit_stage(solver, work, 2, inverse)
    _implicit_stage(solver, work, 3, inverse)
    _implicit_stage(solver, work, 4, inverse)
    _implicit_stage(solver, work, 5, inverse)
    for i in range(work.first, work.last):
        work.error[i] = work.stages[5, i] * (1.0 / _IMPLICIT_SLACK)
