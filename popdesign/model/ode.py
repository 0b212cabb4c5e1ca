"""Nonlinear systems: explicit steps, until a lane proves stiff and takes implicit ones.

Time runs from 0 to 1 over the elapsed interval. Each lane has its own step. Where a linear leading
part sets the pace, explicit steps leave it to its closed form as soon as that is accurate.
"""

from popdesign.model.advance import clock, elapsed
from popdesign.model.frame import call, controls, fail, slots
from popdesign.model.layout import (
    ACTIVE,
    EXACT,
    SHARE,
    STEP,
    STEP_TOO_SMALL,
    STIFF,
    TOO_MANY_STEPS,
    Solver,
)
from popdesign.model.runge_kutta import call_for_stage, find_slopes, work_of
from popdesign.model.step_control import attempt, drop_remains
from popdesign.runtime.jit import inlined, routine, step
from popdesign.runtime.packs import (
    Pack,
    any_lane,
    copy,
    is_finite,
    maximum,
    minimum,
    rough_power,
    splat,
    where,
)

_MOST_STEPS = 100_000
_SMALLEST_STEP = 1e-15  # of the way already come
_LONGEST_DRIVEN_STEP = 2.0  # of the way already come, so that no peak of the leading part is missed
_STIFF_SIGNS = 6.0
_CLEANING_PERIOD = 4  # steps


@inlined
def _can_be_driven(solver: Solver, done: Pack) -> Pack:
    if solver.driven_program == 0:
        return splat(0.0)
    stage = work_of(solver).stages[1, solver.states :]
    stage[SHARE] = done
    call_for_stage(solver, solver.drivable_program, 1)
    return stage[EXACT] & (done > 0.0) & (done < 1.0)


@inlined
def _next_size(size: Pack, tried: Pack, error: Pack, implicit: bool) -> Pack:
    growth = 0.85 * rough_power(error, -0.25 if implicit else -0.2)
    proposed = tried * where(is_finite(error), minimum(maximum(growth, 0.1), 6.0), 0.1)
    return where((error <= 1.0) & (tried < size), maximum(proposed, size), proposed)


@step
def _integrate(solver: Solver, lanes: Pack, done: Pack, implicit: bool) -> Pack:
    """Steps until each lane arrives, fails or is better off otherwise. Returns how far it came."""
    control, length = controls(solver), elapsed(solver)[0] + 1e-300
    size = where(control[STEP] > 0.0, maximum(control[STEP] / length, 1e-6), 0.01)
    size = where(length < 1e-200, maximum(size, 1.0), size)
    for count in range(1, _MOST_STEPS):
        if not any_lane(lanes):
            break
        allowed = minimum(
            size, _LONGEST_DRIVEN_STEP * done if solver.driven else solver.longest_step
        )
        if solver.pulses_until:
            early = clock(solver)[0] - (1.0 - done) * length < solver.pulses_until
            allowed = where(early, minimum(allowed, solver.pulse_step / length), allowed)
        last = allowed * 1.05 >= 1.0 - done
        tried = where(lanes, where(last, 1.0 - done, allowed), 1e-6)
        error = attempt(solver, lanes, done, tried, implicit)
        accepted = lanes & (error <= 1.0)
        done = where(accepted, where(last, 1.0, done + tried), done)
        size = where(lanes, _next_size(size, tried, error, implicit), size)
        control[STEP] = where(lanes, size * length, control[STEP])
        lanes &= (done < 1.0) & (size > _SMALLEST_STEP * (done + _SMALLEST_STEP))
        if not implicit:
            if count % _CLEANING_PERIOD == 0:
                drop_remains(solver, accepted, tried)
            lanes &= control[STIFF] < _STIFF_SIGNS
            if not solver.driven:
                lanes &= ~_can_be_driven(solver, done)
    return done


@step
def _drive(solver: Solver, lanes: Pack, done: Pack) -> Pack:
    """Steps the rest of the system alone, then brings the leading part as far."""
    control, work = controls(solver), work_of(solver)
    whole_step, solver.driven = control[STEP], 1
    call(solver, solver.amplitudes_program)
    done = _integrate(solver, lanes, done, False)
    solver.driven = 0
    control[STEP] = minimum(control[STEP], 3.0 * whole_step)  # the next interval starts whole
    work.stages[1, solver.states + SHARE], work.stages[1, solver.states + EXACT] = done, lanes
    copy(work.start, work.values)
    call_for_stage(solver, solver.leading_program, 1)
    copy(work.values, work.start)
    return done


@routine
def ode_step(solver: Solver) -> None:
    control, work = controls(solver), work_of(solver)
    active, length = control[ACTIVE], elapsed(solver)[0]
    copy(work.values, work.start)
    copy(work.values, slots(solver, solver.origin_at, solver.states))
    find_slopes(solver, 0)
    usable = active
    for i in range(len(work.values)):
        usable &= is_finite(work.start[i] + work.stages[0, i])
    done = _integrate(solver, usable & (control[STIFF] < _STIFF_SIGNS), splat(0.0), False)
    driven = usable & (control[STIFF] < _STIFF_SIGNS) & _can_be_driven(solver, done)
    if any_lane(driven):
        done = _drive(solver, driven, done)
    stiff = usable & (done < 1.0)
    if any_lane(stiff):
        done = _integrate(solver, stiff, done, True)
    copy(work.start, work.values)
    short, when = active & (done < 1.0), clock(solver)[0] - (1.0 - done) * length
    if any_lane(short):
        stalled = ~usable | (control[STEP] <= _SMALLEST_STEP * length)
        fail(solver, short & stalled, STEP_TOO_SMALL, when)
        fail(solver, short, TOO_MANY_STEPS, when)
