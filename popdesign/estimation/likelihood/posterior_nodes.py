"""Weighted nodes for each subject's posterior, kept for use at other parameter values."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.estimation.likelihood.cohort import Group
from popdesign.estimation.likelihood.coordinates import Points
from popdesign.estimation.likelihood.expansion import precise_solver
from popdesign.model.frame import bind, copy_subject, inputs, rows, run, totals
from popdesign.model.layout import OBSERVED, Record, Solver
from popdesign.population import nodes as drawn
from popdesign.population.cases import Cases, load_case
from popdesign.population.efforts import Effort
from popdesign.population.failures import failed_subject
from popdesign.population.lattice import generators
from popdesign.population.modes import find_modes
from popdesign.population.posterior import new_integrator, weigh_subject
from popdesign.population.prior import Prior
from popdesign.population.readouts import DENSITY, EXPONENT, SQUARE
from popdesign.population.search import POSITION
from popdesign.runtime.draws import mixed
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    as_packs,
    copy,
    exp,
    fill,
    lane,
    lane_sum,
    log,
    splat,
    where,
)
from popdesign.runtime.threads import stop_flag

# A node: its posterior weight, its log joint density where it was drawn, then its position.
WEIGHT, BASE, PLACE = range(3)
_LIGHTEST = 1e-9  # weight that is worth keeping


class Nodes(NamedTuple):
    """Of a group. Subject i has the packs from `firsts[i]` up to `firsts[i + 1]`."""

    table: np.ndarray  # (packs, PLACE + random, LANES)
    firsts: np.ndarray
    log_density: np.ndarray  # marginal, where the nodes were drawn

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.log_density)), np.diff(self.firsts))


class Placement(NamedTuple):
    """Points first, then subjects. A node at z has the latent variables centre + root @ z."""

    centres: np.ndarray
    roots: np.ndarray


class Changes(NamedTuple):
    """From the base. Points first, then subjects."""

    log_likelihood: np.ndarray
    mean_log_joint: np.ndarray
    thinning: np.ndarray  # how many times fewer the nodes are worth there


@step
def _keep(source: Packs, table: np.ndarray, first: int) -> int:
    """Copies the nodes that matter, from this pack of the table on. Returns the next free pack."""
    count = first * LANES
    for pack in range(len(source)):
        for index in range(LANES):
            weight = lane(source[pack, drawn.WEIGHT], index)
            if weight > _LIGHTEST:
                node = table[count // LANES, :, count % LANES]
                node[WEIGHT], count = weight, count + 1
                for i in range(len(node) - PLACE):
                    node[PLACE + i] = lane(source[pack, drawn.PLACE + i], index)
    return (count + LANES - 1) // LANES


@kernel
def _draw(
    solvers: tuple[Solver, ...],
    record: Record,
    prior: Prior,
    effort: Effort,
    lattices: np.ndarray,
    cases: Cases,
    outcomes: np.ndarray,
    keys: np.ndarray,
    found: Nodes,
    first: int,
    report: np.ndarray,
    stop: np.ndarray,
) -> int:
    """From subject `first` on. Returns the one at which it failed or ran out of room, or -1."""
    integrator = new_integrator(solvers, record, prior, effort, lattices, report)
    search = integrator.search
    for pack in range(first // LANES, len(outcomes)):
        load_case(search.solver, cases, pack)
        copy(prior.inputs, inputs(search.solver))
        copy(as_packs(outcomes)[pack], rows(search.solver)[:, OBSERVED])
        fill(search.best[POSITION], 0.0)
        modes = find_modes(search, prior)
        for subject in range(max(pack * LANES, first), min((pack + 1) * LANES, len(keys))):
            key, at = mixed(keys[subject], 0), found.firsts[subject]
            weights = weigh_subject(integrator, prior, effort, subject % LANES, modes, key)
            if report[drawn.FATAL] or stop[0] or at + weights.packs > len(found.table):
                return subject
            found.log_density[subject] = weights.log_scale + math.log(weights.total)
            own = integrator.nodes.table[: weights.packs]
            found.firsts[subject + 1] = _keep(own, found.table, at)
    return -1


def draw_nodes(group: Group, point: Points, effort: Effort, key: int) -> Nodes:
    """Positions are standard normal under the prior."""
    course, population = group.course, group.course.trial.population
    prior = population.prior._replace(inputs=point.inputs[0], root=point.roots[0])
    solvers, report = course.integration_solvers(), drawn.new_report(population.random)
    solvers = (*solvers[:2], precise_solver(group, course.trial.likelihood), *solvers[3:])
    setting = solvers, course.record, prior, effort, generators(), group.cases, group.outcomes
    table = np.zeros((group.size << effort.level + 1, PLACE + population.random, LANES))
    found, at = Nodes(table, np.zeros(group.size + 1, np.int64), np.empty(group.size)), 0
    while (at := _draw(*setting, key + group.places, found, at, report, stop_flag())) >= 0:
        if report[drawn.FATAL] or stop_flag()[0]:
            raise failed_subject(course, group.cases, at, report)
        found = found._replace(table=np.concatenate([found.table, np.zeros_like(found.table)]))
    return found._replace(table=found.table[: found.firsts[-1]])


@inlined
def _log_joint(
    solver: Solver, mean: np.ndarray, root: np.ndarray, position: Packs
) -> tuple[Pack, Pack]:
    """At the solver's latent inputs, less constants. Also their squared distance from the mean."""
    for i in range(len(position)):
        offset = inputs(solver)[i] - mean[i] - dot(root[i, :i], position)
        position[i] = offset * (1.0 / root[i, i])
    run(solver, DENSITY)
    sums, distance = totals(solver), dot(position, position)
    return sums[EXPONENT] + 0.5 * (log(1.0 + sums[SQUARE]) - distance), distance


