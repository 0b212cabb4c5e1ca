"""Equal doses at equal intervals: long runs of them, and steady state.

A linear system's change over one interval is carried on by exp(A * interval), so any number of
intervals is a geometric sum, which doubling adds up in a few steps.
"""

import math

import numpy as np

from popdesign.model.advance import (
    DUE,
    WHEN,
    advance,
    clock,
    elapsed,
    give_dose,
    pending,
    reach,
    reset,
)
from popdesign.model.frame import call, controls, events_at, fail, slots, states
from popdesign.model.layout import NO_STEADY_STATE, REPEAT, STEP, SWITCHED, Solver
from popdesign.runtime.jit import routine, step
from popdesign.runtime.packs import (
    Pack,
    Packs,
    any_lane,
    copy,
    fill,
    integers_at,
    lane_max,
    minimum,
    splat,
    where,
)

_MOST_INTERVALS = 5000
# Within these, a state that grows for ever cannot get so large that it looks settled.
_MOST_ITERATIONS, _PATIENT_ITERATIONS, _LONGEST_LEAP = 1000, 100, 300.0
_ROUGH_ITERATIONS = 40  # then finer steps, as two rough choices of steps can alternate for ever
_MOST_DOUBLINGS = 40


@step
def _shift_time(solver: Solver, amount: float) -> None:
    clock(solver)[0] += amount
    queue = pending(solver)
    for i in range(len(queue)):
        queue[i, WHEN] += amount


@step
def _one_interval(solver: Solver, events: np.ndarray) -> float:
    """Dose, wait, and turn the clock back. Returns how long anything given stays pending."""
    head = events[0]
    copy(states(solver), slots(solver, solver.before_at, solver.states))
    for i in range(1, 1 + head.index):
        give_dose(solver, events[i])
    queue, span = pending(solver), 0.0
    for i in range(len(queue)):
        span = max(span, lane_max(where(queue[i, DUE], queue[i, WHEN] - head.time, 0.0)))
    control, end = controls(solver), splat(head.time + head.duration)
    switched, control[STEP] = control[SWITCHED], 0.0  # so that every interval is the same map
    reach(solver, end, end, splat(1.0))
    control[SWITCHED] = switched
    if solver.crossings:
        call(solver, solver.switches_program)
    _shift_time(solver, -head.duration)
    return span


@step
def _carry(solver: Solver, change: Packs, time: float) -> None:
    """Sets the states to exp(A * time) applied to a change of the first of them."""
    values = states(solver)
    fill(values, 0.0)
    copy(change, values[: len(change)])
    fill(elapsed(solver), 0.0)
    elapsed(solver)[0] = time
    advance(solver, splat(1.0))


@step
def _unsettled(solver: Solver, change: Packs, size: Packs, tolerance: float) -> Pack:
    value_of, lanes = integers_at(solver.value_of, solver.states), splat(0.0)
    for i in range(len(change)):
        lanes |= abs(change[i]) > tolerance * (abs(size[i]) + abs(size[value_of[i]]))
    return lanes


@step
def _sum_intervals(solver: Solver, count: int, intervals: int, interval: float) -> Pack:
    """Turn the last interval into this many, or endless ones if 0. Returns the diverging lanes."""
    values, before = states(solver), slots(solver, solver.before_at, solver.states)
    change, series = slots(solver, solver.change_at, count), slots(solver, solver.sum_at, count)
    for i in range(count):
        change[i] = series[i] = values[i] - before[i]
    copy(values[count:], before[count:])
    carried, done, diverging, exploded = values[:count], 1, splat(0.0), splat(0.0)
    bits = _MOST_DOUBLINGS if intervals == 0 else int(math.log2(intervals + 0.5))
    for bit in range(bits - 1, -1, -1):
        _carry(solver, series, done * interval)
        for i in range(count):
            series[i] += carried[i]
            exploded |= abs(carried[i]) > 1e100
        done *= 2
        if intervals == 0:
            diverging = _unsettled(solver, carried, series, 1e-9)  # the rest is its square
            if not any_lane(diverging):
                break
        elif intervals >> bit & 1:
            _carry(solver, series, interval)
            done += 1
            for i in range(count):
                series[i] = change[i] + carried[i]
    copy(before, values)
    for i in range(count):
        values[i] += series[i]
    return diverging | exploded


