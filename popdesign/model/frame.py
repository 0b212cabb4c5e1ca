"""Kernels' access to a solver's memory."""

import math

import numba

from popdesign.model.emit import call_program
from popdesign.model.layout import (
    CONTROL_SLOTS,
    EVENT,
    FAILED_AT,
    FAILURE,
    OBSERVED,
    PRESENT,
    ROUTE,
    ROW,
    TIME,
    Record,
    Solver,
)
from popdesign.runtime.jit import accessor, call_routine, inlined, step
from popdesign.runtime.packs import (
    PACK_BYTES,
    Pack,
    Packs,
    copy,
    lane,
    pack_rows_at,
    packs_at,
    viewer,
    where,
)

events_at, samples_at, routes_at = (viewer(numba.from_dtype(d)) for d in (EVENT, ROW, ROUTE))


@accessor
def slots(solver: Solver, start: int, count: int) -> Packs:
    return packs_at(solver.frame + start * PACK_BYTES, count)


@accessor
def slot_rows(solver: Solver, start: int, rows: int, size: int) -> Packs:
    return pack_rows_at(solver.frame + start * PACK_BYTES, (rows, size))


@accessor
def controls(solver: Solver) -> Packs:
    return packs_at(solver.frame, CONTROL_SLOTS)


@accessor
def inputs(solver: Solver) -> Packs:
    return slots(solver, solver.input_at, solver.inputs)


@accessor
def states(solver: Solver) -> Packs:
    return slots(solver, solver.state_at, solver.states)


@accessor
def totals(solver: Solver) -> Packs:
    return slots(solver, solver.total_at, solver.totals)


@accessor
def rows(solver: Solver) -> Packs:
    return slot_rows(solver, solver.rows_at, solver.row_count, solver.row_size)


@accessor
def segments(solver: Solver) -> Packs:
    return slot_rows(solver, solver.segments_at, solver.segment_count, solver.covariates)


@inlined
def call(solver: Solver, program: int) -> int:
    return call_program(program, solver.frame, 0)


@inlined
def call_on(solver: Solver, program: int, slot: int) -> None:
    """A program of slopes, which it keeps from this slot on."""
    call_program(program, solver.frame, solver.frame + slot * PACK_BYTES)


@inlined
def run(solver: Solver, readout: int) -> None:
    """Solve the bound record for the inputs, and apply this readout to every row."""
    solver.readout = readout
    call_routine(solver.run, solver)


@step
def bind(solver: Solver, record: Record) -> None:
    """Give every lane this record, which must outlive its use and fit the solver."""
    solver.events, solver.event_count = record.events.ctypes.data, len(record.events)
    solver.samples, solver.row_count = record.rows.ctypes.data, len(record.rows)
    solver.segment_count = len(record.covariates)
    for segment in range(len(record.covariates)):
        copy(record.covariates[segment], segments(solver)[segment])
    table = rows(solver)
    for j in range(len(table)):
        table[j, TIME], table[j, OBSERVED], table[j, PRESENT] = record.rows[j].time, 0.0, 1.0


@step
def copy_subject(source: Solver, index: int, target: Solver) -> None:
    """The subject in one lane of `source`, or all of them if `index` is negative."""
    given, taken = rows(source), rows(target)
    for j in range(len(given)):
        for slot in range(PRESENT + 1):
            taken[j, slot] = given[j, slot] if index < 0 else lane(given[j, slot], index)
    given, taken = segments(source), segments(target)
    for j in range(len(given)):
        for slot in range(source.covariates):
            taken[j, slot] = given[j, slot] if index < 0 else lane(given[j, slot], index)


@step
def fail(solver: Solver, lanes: Pack, reason: int, time: Pack) -> None:
    """The lanes' states become NaN. The first failure of each is remembered."""
    control, values = controls(solver), states(solver)
    fresh = lanes & (control[FAILURE] == 0.0)
    control[FAILED_AT] = where(fresh, time, control[FAILED_AT])
    control[FAILURE] = where(fresh, reason, control[FAILURE])
    for i in range(len(values)):
        values[i] = where(lanes, math.nan, values[i])
