"""Nonlinear systems: explicit steps, until a lane proves stiff and takes implicit ones.

Time runs from 0 to 1 over the elapsed interval. Each lane has its own step. Errors are relative
to each state's own size, so units do not matter.
"""

from typing import NamedTuple

from popdesign.model.advance import clock, elapsed
from popdesign.model.frame import call, controls, fail, slot_rows, slots, states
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
_SMALLEST_STEP = 1e-15
_UNCHECKED_STEP = 1e-7  # a state that leaves zero has no size yet to measure its error by
_FLOOR = 1e-5  # of a state's peak, below which its error is absolute
_NOISE = 1e-9  # of a state's peak, within which a negative value is the stepper's doing
_STIFF_SIGNS = 6.0


class _Work(NamedTuple):
    start: Packs
    error: Packs
    stages: Packs
    values: Packs
    slopes: Packs
    peaks: Packs


@inlined
def _work(solver: Solver) -> _Work:
    size, at = solver.states, solver.work_at
    start, error = slots(solver, at, size), slots(solver, at + size, size)
    slopes, peaks = slots(solver, solver.slope_at, size), slots(solver, solver.peak_at, size)
    return _Work(
        start, error, slot_rows(solver, at + 2 * size, 7, size), states(solver), slopes, peaks
    )


@inlined
def _combined(weights: Packs, stages: Packs, count: int, i: int) -> Pack:
    total = weights[0] * stages[0, i]
    for stage in range(1, count):
        total += weights[stage] * stages[stage, i]
    return total


@inlined
def _go_to_stage(work: _Work, weights: Packs, count: int, scale: Pack) -> None:
    """Peaks are zero for derivatives, so only values are lifted."""
    for i in range(len(work.values)):
        value = work.start[i] + scale * _combined(weights, work.stages, count, i)
        work.values[i] = where((value < 0.0) & (value > -_NOISE * work.peaks[i]), 0.0, value)


@step
def _explicit_step(solver: Solver, size: Pack) -> None:
    """Expects the slope at the start in the first stage."""
    work = _work(solver)
    for stage in range(1, 7):
        _go_to_stage(work, EXPLICIT_STAGES[stage], stage, size)
        call(solver, solver.slopes_program)
        copy(work.slopes, work.stages[stage])
    for i in range(len(work.values)):
        work.error[i] = size * _combined(EXPLICIT_ERROR, work.stages, 7, i)


@step
def _implicit_step(solver: Solver, size: Pack) -> None:
    work, inverse = _work(solver), 1.0 / size
    controls(solver)[SHIFT] = inverse / GAMMA
    copy(work.start, work.values)
    call(solver, solver.factor_program)
    for stage in range(6):
        call(solver, solver.slopes_program)
        for i in range(len(work.values) if stage else 0):
            work.slopes[i] += inverse * _combined(IMPLICIT_COUPLING[stage], work.stages, stage, i)
        call(solver, solver.solve_program)
        copy(work.slopes, work.stages[stage])
        _go_to_stage(work, IMPLICIT_STAGES[stage + 1], stage + 1, splat(1.0))
    copy(work.stages[5], work.error)


@inlined
def _size(work: _Work, i: int) -> Pack:
    return maximum(maximum(abs(work.start[i]), abs(work.values[i])), _FLOOR * work.peaks[i])


@step
def _error(solver: Solver, size: Pack) -> Pack:
    """In tolerances, and NaN if anything is. A derivative is measured by its state too."""
    work, value_of = _work(solver), integers_at(solver.value_of, 0)
    worst, check, tiny = splat(0.0), splat(0.0), size <= _UNCHECKED_STEP
    for i in range(len(work.values)):
        error = abs(work.error[i]) / (_size(work, i) + _size(work, value_of[i]) + 1e-300)
        worst = maximum(worst, where(tiny & (work.start[value_of[i]] == 0.0), 0.0, error))
        check += 0.0 * error
    return worst / solver.tolerance + check