@step
def _weigh_subject(
    solver: Solver,
    table: Packs,
    prior: tuple[np.ndarray, np.ndarray],
    placed: tuple[np.ndarray, np.ndarray],
    position: Packs,
    as_base: bool,
) -> tuple[float, float, float]:
    (centre, root), volume = placed, 0.0
    for i in range(len(position)):
        volume += math.log(root[i, i] / prior[1][i, i])
    ratios, squares, logs, total = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for node in table:
        for i in range(len(position)):
            inputs(solver)[i] = centre[i] + dot(root[i, : i + 1], node[PLACE:])
        joint, distance = _log_joint(solver, prior[0], prior[1], position)
        if as_base:
            node[BASE] = joint + volume
        change = joint + volume - node[BASE]
        failed_far = (change != change) & (distance > drawn.NEGLIGIBLE_DISTANCE**2)
        counts = (node[WEIGHT] > 0.0) & ~failed_far
        ratio = where(change < -300.0, 0.0, exp(where(change > 300.0, 300.0, change)))
        ratios += where(counts, node[WEIGHT] * ratio, 0.0)
        squares += where(counts, node[WEIGHT] * ratio * ratio, 0.0)
        logs += where(counts, node[WEIGHT] * change, 0.0)
        total += node[WEIGHT]
    mass, mean = lane_sum(total), lane_sum(ratios) / lane_sum(total)
    return math.log(mean), lane_sum(logs) / mass, lane_sum(squares) / (mass * mean * mean)


@kernel
def _weigh(
    solvers: tuple[Solver, Solver],
    record: Record,
    cases: Cases,
    outcomes: np.ndarray,
    nodes: Nodes,
    points: Points,
    placement: Placement,
    as_base: bool,
    found: np.ndarray,
    stop: np.ndarray,
) -> None:
    eight, one = solvers
    bind(eight, record)
    bind(one, record)
    position = as_packs(np.empty((points.roots.shape[1], LANES)))
    for subject in range(found.shape[2]):
        load_case(eight, cases, subject // LANES)
        copy(as_packs(outcomes)[subject // LANES], rows(eight)[:, OBSERVED])
        copy_subject(eight, subject % LANES, one)
        table = as_packs(nodes.table)[nodes.firsts[subject] : nodes.firsts[subject + 1]]
        for k in range(found.shape[1]):
            if stop[0]:
                return
            copy(points.inputs[k], inputs(one))
            prior = points.inputs[k], points.roots[k]
            placed = placement.centres[k, subject], placement.roots[k, subject]
            copy(_weigh_subject(one, table, prior, placed, position, as_base), found[:, k, subject])


def weigh_nodes(
    group: Group, nodes: Nodes, points: Points, placement: Placement, as_base: bool = False
) -> np.ndarray:
    """(3, points, subjects), in the order of `Changes`. `as_base` makes this point the base."""
    course = group.course
    solvers = tuple(precise_solver(group, course.trial.likelihood) for _ in range(2))
    own = Placement(*(np.ascontiguousarray(part[:, group.places]) for part in placement))
    found = np.empty((3, len(points.inputs), group.size))
    setting = solvers, course.record, group.cases, group.outcomes
    _weigh(*setting, nodes, points, own, as_base, found, stop_flag())
    return found
