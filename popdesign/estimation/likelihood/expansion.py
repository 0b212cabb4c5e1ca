"""Each subject's log joint density as a quadratic in its latent variables, at many points.

Integrating the quadratic gives every approximate objective. They differ only in where it is
taken, and in which density and curvature the compiled model supplies.
"""

import math
from typing import NamedTuple

import numpy as np

from popdesign.estimation.likelihood.cohort import Cohort, Group
from popdesign.estimation.likelihood.coordinates import Points
from popdesign.estimation.likelihood.densities import HOLD
from popdesign.model.compiled import CompiledModel
from popdesign.model.frame import bind, inputs, rows, run
from popdesign.model.layout import OBSERVED, Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.prior import Prior
from popdesign.population.readouts import FINE, ROUGH
from popdesign.population.search import (
    CURVATURE,
    GRADIENT,
    POSITION,
    Search,
    descend,
    evaluate,
    new_search,
    place,
)
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import dot, factorise, invert, multiply
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    copy,
    fill,
    is_finite,
    log,
    maximum,
    minimum,
    splat,
    where,
)
from popdesign.runtime.threads import stop_flag

# Objectives are differenced, so they need more digits than information does.
SOLVER_TOLERANCE = 1e-8
_JOINT, _MARGINAL, _CENTRE = range(3)


class Plan(NamedTuple):
    hold: bool  # whether the residual variance is the typical subject's
    last: int  # the readout whose curvature counts
    search: bool = True  # for the mode; else the quadratic is taken at the start
    rough: bool = False  # whether the search starts on the rough residuals


class Expansions(NamedTuple):
    """Points first, then subjects. Densities are -2 log, and infinite where the model fails."""

    joint: np.ndarray
    marginal: np.ndarray
    centres: np.ndarray  # the latent variables at the quadratic's minimum
    roots: np.ndarray  # the Cholesky factor of its inverse curvature


@inlined
def _newton_move(search: Search, point: Packs, move: Packs) -> Pack:
    """Returns twice the fall that it promises."""
    invert(point[CURVATURE:], search.covariance, search.scratch)
    multiply(search.covariance, point[GRADIENT], move)
    return dot(move, point[GRADIENT])


@step
def _polish(search: Search, prior: Prior, value: Pack, move: Packs, noise: float) -> None:
    """Steps of Barzilai and Borwein's length, which go on where values are too close to compare."""
    best, trial, length = search.best, search.trial, splat(1.0)
    lanes = is_finite(value)
    for _ in range(50):
        promised = _newton_move(search, best, move)
        lanes &= promised * length > noise * noise
        if not any_lane(lanes):
            return
        for i in range(len(move)):
            trial[POSITION, i] = where(lanes, best[POSITION, i] - length * move[i], 0.0)
        tried = evaluate(search, prior, np.int64(FINE), trial)
        kept = lanes & (tried <= value + noise)
        secant = length * promised / (promised - dot(move, trial[GRADIENT]))
        length = where(kept, minimum(maximum(abs(secant), 0.05), 4.0), 0.1 * length)
        value = where(kept, tried, value)
        for i in range(best.shape[0]):
            for j in range(len(move)):
                best[i, j] = where(kept, trial[i, j], best[i, j])


@step
def _begin(search: Search, prior: Prior, hold: bool, start: Packs) -> None:
    position = search.best[POSITION]
    copy(prior.inputs, inputs(search.solver))
    if hold:
        fill(position, 0.0)
        place(search.solver, prior, position)
        run(search.solver, HOLD)
    for i in range(len(position)):
        offset = start[i] - prior.inputs[i] - dot(prior.root[i, :i], position)
        position[i] = offset / prior.root[i, i]


@step
def _summarise(search: Search, prior: Prior, plan: Plan, move: Packs, found: Packs) -> None:
    best, size = search.best, len(move)
    value = evaluate(search, prior, plan.last, best)
    fall = _newton_move(search, best, move)
    if plan.search:  # a mode on a kink has a slope, yet nothing is lower
        fall = splat(0.0)
        fill(move, 0.0)
    root = search.trial[:size]
    factorise(search.covariance, root, search.scratch)
    marginal = 2.0 * value - fall
    for i in range(size):
        marginal -= 2.0 * log(root[i, i])
        move[i] = best[POSITION, i] - move[i]
        found[_CENTRE + i] = prior.inputs[i] + dot(prior.root[i, : i + 1], move)
        for j in range(size):
            found[_CENTRE + size * (i + 1) + j] = dot(prior.root[i, : i + 1], root[:, j])
    found[_JOINT], found[_MARGINAL] = 2.0 * value, where(is_finite(marginal), marginal, math.inf)


