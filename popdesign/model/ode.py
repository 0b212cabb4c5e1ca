"""Nonlinear systems: explicit steps, until a lane proves stiff and takes implicit ones.

Time runs from 0 to 1 over the elapsed interval. Each lane has its own step. Errors are relative
to each state's own size, so units do not matter.
"""

from typing import NamedTuple

import numpy as np

from popdesign.model.advance import clock, elapsed
from popdesign.model.frame import call, call_on, controls, fail, slot_rows, slots, states
from popdesign.model.layout import (
    ACTIVE,
    SHIFT,
    STEP,
    STEP_TOO_SMALL,
    STIFF,
    TOO_MANY_STEPS,
    Solver,
)
from popdesign.model.tableaux import (
    EXPLICIT_APART,
    EXPLICIT_ERROR,
    EXPLICIT_STAGES,
    GAMMA,
    IMPLICIT_COUPLING,
    IMPLICIT_STAGES,
)
from popdesign.runtime.jit import inlined, routine, step
from popdesign.runtime.packs import (
    Pack,
    Packs,
    any_lane,
    copy,
    exp,
    integers_at,
    is_finite,
    log,
    maximum,
    minimum,
    splat,
    where,
)

_MOST_STEPS = 100_000
_SMALLEST_STEP = 1e-15  # of the way already come
_UNCHECKED_STEP = 1e-7  # a state that leaves zero has no size yet to measure its error by
_STALLING_STEP = 1e-10
_FLOOR = 1e-5  # of a state's peak, below which its error is absolute
_DEEPEST_FALL = 1e-150
_NOISE = 1e-3  # of a state's floor, within which a negative value is the stepper's doing
_STIFF_SIGNS = 6.0
_HALVING_ERROR = 20.0  # in tolerances
_IMPLICIT_SLACK = 4.0  # its error estimate is the more cautious by about this much


class _Work(NamedTuple):
    start: Packs
    error: Packs
    stages: Packs
    values: Packs
    peaks: Packs
    floors: Packs
    own: np.ndarray  # where the states' values lie among their derivatives


@inlined
def _work(solver: Solver) -> _Work:
    size, at = solver.states, solver.work_at
    return _Work(
        slots(solver, at, size),
        slots(solver, at + size, size),
        slot_rows(solver, at + 3 * size, 7, size),
        states(solver),
        slots(solver, solver.peak_at, size),
        slots(solver, at + 2 * size, size),
        integers_at(solver.values, solver.value_count),
    )


@inlined
def _call_for_stage(solver: Solver, program: int, stage: int) -> None:
    call_on(solver, program, solver.work_at + (3 + stage) * solver.states)


@inlined
def _combined(weights: np.ndarray, stages: Packs, count: int, i: int) -> Pack:
    total = weights[0] * stages[0, i]
    for stage in range(1, count):
        if weights[stage] != 0.0:
            total += weights[stage] * stages[stage, i]
    return total


@step
def _lift_risers(solver: Solver, lanes: Pack) -> None:
    """However short the step, a stage can undershoot a state that leaves zero slowly."""
    work = _work(solver)
    for i in work.own:
        sunk = lanes & (work.start[i] == 0.0) & (work.values[i] < 0.0)
        work.values[i] = where(sunk, 0.0, work.values[i])


@inlined
def _go_to_stage(work: _Work, weights: np.ndarray, count: int, scale: Pack) -> None:
    for i in range(len(work.values)):
        work.values[i] = work.start[i] + scale * _combined(weights, work.stages, count, i)
    for k in range(len(work.own)):
        own = np.uint64(work.own[k])  # unsigned, so that no test for a negative index is made
        value = work.values[own]
        work.values[own] = where(value > -_NOISE * work.floors[own], maximum(value, 0.0), value)


@inlined
def _explicit_stage(solver: Solver, stage: int, size: Pack, tiny: Pack) -> None:
    _go_to_stage(_work(solver), EXPLICIT_STAGES[stage], stage, size)
    if stage < 6 and any_lane(tiny):
        _lift_risers(solver, tiny)
    _call_for_stage(solver, solver.slopes_program, stage)


@step
def _explicit_step(solver: Solver, size: Pack) -> None:
    """Expects the slope at the start in the first stage. Written out, so that sums unroll."""
    work, tiny = _work(solver), size <= _UNCHECKED_STEP
    _explicit_stage(solver, 1, size, tiny)
    _explicit_stage(solver, 2, size, tiny)
    _explicit_stage(solver, 3, size, tiny)
    _explicit_stage(solver, 4, size, tiny)
    _explicit_stage(solver, 5, size, tiny)
    _explicit_stage(solver, 6, size, tiny)
    for i in range(len(work.values)):
        work.error[i] = size * _combined(EXPLICIT_ERROR, work.stages, 7, i)


