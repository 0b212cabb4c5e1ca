"""First-order information of one subject, for eight cases at a time.

Each sample is divided by its residual SD, which keeps V = J Ω J' + R well scaled. The mean and Ω
act through the small matrix J' V^-1 J, so only what moves J or R needs the whole of its dV.
"""

from typing import NamedTuple

import numpy as np

from popdesign.fisher.first_order_inverse import invert_in_turn, invert_whole
from popdesign.model.frame import bind, inputs, rows, run, samples_at
from popdesign.model.layout import PRESENT, TIME, Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.readouts import GRADIENTS, MEAN, SD, SHARE
from popdesign.runtime.jit import allocating, inlined, kernel, step
from popdesign.runtime.linear import clear, dot, multiply
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    exp,
    fill,
    is_finite,
    log,
    splat,
    sqrt,
    where,
)

_MANY_SAMPLES = 4  # for each random effect
# A quantity moves an input (`row`), or an entry of Ω, at this rate.
EFFECT = np.dtype([("quantity", "u8"), ("row", "u8"), ("column", "u8"), ("rate", "f8")])


class Linearisation(NamedTuple):
    """See `Population`."""

    covariance: np.ndarray
    shifts: np.ndarray
    on_mean: np.ndarray  # EFFECT, by quantity
    on_covariance: np.ndarray  # the same
    moving: np.ndarray  # the quantities that change J or R
    curving: int  # how many of those, at the start, change J
    structural: int  # how many inputs, at the start, the mean can depend on
    correlations: np.ndarray  # each observation's autocorrelation among the inputs, or -1


class _Work(NamedTuple):
    scales: Packs  # of each sample: sqrt(share) / SD
    shares: Packs  # sqrt(share)
    slopes: Packs  # (samples,), one after another
    solved: Packs
    jacobian: Packs  # (structural inputs, samples)
    solved_jacobian: Packs
    learnt: Packs  # J' V^-1 J
    residual: Packs  # (samples, samples)
    inverse: Packs
    tall: Packs  # scratch
    square: Packs
    changes: Packs  # (moving, samples, samples): V^-1 dV. Before that, scratch


@allocating
def _new_work(model: Linearisation, samples: int) -> _Work:
    vectors = as_packs(np.empty((4, samples, LANES)))
    jacobians = as_packs(np.empty((2, model.structural, samples, LANES)))
    learnt = as_packs(np.empty((model.structural, model.structural, LANES)))
    squares = as_packs(np.empty((2 + max(len(model.moving), 2), samples, samples, LANES)))
    tall = as_packs(np.empty((3, samples, len(model.covariance), LANES)))
    square = as_packs(np.empty((len(model.covariance), len(model.covariance), LANES)))
    return _Work(
        vectors[0], vectors[1], vectors[2], vectors[3], jacobians[0], jacobians[1], learnt,
        squares[0], squares[1], tall, square, squares[2:],
    )  # fmt: skip


@inlined
def _along(solver: Solver, direction: np.ndarray, first: int, scales: Packs, slopes: Packs) -> None:
    """Each sample's derivative in a direction of the inputs, from the gradient at slot `first`."""
    table = rows(solver)
    fill(slopes, 0.0)
    for k in range(len(direction)):
        if direction[k] != 0:
            for j in range(len(table)):
                slope = direction[k] * table[j, np.uint64(first + k)] * scales[j]
                slopes[j] += where(scales[j] != 0.0, slope, 0.0)


@inlined
def _scale_samples(solver: Solver, work: _Work) -> None:
    """A sample that is absent, or certain, gets the scale 0. A failed one gets NaN."""
    table = rows(solver)
    for j in range(len(table)):
        counts = table[j, PRESENT] & (table[j, SD] != 0.0)
        work.shares[j] = where(counts, sqrt(table[j, SHARE]) + 0.0 * table[j, MEAN], 0.0)
        work.scales[j] = where(counts, work.shares[j] / table[j, SD], 0.0)
        for q in range(len(work.jacobian)):
            work.jacobian[q, j] = where(counts, table[j, GRADIENTS + q] * work.scales[j], 0.0)


@step
def _correlate(solver: Solver, model: Linearisation, work: _Work) -> bool:
    """Fills in the residuals' correlations. Returns whether there are any."""
    samples, table, found = samples_at(solver.samples, solver.row_count), rows(solver), False
    for i in range(len(samples)):
        source = model.correlations[samples[i].observation]
        for j in range(i):
            value = splat(0.0)
            if source >= 0 and samples[j].observation == samples[i].observation:
                apart, found = abs(table[i, TIME] - table[j, TIME]), True
                value = exp(apart * log(inputs(solver)[source])) * work.shares[i] * work.shares[j]
            work.residual[i, j] = work.residual[j, i] = value
        work.residual[i, i] = 1.0
    return found


@inlined
def _invert_covariance(model: Linearisation, work: _Work, correlated: bool) -> None:
    jacobian, omega = work.jacobian, model.covariance
    if correlated or len(work.inverse) < _MANY_SAMPLES * len(omega):
        invert_whole(omega, jacobian, work.residual, work.inverse, work.changes)
    else:
        invert_in_turn(omega, jacobian, work.inverse, work.tall, work.square)
    for q in range(len(jacobian)):
        multiply(work.inverse, jacobian[q], work.solved_jacobian[q])
        for r in range(q + 1):
            work.learnt[q, r] = work.learnt[r, q] = dot(work.solved_jacobian[q], jacobian[r])


