"""Moving a solver's lanes forward in time, past lagged doses, ends of infusions and switches.

Those times may differ by lane and carry derivatives, so each lane keeps its own clock.
"""

import math

import numpy as np

from popdesign.model.frame import call, controls, fail, routes_at, slot_rows, slots, states
from popdesign.model.layout import (
    ACTIVE,
    AMOUNT,
    DURATION,
    NOW,
    PENDING_LIMIT,
    SAME_TIME,
    SWITCH_LIMIT,
    SWITCHED,
    TOO_MANY_PENDING,
    TOO_MANY_SWITCHES,
    Solver,
)
from popdesign.runtime.jit import accessor, call_routine, inlined, step
from popdesign.runtime.packs import Pack, Packs, any_lane, copy, fill, lane, maximum, minimum, where

# A pending change: the lanes that still await it, its route, its time, its increments.
DUE, ROUTE, WHEN = 0, 1, 2
_ROUNDING = 1e-11


@accessor
def clock(solver: Solver) -> Packs:
    return slots(solver, solver.now_at, solver.time_parts)


@accessor
def elapsed(solver: Solver) -> Packs:
    return slots(solver, solver.elapsed_at, solver.time_parts)


@accessor
def pending(solver: Solver) -> Packs:
    return slot_rows(solver, solver.pending_at, solver.pending_count, solver.pending_size)


@inlined
def advance(solver: Solver, lanes: Pack) -> None:
    """By the elapsed time, leaving the clock alone."""
    controls(solver)[ACTIVE] = lanes
    if solver.closed_form_program == 0 or call(solver, solver.closed_form_program):
        call_routine(solver.stepper, solver)


@inlined
def _move(solver: Solver, time: Pack, derivatives: Packs, lanes: Pack) -> None:
    """Even a step of no length changes the states' derivatives, if its ends have any."""
    now, gap = clock(solver), elapsed(solver)
    gap[0] = maximum(time - now[0], 0.0)
    now[0] = where(lanes, time, now[0])
    moving = gap[0] != 0.0
    for i in range(1, len(gap)):
        target = derivatives[i - 1] if len(derivatives) else 0.0
        gap[i] = target - now[i]
        now[i] = where(lanes, target, now[i])
        moving |= gap[i] != 0.0
    if any_lane(moving & lanes):
        advance(solver, moving & lanes)


@inlined
def _add(solver: Solver, first: int, increments: Packs, lanes: Pack) -> None:
    values = states(solver)
    for i in range(len(increments)):
        changed = values[first + i] + increments[i]
        ended = abs(changed) < _ROUNDING * abs(increments[i])  # overlapping infusions leave a trace
        values[first + i] = where(lanes, where(ended, 0.0, changed), values[first + i])


@step
def _deliver(solver: Solver, earliest: Pack, ready: Pack) -> bool:
    """Carry out the first pending change that is next for any ready lane."""
    queue, parts = pending(solver), solver.time_parts
    for index in range(len(queue)):
        entry = queue[index]
        lanes = ready & entry[DUE] & (entry[WHEN] == earliest)
        if any_lane(lanes):
            route = routes_at(solver.routes, 0)[int(lane(entry[ROUTE], 0))]
            _move(solver, earliest, entry[WHEN + 1 : WHEN + parts], lanes)
            _add(solver, route.first, entry[WHEN + parts : WHEN + parts + route.count], lanes)
            entry[DUE] &= ~lanes
            if not any_lane(entry[DUE]):
                for later in range(index + 1, len(queue)):
                    copy(queue[later], queue[later - 1])
                solver.pending_count -= 1
            return True
    return False


@accessor
def _crossings(solver: Solver) -> Packs:
    count = 0 if solver.timeless else solver.crossings
    return slot_rows(solver, solver.crossing_at, count, solver.time_parts)


@step
def _switch(solver: Solver, earliest: Pack, ready: Pack) -> None:
    control, crossings = controls(solver), _crossings(solver)
    for i in range(len(crossings)):
        lanes = ready & (crossings[i, 0] == earliest) & (earliest > control[SWITCHED])
        ahead = earliest >= clock(solver)[0] * (1 - SAME_TIME)
        _move(solver, earliest, crossings[i, 1:], lanes & ahead)
        control[SWITCHED] = where(lanes, earliest, control[SWITCHED])
    call(solver, solver.switches_program)


@step
def _catch_up(solver: Solver, key: Pack, lanes: Pack) -> None:
    """Through all that happens before `key`, in each lane's own order."""
    for _ in range(SWITCH_LIMIT):
        queue, crossings = pending(solver), _crossings(solver)
        earliest, switched = key, controls(solver)[SWITCHED]
        for i in range(len(queue)):
            earliest = minimum(earliest, where(queue[i, DUE], queue[i, WHEN], math.inf))
        for i in range(len(crossings)):
            ahead = crossings[i, 0] > switched
            earliest = minimum(earliest, where(ahead, crossings[i, 0], math.inf))
        ready = lanes & (earliest < key)
        if not any_lane(ready):
            return
        if not _deliver(solver, earliest, ready):
            _switch(solver, earliest, ready)
    fail(solver, ready, TOO_MANY_SWITCHES, clock(solver)[0])
    controls(solver)[SWITCHED] = where(ready, math.inf, controls(solver)[SWITCHED])


@inlined
def catch_up(solver: Solver, key: Pack, lanes: Pack) -> None:
    if solver.pending_count + solver.crossings > 0:
        _catch_up(solver, key, lanes)


@inlined
def reach(solver: Solver, time: Pack, key: Pack, lanes: Pack) -> None:
    if solver.states == 0:
        return
    catch_up(solver, key, lanes)
    _move(solver, time, slots(solver, 0, 0), lanes)


@step
def _postpone(solver: Solver, route: int, delay_at: int, sign: float) -> None:
    if solver.pending_count == PENDING_LIMIT:
        fail(solver, 1.0, TOO_MANY_PENDING, controls(solver)[NOW])
        return
    solver.pending_count += 1
    entry, parts = pending(solver)[solver.pending_count - 1], solver.time_parts
    entry[DUE], entry[ROUTE] = 1.0, route
    copy(slots(solver, delay_at, parts), entry[WHEN : WHEN + parts])
    entry[WHEN] += controls(solver)[NOW]
    increments = slots(solver, solver.increment_at, len(entry) - WHEN - parts)
    for i in range(len(increments)):
        entry[WHEN + parts + i] = sign * increments[i]


@inlined
def give_dose(solver: Solver, event: np.void) -> None:
    route, control = routes_at(solver.routes, 0)[event["index"]], controls(solver)
    control[AMOUNT], control[DURATION] = event["amount"], event["duration"]
    call(solver, route.program)
    if route.lagged:
        _postpone(solver, event["index"], solver.delay_at, 1.0)
    else:
        _add(solver, route.first, slots(solver, solver.increment_at, route.count), 1.0)
    if route.infused:
        _postpone(solver, event["index"], solver.span_at, -1.0)


@inlined
def reset(solver: Solver) -> None:
    """Back to the initial conditions, with nothing on its way."""
    solver.pending_count = 0
    call(solver, solver.initial_program)
    if not solver.linear:
        fill(slots(solver, solver.peak_at, solver.states), 0.0)