@inlined
def _implicit_stage(solver: Solver, stage: int, inverse: Pack, tiny: Pack) -> None:
    work = _work(solver)
    _call_for_stage(solver, solver.slopes_program, stage)
    for i in range(len(work.values) if stage else 0):
        work.stages[stage, i] += inverse * _combined(
            IMPLICIT_COUPLING[stage], work.stages, stage, i
        )
    _call_for_stage(solver, solver.solve_program, stage)
    _go_to_stage(work, IMPLICIT_STAGES[stage + 1], stage + 1, splat(1.0))
    if stage < 5 and any_lane(tiny):
        _lift_risers(solver, tiny)


@step
def _implicit_step(solver: Solver, size: Pack) -> None:
    work, inverse, tiny = _work(solver), 1.0 / size, size <= _UNCHECKED_STEP
    controls(solver)[SHIFT] = inverse / GAMMA
    copy(work.start, work.values)
    call(solver, solver.factor_program)
    _implicit_stage(solver, 0, inverse, tiny)
    _implicit_stage(solver, 1, inverse, tiny)
    _implicit_stage(solver, 2, inverse, tiny)
    _implicit_stage(solver, 3, inverse, tiny)
    _implicit_stage(solver, 4, inverse, tiny)
    _implicit_stage(solver, 5, inverse, tiny)
    for i in range(len(work.values)):
        work.error[i] = work.stages[5, i] * (1.0 / _IMPLICIT_SLACK)


@inlined
def _size(work: _Work, i: int) -> Pack:
    return maximum(abs(work.start[i]), abs(work.values[i]))


@step
def _excuse_risers(solver: Solver, lanes: Pack, implicit: bool) -> None:
    """States that leave zero go unchecked, unless their slope falls, as after a singularity."""
    work, value_of = _work(solver), integers_at(solver.value_of, 0)
    for i in range(len(work.values)):
        own = value_of[i]
        regular = (2.0 * abs(work.stages[6, own]) >= abs(work.stages[0, own])) | implicit
        work.error[i] *= ~(lanes & regular & (work.start[own] == 0.0))


@inlined
def _error(solver: Solver) -> Pack:
    """In tolerances, and NaN if anything is. A derivative is measured by its state too."""
    work, value_of = _work(solver), integers_at(solver.value_of, 0)
    worst, check, state = splat(0.0), splat(0.0), splat(0.0)
    for i in range(len(work.values)):
        size = _size(work, i)
        if value_of[i] == i:
            state = maximum(size, work.floors[i]) + 1e-300
        error = abs(work.error[i]) / (size + state)
        worst, check = maximum(worst, error), check + error
    return worst / solver.tolerance + 0.0 * check


@inlined
def _at_stability_limit(solver: Solver) -> Pack:
    """The last two stages share a time, so their slopes measure the fastest rate."""
    work, slopes, values = _work(solver), splat(0.0), splat(0.0)
    for k in range(len(work.own)):
        i = np.uint64(work.own[k])
        scale = 1.0 / (maximum(_size(work, i), work.floors[i]) + 1e-200)
        apart = _combined(EXPLICIT_APART, work.stages, 6, i)
        slopes = maximum(slopes, abs(work.stages[6, i] - work.stages[5, i]) * scale)
        values = maximum(values, abs(apart) * scale)
    return slopes > 2.0 * values


@inlined
def _accept(solver: Solver, lanes: Pack) -> None:
    work = _work(solver)
    for i in range(len(work.values)):
        work.start[i] = where(lanes, work.values[i], work.start[i])
        work.stages[0, i] = where(lanes, work.stages[6, i], work.stages[0, i])


@inlined
def _set_floors(solver: Solver, size: Pack) -> None:
    """They sink as the watched states fall, except while a state runs into zero."""
    work, watched = _work(solver), integers_at(solver.watched, solver.watched_count)
    fall = splat(1.0)
    for i in watched:
        fall = minimum(fall, (abs(work.start[i]) + 1e-300) / (work.peaks[i] + 1e-300))
    share = _FLOOR * where(size < _STALLING_STEP, 1.0, maximum(fall, _DEEPEST_FALL))
    for k in range(len(work.own)):
        i = np.uint64(work.own[k])
        work.peaks[i] = maximum(work.peaks[i], abs(work.start[i]))
        work.floors[i] = share * work.peaks[i]