@step
def _at_stability_limit(solver: Solver) -> Pack:
    """The last two stages share a time, so their slopes measure the fastest rate."""
    work, value_of = _work(solver), integers_at(solver.value_of, 0)
    slopes, values = splat(0.0), splat(0.0)
    for i in range(len(work.values)):
        if value_of[i] == i:
            scale = 1.0 / (_size(work, i) + 1e-100)
            apart = _combined(EXPLICIT_STAGES[6], work.stages, 6, i)
            apart -= _combined(EXPLICIT_STAGES[5], work.stages, 5, i)
            slopes = maximum(slopes, abs(work.stages[6, i] - work.stages[5, i]) * scale)
            values = maximum(values, abs(apart) * scale)
    return slopes > 2.0 * values


@step
def _accept(solver: Solver, lanes: Pack) -> None:
    work, value_of = _work(solver), integers_at(solver.value_of, 0)
    for i in range(len(work.values)):
        work.start[i] = where(lanes, work.values[i], work.start[i])
        work.stages[0, i] = where(lanes, work.stages[6, i], work.stages[0, i])
        if value_of[i] == i:
            work.peaks[i] = maximum(work.peaks[i], abs(work.start[i]))


@step
def _attempt(solver: Solver, lanes: Pack, size: Pack, implicit: bool) -> Pack:
    """One step, kept where its error is within tolerance. Returns that error."""
    if implicit:
        _implicit_step(solver, size)
    else:
        _explicit_step(solver, size)
    error = _error(solver, size)
    if not implicit:
        control = controls(solver)
        limited = (size < 0.02) & _at_stability_limit(solver)
        signs = maximum(control[STIFF] + where(limited, 1.0, -0.25), 0.0)
        control[STIFF] = where(lanes & (error <= 1.0), signs, control[STIFF])
    _accept(solver, lanes & (error <= 1.0))
    return error


@step
def _integrate(solver: Solver, lanes: Pack, done: Pack, implicit: bool) -> Pack:
    """Steps until each lane arrives, fails or proves stiff. Returns how far each came."""
    control, length = controls(solver), elapsed(solver)[0] + 1e-300
    size = where(control[STEP] > 0.0, control[STEP] / length, 0.01)
    for _ in range(_MOST_STEPS):
        if not any_lane(lanes):
            break
        size = minimum(size, solver.longest_step)
        last = size * 1.05 >= 1.0 - done
        tried = where(lanes, where(last, 1.0 - done, size), 1e-9)
        error = _attempt(solver, lanes, tried, implicit)
        accepted = lanes & (error <= 1.0)
        done = where(accepted, where(last, 1.0, done + tried), done)
        growth = 0.85 * exp(log(error) * (-0.25 if implicit else -0.2))
        proposed = tried * where(is_finite(error), minimum(maximum(growth, 0.1), 6.0), 0.1)
        size = where(lanes, where(accepted & last, maximum(proposed, size), proposed), size)
        control[STEP] = where(lanes, size * length, control[STEP])
        lanes &= (done < 1.0) & (size > _SMALLEST_STEP)
        if not implicit:
            lanes &= control[STIFF] < _STIFF_SIGNS
    return done


@routine
def ode_step(solver: Solver) -> None:
    control, work = controls(solver), _work(solver)
    active, length = control[ACTIVE], elapsed(solver)[0]
    _accept(solver, splat(1.0))
    call(solver, solver.slopes_program)
    copy(work.slopes, work.stages[0])
    done = _integrate(solver, active & (control[STIFF] < _STIFF_SIGNS), splat(0.0), False)
    stiff = active & (done < 1.0)
    if any_lane(stiff):
        done = _integrate(solver, stiff, done, True)
    copy(work.start, work.values)
    short, when = active & (done < 1.0), clock(solver)[0] - (1.0 - done) * length
    if any_lane(short):
        fail(solver, short & (control[STEP] <= _SMALLEST_STEP * length), STEP_TOO_SMALL, when)
        fail(solver, short, TOO_MANY_STEPS, when)
