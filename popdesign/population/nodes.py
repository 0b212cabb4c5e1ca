"""Weighted nodes for one subject's posterior, and the complete-data score at each."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.model.frame import inputs, run, totals
from popdesign.model.layout import Solver
from popdesign.population.prior import Prior
from popdesign.population.proposal import Proposal, lattice_point, map_point, node_density
from popdesign.population.readouts import DENSITY, EXPONENT, SCORES, SQUARE
from popdesign.population.search import place
from popdesign.runtime.jit import allocating, inlined, step
from popdesign.runtime.linear import add_outer, dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    copy,
    exp,
    fill,
    lane,
    lane_max,
    lane_sum,
    maximum,
    splat,
    sqrt,
    where,
    with_lane,
)

# Where the model fails farther out than this, about one subject in a million is at stake.
NEGLIGIBLE_DISTANCE = 4.75
# A node: the exponent and factor of its weight, its volume, its position, then direct scores.
LOG_WEIGHT, WEIGHT, VOLUME, PLACE = range(4)
# A report: the lane, from 1, of a failure that matters; how many failures there were; the packs of
# nodes spent, and how many of them on rechecks; then the latent inputs of that failure.
FATAL, IGNORED, SPENT, SPENT_AGAIN, FAILED_INPUTS = range(5)


class Nodes(NamedTuple):
    solver: Solver
    table: Packs
    features: Packs
    score: Packs
    report: np.ndarray


class Weights(NamedTuple):
    packs: int
    log_scale: float  # the marginal density is exp(log_scale) * total
    total: float
    effective: float  # the number of equal nodes that they are worth


def new_report(random: int) -> np.ndarray:
    return np.zeros(FAILED_INPUTS + random)


@allocating
def new_nodes(solver: Solver, prior: Prior, packs: int, report: np.ndarray) -> Nodes:
    size = len(prior.root) + solver.scores
    table = as_packs(np.empty((packs, PLACE + size, LANES)))
    vectors = as_packs(np.empty((size + 1 + prior.quantities, LANES)))
    return Nodes(solver, table, vectors[: size + 1], vectors[size + 1 :], report)


@inlined
def out_of_reach(position: Packs) -> Pack:
    """Under 1e-13 of the prior lies beyond, where solvers are slow and models break."""
    return ~(dot(position, position) < 56.0 + 3.0 * len(position))


@inlined
def _reach(proposal: Proposal) -> Pack:
    """Real data, or poor parameter values, can put a posterior far beyond the prior's bulk."""
    radius = sqrt(dot(proposal.means[0], proposal.means[0])) + 5.0
    return radius * radius


@step
def report_failure(report: np.ndarray, solver: Solver, lanes: Pack, distance: Pack) -> None:
    report[IGNORED] += lane_sum(lanes)
    fatal = lanes & (distance < NEGLIGIBLE_DISTANCE**2)
    for index in range(LANES):
        if lane(fatal, index) and not report[FATAL]:
            report[FATAL] = index + 1
            for i in range(len(report) - FAILED_INPUTS):
                report[FAILED_INPUTS + i] = lane(inputs(solver)[i], index)


@inlined
def weigh_node(nodes: Nodes, prior: Prior, node: Packs, spacing: Pack, reach: Pack) -> None:
    """`spacing` is the volume that the node stands for. Within a squared `reach`, all count."""
    solver, random = nodes.solver, len(prior.root)
    position = node[PLACE : PLACE + random]
    unused = out_of_reach(position) & ~(dot(position, position) < reach)
    for i in range(random):
        position[i] = where(unused, 0.0, position[i])
    distance = place(solver, prior, position)
    run(solver, DENSITY)
    sums = totals(solver)
    scores = dot(sums[SCORES:], sums[SCORES:])
    sound = (sums[EXPONENT] < -1e4) | (sums[EXPONENT] + scores < math.inf)
    failed = ~(unused | sound)
    if any_lane(failed):
        report_failure(nodes.report, solver, failed, distance)
    unused |= failed
    node[LOG_WEIGHT] = where(unused, -math.inf, sums[EXPONENT] - 0.5 * distance)
    node[WEIGHT] = where(unused, 0.0, sqrt(1.0 + sums[SQUARE]) * spacing)
    node[VOLUME] = where(unused, 0.0, spacing)
    copy(sums[SCORES:], node[PLACE + random :])


