"""The matrix exponential, for linear systems where no closed form exists or is accurate.

States and their derivatives form one sparse linear system, stored by columns.
"""

from popdesign.model.frame import call, controls, slot_rows, slots, states
from popdesign.model.layout import ACTIVE, Solver
from popdesign.runtime.jit import routine, step
from popdesign.runtime.packs import (
    Pack,
    Packs,
    any_lane,
    copy,
    fill,
    integers_at,
    is_finite,
    maximum,
    splat,
    where,
)

_LARGEST_NORM = 0.3


@step
def _read_matrix(solver: Solver, matrix: Packs) -> Pack:
    """Returns its norm over feedback loops. Couplings outside them do not slow the series."""
    starts, rows = integers_at(solver.column_starts, 0), integers_at(solver.column_rows, 0)
    in_cycle = integers_at(solver.in_cycle, 0)
    values, slopes = states(solver), slots(solver, solver.slope_at, solver.states)
    norm = splat(0.0)
    fill(values, 0.0)
    for j in range(len(values)):
        values[j] = 1.0
        call(solver, solver.slopes_program)
        values[j], column = 0.0, splat(0.0)
        for entry in range(starts[j], starts[j + 1]):
            matrix[entry] = slopes[rows[entry]]
            column += in_cycle[entry] * abs(matrix[entry])
        norm = maximum(norm, column)
    return norm


@step
def _add_column(solver: Solver, matrix: Packs, column: int, weight: Pack, sums: Packs) -> None:
    starts, rows = integers_at(solver.column_starts, 0), integers_at(solver.column_rows, 0)
    if any_lane(weight):
        for entry in range(starts[column], starts[column + 1]):
            sums[rows[entry]] += matrix[entry] * weight


@step
def _multiply(
    solver: Solver, left: Packs, right: Packs, scale: Pack, diagonal: float, product: Packs
) -> None:
    """product = scale * left * right + diagonal * identity"""
    starts, rows = integers_at(solver.column_starts, 0), integers_at(solver.column_rows, 0)
    sums = slots(solver, solver.slope_at, solver.states)
    fill(sums, 0.0)
    for j in range(len(sums)):
        sums[j] = diagonal
        for entry in range(starts[j], starts[j + 1]):
            _add_column(solver, left, rows[entry], right[entry] * scale, sums)
        for entry in range(starts[j], starts[j + 1]):
            product[entry], sums[rows[entry]] = sums[rows[entry]], 0.0


@routine
def exponential_step(solver: Solver) -> None:
    """Taylor's series with scaling and squaring, each lane scaled by its own norm."""
    active, values = controls(solver)[ACTIVE], states(solver)
    start = slots(solver, solver.work_at, len(values))
    entries = integers_at(solver.column_starts, 0)[len(values)]
    work = slot_rows(solver, solver.work_at + len(values), 3, entries)
    matrix, power, spare = work[0], work[1], work[2]
    copy(values, start)
    norm, scale = _read_matrix(solver, matrix), splat(1.0)
    norm = where(active & is_finite(norm), norm, 0.0)
    while any_lane(norm * scale > _LARGEST_NORM):
        scale = where(norm * scale > _LARGEST_NORM, 0.5 * scale, scale)
    fill(power, 0.0)
    for term in range(solver.taylor_terms + 1, 0, -1):
        _multiply(solver, power, matrix, scale / term, 1.0, spare)
        power, spare = spare, power
    while any_lane(scale < 1.0):
        _multiply(solver, power, power, splat(1.0), 0.0, spare)
        for entry in range(entries):
            power[entry] = where(scale < 1.0, spare[entry], power[entry])
        scale *= 2.0
    fill(values, 0.0)
    for j in range(len(values)):
        _add_column(solver, power, j, start[j], values)
    for j in range(len(values)):
        values[j] = where(active, values[j], start[j])
