"""Trying one step, and keeping it where its error allows.

Errors are relative to each state's own size, so units do not matter.
"""

import math

from popdesign.model.frame import controls
from popdesign.model.layout import STIFF, Solver
from popdesign.model.runge_kutta import (
    Work,
    combined,
    explicit_step,
    find_slopes,
    implicit_step,
    work_of,
)
from popdesign.model.tableaux import EXPLICIT_APART
from popdesign.runtime.jit import inlined, step
from popdesign.runtime.packs import (
    Pack,
    any_lane,
    copy,
    integers_at,
    maximum,
    minimum,
    splat,
    where,
)

_UNCHECKED_STEP = 1e-7  # a state that leaves zero has no size yet to measure its error by
_STALLING_STEP = 1e-10
_FLOOR = 1e-5  # of a state's peak, below which its error is absolute
_DEEPEST_FALL = 1e-150
_NOISE = 1e-3  # of a state's floor, within which a negative value is the stepper's doing
_HALVING_ERROR = 20.0  # in tolerances


@inlined
def _size(work: Work, i: int) -> Pack:
    return maximum(abs(work.start[i]), abs(work.values[i]))


@step
def _excuse_risers(solver: Solver, lanes: Pack, implicit: bool) -> None:
    """States that leave zero go unchecked, unless their slope falls, as after a singularity."""
    work = work_of(solver)
    for i in range(work.first, work.last):
        own = work.value_of[i]
        regular = (2.0 * abs(work.stages[6, own]) >= abs(work.stages[0, own])) | implicit
        work.error[i] *= ~(lanes & regular & (work.start[own] == 0.0))


@inlined
def _error(solver: Solver) -> Pack:
    """In tolerances, and NaN if anything is. A derivative is measured by its state too."""
    work = work_of(solver)
    worst, check, state = splat(0.0), splat(0.0), splat(0.0)
    for i in range(work.first, work.last):
        size = _size(work, i)
        if work.value_of[i] == i:
            state = maximum(size, work.floors[i]) + 1e-300
        error = abs(work.error[i]) / (size + state)
        worst, check = maximum(worst, error), check + error
    return worst * (1.0 / solver.tolerance) + 0.0 * check


@inlined
def _at_stability_limit(solver: Solver) -> Pack:
    """The last two stages share a time, so their slopes measure the fastest rate."""
    work, slopes, values = work_of(solver), splat(0.0), splat(0.0)
    for k in range(len(work.own)):
        i = work.own[k]
        scale = 1.0 / (maximum(_size(work, i), work.floors[i]) + 1e-200)
        apart = combined(EXPLICIT_APART, work.stages, 6, i)
        slopes = maximum(slopes, abs(work.stages[6, i] - work.stages[5, i]) * scale)
        values = maximum(values, abs(apart) * scale)
    return slopes > 2.0 * values


@inlined
def _accept(solver: Solver, lanes: Pack) -> None:
    work = work_of(solver)
    for i in range(work.first, work.last):
        work.start[i] = where(lanes, work.values[i], work.start[i])
        work.stages[0, i] = where(lanes, work.stages[6, i], work.stages[0, i])


@step
def drop_remains(solver: Solver, lanes: Pack, size: Pack) -> None:
    """What has decayed into the tolerance, and faster than steps can follow, becomes zero.

    An emptied depot would otherwise hold explicit steps at its limit of stability for ever.
    """
    work = work_of(solver)
    for i in range(work.first, work.last):
        value, slope = work.start[i], work.stages[0, i]
        slight = abs(value) < 2.0 * solver.tolerance * work.floors[work.value_of[i]]
        gone = lanes & slight & (size * slope / value < -2.0)
        work.start[i], work.stages[0, i] = where(gone, 0.0, value), where(gone, 0.0, slope)


@inlined
def _set_floors(solver: Solver, lanes: Pack, size: Pack) -> None:
    """They sink as the watched states fall, except while a state runs into zero."""
    work, watched = work_of(solver), integers_at(solver.watched, solver.watched_count)
    fall = splat(1.0)
    for i in watched:
        if i >= solver.driven * solver.leading:
            fall = minimum(fall, (abs(work.start[i]) + 1e-300) / (work.peaks[i] + 1e-300))
    share = _FLOOR * where(size < _STALLING_STEP, 1.0, maximum(fall, _DEEPEST_FALL))
    for k in range(len(work.own)):
        i = work.own[k]
        work.peaks[i] = maximum(work.peaks[i], where(lanes, abs(work.start[i]), 0.0))
        work.floors[i] = floor = share * work.peaks[i]
        # However short the step, a stage can undershoot a state that leaves zero slowly.
        rising = (size <= _UNCHECKED_STEP) & (work.start[i] == 0.0)
        work.dips[0, i] = where(rising, -math.inf, -_NOISE * floor)
        work.dips[1, i] = -_NOISE * floor


@inlined
def _crosses(work: Work, i: int) -> Pack:
    return (work.start[i] > 0.0) & (work.values[i] < 0.0)


@step
def _crosses_falsely(solver: Solver) -> Pack:
    """A state cannot fall through zero unless it is still falling there.

    Saturable elimination looks the same on both sides, so the error estimate can miss the leap.
    """
    work, false = work_of(solver), splat(0.0)
    kept, slopes = work.stages[1, : solver.states], work.stages[5]
    copy(work.values, kept)
    for i in work.own:
        work.values[i] = where(_crosses(work, i), 0.0, kept[i])
    find_slopes(solver, 5)
    copy(kept, work.values)
    for i in work.own:
        false |= _crosses(work, i) & (slopes[i] >= 0.0)
    return false


@inlined
def _with_crossings_checked(solver: Solver, lanes: Pack, error: Pack) -> Pack:
    work, crossed = work_of(solver), splat(0.0)
    for k in range(len(work.own)):
        crossed |= _crosses(work, work.own[k])
    if not any_lane(crossed & lanes & (error <= 1.0)):
        return error
    return where((error <= 1.0) & _crosses_falsely(solver), _HALVING_ERROR, error)


@inlined
def attempt(solver: Solver, lanes: Pack, done: Pack, size: Pack, implicit: bool) -> Pack:
    """One step, kept where its error is within tolerance. Returns that error."""
    _set_floors(solver, lanes, size)
    if implicit:
        implicit_step(solver, size)
    else:
        explicit_step(solver, done, size)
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