@inlined
def _normalise(table: Packs, random: int) -> Weights:
    highest, total, squares = splat(-1e300), splat(0.0), splat(0.0)
    for pack in range(len(table)):
        highest = maximum(highest, table[pack, LOG_WEIGHT])
    top = lane_max(highest)
    for pack in range(len(table)):
        fall = table[pack, LOG_WEIGHT] - top
        table[pack, WEIGHT] *= where(fall > -150.0, exp(fall), 0.0)
        total += table[pack, WEIGHT]
    mass = lane_sum(total)
    scale = 1.0 / mass if mass > 0 else 0.0
    for pack in range(len(table)):
        table[pack, WEIGHT] *= scale
        squares += table[pack, WEIGHT] * table[pack, WEIGHT]
    effective = 1.0 / lane_sum(squares) if mass > 0 else 0.0
    return Weights(len(table), top - 0.5 * random * math.log(2 * math.pi), mass, effective)


@step
def weigh_lattices(
    nodes: Nodes, prior: Prior, proposal: Proposal, truth: Packs, holder: int
) -> Weights:
    """If `holder` is a component, its first node is `truth` itself, free of rounding."""
    random, count = len(prior.root), 0
    for component in range(proposal.used[0]):
        for pack in range(1 << proposal.levels[component]):
            position = nodes.table[count, PLACE : PLACE + random]
            volume = lattice_point(proposal, component, pack, position)
            if proposal.used[0] > 1:
                volume = 1.0 / node_density(proposal, position)
            if pack == 0 and component == holder:
                for i in range(random):
                    position[i] = with_lane(position[i], 0, truth[i])
            nodes.table[count, VOLUME], count = volume, count + 1
    reach = _reach(proposal)
    for pack in range(count):
        weigh_node(nodes, prior, nodes.table[pack], nodes.table[pack, VOLUME], reach)
    nodes.report[SPENT] += count
    return _normalise(nodes.table[:count], random)


@step
def weigh_rule(nodes: Nodes, prior: Prior, proposal: Proposal, rule: Packs) -> Weights:
    """A rule's packs hold a volume and then a point, which the first component maps."""
    random, reach = len(prior.root), _reach(proposal)
    for pack in range(len(rule)):
        position = nodes.table[pack, PLACE : PLACE + random]
        copy(rule[pack, 1:], position)
        map_point(proposal, 0, position)
        weigh_node(nodes, prior, nodes.table[pack], rule[pack, 0] / proposal.heights[0], reach)
    return _normalise(nodes.table[: len(rule)], random)


@inlined
def complete_score(nodes: Nodes, prior: Prior, node: Packs) -> None:
    random, features = len(prior.root), nodes.features
    for i in range(random):
        features[i] = dot(prior.whitener[i, i:], node[PLACE + i :])
    features[random] = 1.0
    for i in range(random + 1, len(features)):
        features[i] = where(node[WEIGHT] > 0.0, node[PLACE + i - 1], 0.0)
    fill(nodes.score, 0.0)
    for k in range(len(prior.terms)):
        product = features[prior.terms[k, 1]] * features[prior.terms[k, 2]]
        nodes.score[prior.terms[k, 0]] += prior.coefficients[k] * product


@step
def average_score(
    nodes: Nodes, prior: Prior, packs: int, mean: Packs, squares: Packs, weight: float
) -> None:
    """The posterior mean, in every lane. Adds `weight` times the mean square to `squares`."""
    fill(mean, 0.0)
    for pack in range(packs):
        node = nodes.table[pack]
        complete_score(nodes, prior, node)
        for a in range(len(mean)):
            mean[a] += node[WEIGHT] * nodes.score[a]
        if weight:
            add_outer(squares, nodes.score, weight * node[WEIGHT])
    for a in range(len(mean)):
        mean[a] = lane_sum(mean[a])