@inlined
def _add_product(change: Packs, left: Packs, right: Packs, weight: float) -> None:
    for i in range(len(left)):
        weighted = weight * left[i]
        for j in range(len(right)):
            change[i, j] += weighted * right[j]


@step
def _add_curvature(
    solver: Solver, model: Linearisation, work: _Work, a: int, change: Packs
) -> None:
    """The part of V^-1 dV that comes from the change of J."""
    for q in range(len(model.covariance)):
        _along(
            solver, model.shifts[a], GRADIENTS + (2 + q) * solver.scores, work.scales, work.slopes
        )
        multiply(work.inverse, work.slopes, work.solved)
        for r in range(len(model.covariance)):
            if model.covariance[q, r] != 0:
                _add_product(change, work.solved, work.jacobian[r], model.covariance[q, r])
                _add_product(change, work.solved_jacobian[r], work.slopes, model.covariance[q, r])


@step
def _add_correlated(
    solver: Solver, model: Linearisation, work: _Work, a: int, change: Packs
) -> None:
    """The part from off the diagonal of R. `slopes` holds the derivatives of the log SDs."""
    samples, table = samples_at(solver.samples, solver.row_count), rows(solver)
    for j in range(len(samples)):
        source, rate = model.correlations[samples[j].observation], splat(0.0)
        if 0 <= source < solver.scores:
            rate = model.shifts[a, source] / inputs(solver)[source]
        for k in range(len(samples)):
            if k != j and any_lane(work.residual[k, j]):
                slope = (
                    work.slopes[k] + work.slopes[j] + rate * abs(table[k, TIME] - table[j, TIME])
                )
                for i in range(len(samples)):
                    change[i, j] += work.inverse[i, k] * (work.residual[k, j] * slope)


@inlined
def _change(
    solver: Solver, model: Linearisation, work: _Work, a: int, change: Packs, correlated: bool
) -> None:
    _along(solver, model.shifts[a], GRADIENTS + solver.scores, work.shares, work.slopes)
    for i in range(len(change)):
        for j in range(len(change)):
            change[i, j] = 2.0 * work.inverse[i, j] * work.slopes[j]
    if correlated:
        _add_correlated(solver, model, work, a, change)


@inlined
def _add_pairs(effects: np.ndarray, learnt: Packs, of_covariance: bool, terms: Packs) -> None:
    """What the effects on the mean, or those on Ω, give among themselves."""
    for i in range(len(effects)):
        for j in range(len(effects)):
            one, other = effects[i], effects[j]
            a, b = one.quantity, other.quantity
            if b > a:
                break
            term = one.rate * other.rate * learnt[one.row, other.row]
            if of_covariance:
                term *= 0.5 * learnt[one.column, other.column]
            terms[a, b] = terms[b, a] = terms[a, b] + term


@inlined
def _add_with_covariance(
    model: Linearisation, work: _Work, a: int, change: Packs, diagonal: bool, terms: Packs
) -> None:
    """If dV is `diagonal`, `slopes` holds half of it."""
    lefts = work.solved_jacobian if diagonal else work.jacobian
    for q in range(len(model.covariance)):
        if diagonal:
            for j in range(len(change)):
                work.solved[j] = 2.0 * work.slopes[j] * work.solved_jacobian[q, j]
        else:
            multiply(change, work.solved_jacobian[q], work.solved)
        for i in range(len(model.on_covariance)):
            effect = model.on_covariance[i]
            if effect.row == q:
                b, term = effect.quantity, dot(lefts[effect.column], work.solved)
                terms[a, b] = terms[b, a] = terms[a, b] + 0.5 * effect.rate * term


@inlined
def _half_trace(left: Packs, right: Packs) -> Pack:
    total = splat(0.0)
    for i in range(len(left)):
        total += dot(left[i], right[:, i])
    return 0.5 * total


@step
def _add_terms(
    solver: Solver, model: Linearisation, work: _Work, means: Packs, spreads: Packs
) -> None:
    _scale_samples(solver, work)
    correlated = _correlate(solver, model, work)
    _invert_covariance(model, work, correlated)
    _add_pairs(model.on_mean, work.learnt, False, means)
    _add_pairs(model.on_covariance, work.learnt, True, spreads)
    for i, a in enumerate(model.moving):
        _change(solver, model, work, a, work.changes[i], correlated)
        if i < model.curving:
            _add_curvature(solver, model, work, a, work.changes[i])
        diagonal = i >= model.curving and not correlated
        _add_with_covariance(model, work, a, work.changes[i], diagonal, spreads)
        for j, b in enumerate(model.moving[: i + 1]):
            spreads[a, b] = spreads[b, a] = spreads[a, b] + _half_trace(
                work.changes[i], work.changes[j]
            )


@kernel
def first_order_terms(
    solver: Solver, record: Record, model: Linearisation, cases: Cases, terms: np.ndarray
) -> bool:
    """Fills (packs, parts, p, p, LANES) with the mean and covariance terms, or their sum.

    Returns whether any case failed.
    """
    bind(solver, record)
    work, found = _new_work(model, len(record.rows)), as_packs(terms)
    check = splat(0.0)
    for pack in range(len(found)):
        load_case(solver, cases, pack)
        run(solver, 0)
        for part in range(found.shape[1]):
            clear(found[pack, part])
        _add_terms(solver, model, work, found[pack, 0], found[pack, found.shape[1] - 1])
        for a in range(found.shape[2]):
            check += found[pack, 0, a, a] + found[pack, found.shape[1] - 1, a, a]
    return any_lane(~is_finite(check))
