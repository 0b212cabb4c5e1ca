"""Taking a solver through its record: events in order, and each sample's readout between them."""

import math

from popdesign.model.advance import clock, give_dose, reach, reset
from popdesign.model.emit import call_program
from popdesign.model.frame import call, controls, events_at, rows, samples_at, segments, slots
from popdesign.model.layout import (
    ACTIVE,
    DOSE,
    FAILURE,
    LEAST_TIME,
    NOW,
    PRESENT,
    RESET,
    SAME_TIME,
    SEGMENT,
    STEP,
    STIFF,
    SWITCHED,
    TIME,
    Solver,
)
from popdesign.runtime.jit import call_routine, inlined, routine
from popdesign.runtime.packs import PACK_BYTES, Pack, any_lane, copy, fill, integers_at, splat


@inlined
def _enter_segment(solver: Solver, segment: int) -> None:
    copy(segments(solver)[segment], slots(solver, solver.covariate_at, solver.covariates))
    call(solver, solver.setup_program)
    if solver.crossings:
        call(solver, solver.switches_program)


@inlined
def _begin(solver: Solver) -> None:
    control = controls(solver)
    control[NOW] = control[STEP] = control[STIFF] = 0.0
    control[SWITCHED] = -math.inf
    fill(clock(solver), 0.0)
    _enter_segment(solver, 0)
    reset(solver)


@inlined
def _read(solver: Solver, index: int, lanes: Pack) -> bool:
    """Returns whether the readout wants the sweep again, at another time."""
    sample = samples_at(solver.samples, solver.row_count)[index]
    controls(solver)[ACTIVE] = lanes & rows(solver)[index, PRESENT]
    programs = integers_at(solver.readouts, 0)
    program = programs[solver.readout * solver.observations + sample.observation]
    row = solver.frame + (solver.rows_at + index * solver.row_size) * PACK_BYTES
    while call_program(program, solver.frame, row):
        if sample.restarts:
            return True
    return False


@inlined
def _happen(solver: Solver, index: int) -> int:
    """Returns the next event."""
    event = events_at(solver.events, solver.event_count)[index]
    reach(solver, splat(event.time), splat(event.key), splat(1.0))
    controls(solver)[NOW] = event.time
    if event.action == DOSE:
        give_dose(solver, event)
    elif event.action == SEGMENT:
        _enter_segment(solver, event.index)
    elif event.action == RESET:
        reset(solver)
    else:
        solver.event = index
        call_routine(solver.repeater, solver)
        return index + 1 + event.index
    return index + 1


@inlined
def _sweep(solver: Solver, first: int, last: int) -> bool:
    """Lanes may have other sampling times, so a row can fall in several gaps between events."""
    _begin(solver)
    events = events_at(solver.events, solver.event_count)
    samples, table = samples_at(solver.samples, solver.row_count), rows(solver)
    event, passed, again = 0, -math.inf, False
    while True:
        limit = events[event].key
        for j in range(first, last):
            time = table[j, TIME]
            key = time + samples[j].side * (SAME_TIME * abs(time) + LEAST_TIME)
            later = key >= limit
            if not any_lane(~later):
                break
            lanes = (key >= passed) & ~later
            if any_lane(lanes):
                reach(solver, time, key, lanes)
                again |= _read(solver, j, lanes)
            if j == first and not any_lane(later):
                first += 1
        if first == last:
            return again
        event, passed = _happen(solver, event), limit


@routine
def run_record(solver: Solver) -> None:
    fill(slots(solver, solver.total_at, solver.cleared), 0.0)
    controls(solver)[FAILURE] = 0.0
    samples, first = samples_at(solver.samples, solver.row_count), 0
    while first < len(samples):
        last = first + 1
        while last < len(samples) and not (samples[first].restarts or samples[last].restarts):
            last += 1
        if not _sweep(solver, first, last):
            first = last