@kernel
def _expand(
    solver: Solver,
    record: Record,
    prior: Prior,
    cases: Cases,
    outcomes: np.ndarray,
    points: Points,
    plan: Plan,
    starts: np.ndarray,
    found: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Overwrites the prior's inputs and root."""
    bind(solver, record)
    size, noise = len(prior.root), 1e-9 if solver.linear else 1e-6
    search, move = new_search(solver, size), as_packs(np.empty((size, LANES)))
    for pack in range(len(outcomes)):
        load_case(solver, cases, pack)
        copy(as_packs(outcomes)[pack], rows(solver)[:, OBSERVED])
        for k in range(len(found)):
            if stop[0]:
                return
            copy(points.inputs[k], prior.inputs)
            for i in range(size):
                copy(points.roots[k, i], prior.root[i])
            _begin(search, prior, plan.hold, as_packs(starts)[min(k, len(starts) - 1), pack])
            if plan.rough:
                descend(search, prior, np.int64(ROUGH), 0.1, np.int64(40))
            if plan.search:
                value = descend(search, prior, np.int64(FINE), 1e-3, np.int64(200))
                _polish(search, prior, value, move, noise)
            _summarise(search, prior, plan, move, as_packs(found)[k, pack])


def precise_solver(group: Group, model: CompiledModel) -> Solver:
    solver = group.course.solver(model)
    if not model.linear:
        solver["tolerance"] = SOLVER_TOLERANCE
    return solver


def _of_group(
    group: Group, model: CompiledModel, points: Points, plan: Plan, starts: np.ndarray
) -> np.ndarray:
    course, packs = group.course, len(group.outcomes)
    prior, size = course.trial.population.prior, starts.shape[2]
    lanes = group.places.take(np.arange(packs * LANES), mode="clip").reshape(packs, LANES)
    own = np.ascontiguousarray(starts[:, lanes].transpose(0, 1, 3, 2))
    found = np.empty((len(points.inputs), packs, _CENTRE + size * (size + 1), LANES))
    prior = prior._replace(inputs=prior.inputs.copy(), root=prior.root.copy())
    setting = precise_solver(group, model), course.record, prior, group.cases, group.outcomes
    _expand(*setting, points, plan, own, found, stop_flag())
    return found.transpose(0, 1, 3, 2).reshape(len(found), packs * LANES, -1)[:, : group.size]


def expand(
    cohort: Cohort, model: CompiledModel, points: Points, plan: Plan, starts: np.ndarray
) -> Expansions:
    """`starts` holds latent variables: (points or 1, subjects, random)."""
    count, size = len(points.inputs), cohort.population.random
    parts = cohort.each(
        lambda number: _of_group(cohort.groups[number], model, points, plan, starts),
        count * (size + 1) * (10 if plan.search else 1),
    )
    table = cohort.joined(parts, axis=1)
    centres, roots = np.split(table[..., _CENTRE:], [size], axis=2)
    shape = count, len(cohort), size, size
    return Expansions(table[..., _JOINT], table[..., _MARGINAL], centres, roots.reshape(shape))


def typical_starts(cohort: Cohort, points: Points) -> np.ndarray:
    return points.inputs[:, None, : cohort.population.random].repeat(len(cohort), 1)


def at_modes(cohort: Cohort, model: CompiledModel, point: Points, plan: Plan) -> Expansions:
    """At each subject's highest mode, sought from the typical subject and from 2 SD around it."""
    offsets = 2 * point.roots[0].T
    offsets = np.vstack([np.zeros((1, len(offsets))), offsets, -offsets])
    typical = typical_starts(cohort, point)
    around = point.repeated(len(offsets)), plan._replace(rough=True), typical + offsets[:, None]
    tries = expand(cohort, model, point, plan, typical), expand(cohort, model, *around)
    found = Expansions(*map(np.concatenate, zip(*tries, strict=True)))
    highest = np.argmax(found.joint <= found.joint.min(0) + 1e-5, axis=0)
    return Expansions(*(part[highest, np.arange(len(cohort))][None] for part in found))