@inlined
def _crosses(work: _Work, i: int) -> Pack:
    return (work.start[i] > 0.0) & (work.values[i] < 0.0)


@step
def _crosses_falsely(solver: Solver) -> Pack:
    """A state cannot fall through zero unless it is still falling there.

    Saturable elimination looks the same on both sides, so the error estimate can miss the leap.
    """
    work, false = _work(solver), splat(0.0)
    kept, slopes = work.stages[1], work.stages[2]
    copy(work.values, kept)
    for i in work.own:
        work.values[i] = where(_crosses(work, i), 0.0, kept[i])
    _call_for_stage(solver, solver.slopes_program, 2)
    copy(kept, work.values)
    for i in work.own:
        false |= _crosses(work, i) & (slopes[i] >= 0.0)
    return false


@inlined
def _with_crossings_checked(solver: Solver, lanes: Pack, error: Pack) -> Pack:
    work, crossed = _work(solver), splat(0.0)
    for k in range(len(work.own)):
        crossed |= _crosses(work, np.uint64(work.own[k]))
    if not any_lane(crossed & lanes & (error <= 1.0)):
        return error
    return where((error <= 1.0) & _crosses_falsely(solver), _HALVING_ERROR, error)


@inlined
def _attempt(solver: Solver, lanes: Pack, size: Pack, implicit: bool) -> Pack:
    """One step, kept where its error is within tolerance. Returns that error."""
    _set_floors(solver, size)
    if implicit:
        _implicit_step(solver, size)
    else:
        _explicit_step(solver, size)
    if any_lane(size <= _UNCHECKED_STEP):
        _excuse_risers(solver, size <= _UNCHECKED_STEP, implicit)
    error = _error(solver)
    if not implicit:
        control, limited = controls(solver), lanes & (size < 0.02)
        if any_lane(limited):
            limited &= _at_stability_limit(solver)
        signs = maximum(control[STIFF] + where(limited, 1.0, -0.25), 0.0)
        control[STIFF] = where(lanes & (error <= 1.0), signs, control[STIFF])
    error = _with_crossings_checked(solver, lanes, error)
    _accept(solver, lanes & (error <= 1.0))
    return error


@step
def _integrate(solver: Solver, lanes: Pack, done: Pack, implicit: bool) -> Pack:
    """Steps until each lane arrives, fails or proves stiff. Returns how far each came."""
    control, length = controls(solver), elapsed(solver)[0] + 1e-300
    size = where(control[STEP] > 0.0, maximum(control[STEP] / length, 1e-6), 0.01)
    size = where(length < 1e-200, maximum(size, 1.0), size)
    for _ in range(_MOST_STEPS):
        if not any_lane(lanes):
            break
        allowed = minimum(size, solver.longest_step)
        last = allowed * 1.05 >= 1.0 - done
        tried = where(lanes, where(last, 1.0 - done, allowed), 1e-6)
        error = _attempt(solver, lanes, tried, implicit)
        accepted = lanes & (error <= 1.0)
        done = where(accepted, where(last, 1.0, done + tried), done)
        growth = 0.85 * exp(log(error) * (-0.25 if implicit else -0.2))
        proposed = tried * where(is_finite(error), minimum(maximum(growth, 0.1), 6.0), 0.1)
        size = where(
            lanes, where(accepted & (tried < size), maximum(proposed, size), proposed), size
        )
        control[STEP] = where(lanes, size * length, control[STEP])
        lanes &= (done < 1.0) & (size > _SMALLEST_STEP * (done + _SMALLEST_STEP))
        if not implicit:
            lanes &= control[STIFF] < _STIFF_SIGNS
    return done


@routine
def ode_step(solver: Solver) -> None:
    control, work = controls(solver), _work(solver)
    active, length = control[ACTIVE], elapsed(solver)[0]
    copy(work.values, work.start)
    _call_for_stage(solver, solver.slopes_program, 0)
    usable = active
    for i in range(len(work.values)):
        usable &= is_finite(work.start[i] + work.stages[0, i])
    done = _integrate(solver, usable & (control[STIFF] < _STIFF_SIGNS), splat(0.0), False)
    stiff = usable & (done < 1.0)
    if any_lane(stiff):
        done = _integrate(solver, stiff, done, True)
    copy(work.start, work.values)
    short, when = active & (done < 1.0), clock(solver)[0] - (1.0 - done) * length
    if any_lane(short):
        stalled = ~usable | (control[STEP] <= _SMALLEST_STEP * length)
        fail(solver, short & stalled, STEP_TOO_SMALL, when)
        fail(solver, short, TOO_MANY_STEPS, when)
