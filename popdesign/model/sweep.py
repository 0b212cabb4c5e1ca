"""Taking a solver through its record: events in order, and each sample's readout between them."""

import math

import numpy as np

from popdesign.model.advance import catch_up, clock, give_dose, reach, reset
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
    ROW_SLOTS,
    SAME_TIME,
    SEGMENT,
    STEP,
    STIFF,
    SWITCHED,
    TIME,
    Solver,
)
from popdesign.runtime.jit import call_routine, inlined, routine, step
from popdesign.runtime.packs import (
    PACK_BYTES,
    Pack,
    any_lane,
    copy,
    fill,
    integers_at,
    packs_at,
    splat,
)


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


@step
def _move_and_read(
    solver: Solver, index: int, key: Pack, lanes: Pack, program: int, row: int
) -> bool:
    """Returns whether the readout wants the sweep again, at another time."""
    reach(solver, rows(solver)[index, TIME], key, lanes)
    controls(solver)[ACTIVE] = lanes & rows(solver)[index, PRESENT]
    while call_program(program, solver.frame, row):
        if samples_at(solver.samples, solver.row_count)[index].restarts:
            return True
    return False


@inlined
def _read(solver: Solver, index: int, observation: int, key: Pack, lanes: Pack) -> bool:
    programs, at = (
        integers_at(solver.readouts, 0),
        solver.readout * solver.observations + observation,
    )
    plain, fused = programs[np.uint64(2 * at)], programs[np.uint64(2 * at + 1)]
    row = solver.frame + (solver.rows_at + index * solver.row_size) * PACK_BYTES
    if fused:
        catch_up(solver, key, lanes)
        controls(solver)[ACTIVE] = lanes & packs_at(row, ROW_SLOTS)[PRESENT]
        if not call_program(fused, solver.frame, row):
            return False
        lanes = controls(solver)[ACTIVE]
    return _move_and_read(solver, index, key, lanes, plain, row)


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
                again |= _read(solver, j, samples[j].observation, key, lanes)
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
