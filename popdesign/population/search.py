"""The mode of each lane's posterior, and the curvature there, in standard normal coordinates."""

from typing import NamedTuple

import numpy as np

from popdesign.model.frame import inputs, run, totals
from popdesign.model.layout import Solver
from popdesign.population.prior import Prior
from popdesign.runtime.jit import allocating, inlined, step
from popdesign.runtime.linear import dot, invert, multiply
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    copy,
    is_finite,
    minimum,
    splat,
    sqrt,
    where,
)

_LONGEST_STEP = 2.5
# A point is (2 + random, random) packs: its position, its gradient, then its curvature.
POSITION, GRADIENT, CURVATURE = range(3)


class Search(NamedTuple):
    solver: Solver
    best: Packs
    trial: Packs
    covariance: Packs
    scratch: Packs
    centre: Packs  # of the prior


@allocating
def new_search(solver: Solver, random: int) -> Search:
    points = as_packs(np.zeros((4, CURVATURE + random, random, LANES)))
    return Search(solver, points[0], points[1], points[2, CURVATURE:], points[3], points[2, 0])


@inlined
def place(solver: Solver, prior: Prior, position: Packs) -> Pack:
    """Sets the latent inputs. Returns the squared distance from the typical subject."""
    values = inputs(solver)
    for i in range(len(position)):
        values[i] = prior.inputs[i] + dot(prior.root[i, : i + 1], position)
    return dot(position, position)


@step
def _whiten(root: np.ndarray, sums: Packs, point: Packs, half: Packs) -> None:
    size = len(root)
    for i in range(size):
        for j in range(size):
            total = splat(0.0)
            for k in range(j, size):
                high = max(i, k)
                total += sums[1 + size + high * (high + 1) // 2 + min(i, k)] * root[k, j]
            half[j, i] = total
    for i in range(size):
        point[GRADIENT, i] = dot(root[i:, i], sums[1 + i :])
        for j in range(i + 1):
            point[CURVATURE + i, j] = dot(root[i:, i], half[j, i:]) + (i == j)


@step
def evaluate(search: Search, prior: Prior, readout: int, point: Packs) -> Pack:
    """Minus the log joint density, less the prior's constant; infinite where the model fails."""
    position = point[POSITION]
    place(search.solver, prior, position)
    run(search.solver, readout)
    sums = totals(search.solver)
    _whiten(prior.root, sums, point, search.scratch)
    value, check = sums[0], splat(0.0)
    for i in range(len(position)):
        offset = position[i] - search.centre[i]
        value += 0.5 * offset * offset
        point[GRADIENT, i] += offset
        check += point[GRADIENT, i] + point[CURVATURE + i, i]
    return where(is_finite(value + check), value, np.inf)


@step
def _propose(search: Search, damping: Pack) -> Pack:
    """A damped Newton step, into `trial`. Returns the fall that it promises, twice."""
    best, trial, size = search.best, search.trial, len(search.covariance)
    for i in range(size):
        copy(best[CURVATURE + i], trial[CURVATURE + i])
        trial[CURVATURE + i, i] += damping
    invert(trial[CURVATURE:], search.covariance, search.scratch)
    move = trial[GRADIENT]
    multiply(search.covariance, best[GRADIENT], move)
    scale = minimum(_LONGEST_STEP / sqrt(dot(move, move) + 1e-300), 1.0)
    for i in range(size):
        trial[POSITION, i] = best[POSITION, i] - scale * move[i]
    return dot(move, best[GRADIENT])


@step
def _stiffness(search: Search) -> Pack:
    """The curvature along the last step: this much more damping halves it."""
    best, trial = search.best, search.trial
    slope, length = splat(0.0), splat(1e-300)
    for i in range(len(search.covariance)):
        move = best[POSITION, i] - trial[POSITION, i]
        slope, length = slope + move * best[GRADIENT, i], length + move * move
    return slope / length


@step
def descend(search: Search, prior: Prior, readout: int, tolerance: float, steps: int) -> Pack:
    """Levenberg and Marquardt's method from `best`. Returns the value where it ends."""
    best, trial = search.best, search.trial
    value, damping = evaluate(search, prior, readout, best), splat(0.0)
    lanes = is_finite(value)
    for _ in range(steps):
        lanes &= _propose(search, damping) * (1.0 + damping) > tolerance
        if not any_lane(lanes):
            break
        for i in range(best.shape[1]):
            trial[POSITION, i] = where(lanes, trial[POSITION, i], search.centre[i])
        tried = evaluate(search, prior, readout, trial)
        better = lanes & (tried <= value)
        damping = where(better, 0.1 * damping, damping + _stiffness(search))
        value = where(better, tried, value)
        for i in range(best.shape[0]):
            for j in range(best.shape[1]):
                best[i, j] = where(better, trial[i, j], best[i, j])
    invert(best[CURVATURE:], search.covariance, search.scratch)
    return value