@step
def _until_periodic(solver: Solver, events: np.ndarray, most: int) -> int:
    """Run until the last interval is like all later ones. Returns how many were run."""
    span, done = _one_interval(solver, events), 1
    while done < most and span > 0 and (done - 1) * events[0].duration <= span:
        _one_interval(solver, events)
        done += 1
    return done


@step
def _leap(solver: Solver, lanes: Pack) -> None:
    """Aitken's extrapolation, for each state whose changes have become a geometric series."""
    count, value_of = solver.settling, integers_at(solver.value_of, 0)
    values, before = states(solver), slots(solver, solver.before_at, count)
    change, ratios = slots(solver, solver.change_at, count), slots(solver, solver.ratio_at, count)
    for i in range(count):
        latest = values[i] - before[i]
        ratio = latest / change[i]
        regular = lanes & (ratio > 0.3) & (abs(ratio - ratios[i]) < 0.2 * (1.0 - ratio))
        rest = latest * minimum(ratio / (1.0 - ratio), _LONGEST_LEAP)
        if value_of[i] == i:  # a state is not carried across zero
            rest = where(rest * values[i] < -0.9 * values[i] * values[i], -0.9 * values[i], rest)
        values[i] += where(regular, rest, 0.0)
        change[i], ratios[i] = where(regular, math.nan, latest), ratio


@step
def _iterate(solver: Solver, events: np.ndarray) -> Pack:
    """Each lane keeps the states at which it first settled. Returns those that never did."""
    count, moving = solver.settling, splat(1.0)
    values, before = states(solver), slots(solver, solver.before_at, solver.states)
    held, latest = slots(solver, solver.sum_at, solver.states), slots(solver, solver.work_at, count)
    fill(slots(solver, solver.change_at, count), math.nan)
    fill(slots(solver, solver.ratio_at, count), math.nan)
    tolerance = solver.tolerance
    settled = min(tolerance, 1e-5)
    for done in range(_MOST_ITERATIONS):
        if done == _ROUGH_ITERATIONS:
            solver.tolerance = 0.1 * settled
        for i in range(count):
            latest[i], held[i] = values[i] - before[i], where(moving, values[i], held[i])
        patience = 0.05 if done < _PATIENT_ITERATIONS else 0.5  # past the stepper's own noise
        moving &= _unsettled(solver, latest, values, patience * settled)
        if not any_lane(moving):
            break
        _leap(solver, moving)
        copy(held[count : solver.clocked], values[count : solver.clocked])
        _one_interval(solver, events)
    solver.tolerance = tolerance
    copy(held, values[:count])
    return moving


@step
def _steady_state(solver: Solver, events: np.ndarray) -> None:
    """Hazards and the clock stand still while the doses of the endless past are given."""
    values, head = states(solver), events[0]
    first, last = solver.settling, solver.clocked
    copy(values[first:last], slots(solver, solver.sum_at, solver.states)[first:last])
    reset(solver)
    solver.timeless = 1 - solver.periodic
    _until_periodic(solver, events, _MOST_INTERVALS)
    if solver.timeless_doses:
        diverging = _sum_intervals(solver, first, 0, head.duration)
    else:
        diverging = _iterate(solver, events)
    solver.timeless = 0
    copy(slots(solver, solver.sum_at, solver.states)[first:last], values[first:last])
    fail(solver, diverging, NO_STEADY_STATE, splat(head.time))


@routine
def repeat_doses(solver: Solver) -> None:
    """Carry out the REPEAT or STEADY event that the solver has come to."""
    events = events_at(solver.events, solver.event_count)[solver.event :]
    head = events[0]
    if head.action != REPEAT:
        _steady_state(solver, events)
        return
    intervals = int(head.amount)
    done = _until_periodic(solver, events, intervals)
    if done < intervals:
        _sum_intervals(solver, solver.dynamic, intervals - done + 1, head.duration)
    _shift_time(solver, intervals * head.duration)
