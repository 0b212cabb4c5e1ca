"""The matrix exponential, for linear systems where no closed form exists or is accurate.

States and their derivatives form one sparse linear system, stored by columns.
"""

from popdesign.model.frame import call_on, controls, slot_rows, slots, states
from popdesign.model.layout import ACTIVE, Solver
from popdesign.runtime.jit import routine, step
from popdesign.runtime.packs import (
    Pack,
    Packs,
    any_lane,
    copy,
    fill,
    floor,
    integers_at,
    is_finite,
    lane_max,
    maximum,
    splat,
    where,
)

_LARGEST_NORM = 0.3
_NEGLIGIBLE = 1e-16


@step
def _read_column(solver: Solver, column: int, matrix: Packs) -> Pack:
    """Returns its norm over feedback loops. Couplings outside them do not slow the series."""
    starts, rows = integers_at(solver.column_starts, 0), integers_at(solver.column_rows, 0)
    in_cycle = integers_at(solver.in_cycle, 0)
    values, slopes = states(solver), slots(solver, solver.slope_at, solver.states)
    fill(values, 0.0)
    values[column], norm = 1.0, splat(0.0)
    call_on(solver, solver.slopes_program, solver.slope_at)
    for entry in range(starts[column], starts[column + 1]):
        matrix[entry] = slopes[rows[entry]]
        norm += in_cycle[entry] * abs(matrix[entry])
    return norm


@step
def _norm(solver: Solver) -> tuple[Pack, int]:
    """Of the system without its derivatives, which repeat its rates; and that system's size."""
    value_of, matrix = (
        integers_at(solver.value_of, 0),
        slots(solver, solver.work_at + solver.states, 0),
    )
    norm, size = splat(0.0), 0
    for j in range(solver.states):
        if value_of[j] == j:
            norm, size = maximum(norm, _read_column(solver, j, matrix)), size + 1
    return norm, size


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


@step
def _by_squaring(solver: Solver, lanes: Pack, norm: Pack, start: Packs) -> None:
    """Taylor's series of the matrix, each lane scaled by its own norm. Overwrites `start`."""
    values = states(solver)
    entries = integers_at(solver.column_starts, 0)[len(values)]
    work = slot_rows(solver, solver.work_at + len(values), 3, entries)
    matrix, power, spare, scale = work[0], work[1], work[2], splat(1.0)
    for j in range(len(values)):
        _read_column(solver, j, matrix)
    while any_lane(lanes & (norm * scale > _LARGEST_NORM)):
        scale = where(lanes & (norm * scale > _LARGEST_NORM), 0.5 * scale, scale)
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
        start[j] = where(lanes, values[j], start[j])


@step
def _by_series(solver: Solver, lanes: Pack, share: Pack, start: Packs) -> None:
    """Taylor's series of the states themselves, over a share of the time. Overwrites `start`."""
    term, slopes = states(solver), slots(solver, solver.slope_at, solver.states)
    copy(start, term)
    for order in range(1, solver.taylor_terms + 20):
        call_on(solver, solver.slopes_program, solver.slope_at)
        weight, counting = share / order, splat(0.0)
        for i in range(len(term)):
            term[i] = where(lanes, weight * slopes[i], 0.0)
            start[i] += term[i]
            counting |= abs(term[i]) > _NEGLIGIBLE * abs(start[i])
        lanes &= counting
        if not any_lane(lanes):
            return


@routine
def exponential_step(solver: Solver) -> None:
    """A short step follows the states. A long one pays for the whole matrix, and squares it."""
    active, values = controls(solver)[ACTIVE], states(solver)
    start = slots(solver, solver.work_at, len(values))
    copy(values, start)
    norm, size = _norm(solver)
    long = active & is_finite(norm) & (norm > 2.0 + 0.5 * size * size)
    pieces = where(active & ~long, where(is_finite(norm), floor(norm) + 1.0, 1.0), 0.0)
    for piece in range(int(lane_max(pieces))):
        _by_series(solver, pieces > piece, 1.0 / pieces, start)
    if any_lane(long):
        _by_squaring(solver, long, norm, start)
    copy(start, values)
