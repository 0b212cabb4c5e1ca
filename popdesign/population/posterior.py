"""Fitting a proposal and an effort to one subject's observations.

Nothing here sees the subject's true random effects. The error bracket depends on that.
"""

import math
from typing import NamedTuple

import numpy as np

from popdesign.model.frame import bind, copy_subject, inputs
from popdesign.model.layout import Record, Solver
from popdesign.population.efforts import Effort
from popdesign.population.nodes import (
    LOG_WEIGHT,
    PLACE,
    SPENT,
    VOLUME,
    WEIGHT,
    Nodes,
    Weights,
    new_nodes,
    weigh_lattices,
)
from popdesign.population.prior import Prior
from popdesign.population.proposal import (
    MOST_COMPONENTS,
    Proposal,
    new_proposal,
    node_density,
    shape_component,
    shift_at_random,
    standardised,
)
from popdesign.population.readouts import FINE, ROUGH
from popdesign.population.search import POSITION, Search, descend, new_search
from popdesign.runtime.draws import mixed, uniform
from popdesign.runtime.jit import allocating, inlined, step
from popdesign.runtime.linear import add_outer, clear, dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    copy,
    exp,
    fill,
    is_finite,
    lane,
    lane_max,
    lane_sum,
    log,
    maximum,
    normal_quantile,
    splat,
    where,
    with_lane,
)

_COVERED = math.log(0.25)  # the most that one node should carry
_NEGLIGIBLE = -10.0  # the log of a mode's mass against the heaviest
_RESTART_COST = 40  # in packs of nodes


@step
def find_modes(search: Search, prior: Prior) -> tuple[Pack, Pack]:
    """From the search's position. Returns the rough misfit and the log of each mode's mass."""
    misfit = descend(search, prior, ROUGH, 0.1, 40)
    mass = -descend(search, prior, FINE, 0.1, 20)
    for i in range(len(search.covariance)):
        mass += log(search.scratch[i, i])
    return misfit, where(is_finite(mass), mass, -math.inf)


@step
def take_mode(proposal: Proposal, component: int, search: Search, index: int, scale: float) -> None:
    for i in range(len(search.covariance)):
        proposal.means[component, i] = lane(search.best[POSITION, i], index)
        for j in range(i + 1):
            search.trial[i, j] = lane(search.covariance[i, j], index) * (scale * scale)
    shape_component(proposal, component, search.trial[: len(search.covariance)])


@inlined
def _node_share(proposal: Proposal, search: Search, masses: Pack) -> Pack:
    """The log of the posterior's share that a node at each lane's mode would carry."""
    size, volume = len(search.covariance), node_density(proposal, search.best[POSITION])
    for i in range(size):
        volume *= search.scratch[i, i] * math.sqrt(2 * math.pi)
    return masses - log(volume)


@step
def _restart(search: Search, prior: Prior, key: int) -> Pack:
    """Eight searches, each under a prior moved elsewhere. They end in other modes, or along ridges."""
    position, centre = search.best[POSITION], search.centre
    for i in range(len(position)):
        draws = splat(0.5)
        for pair in range(LANES // 2):
            u = uniform(key, i * LANES + pair)
            draws = with_lane(with_lane(draws, 2 * pair, u), 2 * pair + 1, 1.0 - u)
        position[i] = centre[i] = 1.8 * normal_quantile(0.04 + 0.92 * draws)
    return find_modes(search, prior)[1] + 0.5 * dot(centre, centre) - dot(centre, position)


@step
def _add_modes(
    proposal: Proposal, masses: np.ndarray, search: Search, found: Pack, effort: Effort
) -> None:
    heaviest = max(lane_max(found), masses[0])
    while proposal.count[0] < MOST_COMPONENTS:
        _share_nodes(proposal, masses, effort.level)
        needed = _node_share(proposal, search, found - heaviest) > _COVERED
        found = where(needed, found, -math.inf)
        mass, count = lane_max(found), proposal.count[0]
        if not mass > heaviest + _NEGLIGIBLE:
            return
        index = 0
        while lane(found, index) != mass:
            index += 1
        take_mode(proposal, count, search, index, effort.scale)
        masses[count], proposal.count[0] = mass, count + 1
        found = with_lane(found, index, -math.inf)


@inlined
def _share_nodes(proposal: Proposal, masses: np.ndarray, level: int) -> None:
    """Each component's nodes go with the square root of its mass."""
    heaviest = masses[0]
    for component in range(proposal.count[0]):
        heaviest = max(heaviest, masses[component])
    for component in range(proposal.count[0]):
        lighter = heaviest - masses[component] if masses[component] < heaviest else 0.0
        proposal.levels[component] = max(level - int(min(lighter / 1.4, 4.0)), 0)


@step
def _refit(proposal: Proposal, component: int, table: Packs, scratch: Packs, scale: float) -> float:
    """Moves it towards the moments of its own nodes. Returns the log of their mass."""
    mean, root = proposal.means[component], proposal.roots[component]
    size = len(mean)
    offset, moved, covariance = scratch[0], scratch[1], scratch[2:]
    total, squares = splat(0.0), splat(0.0)
    fill(moved, 0.0)
    clear(covariance)
    for pack in range(len(table)):
        weight = table[pack, WEIGHT]
        total, squares = total + weight, squares + weight * weight
        for i in range(size):
            offset[i] = table[pack, PLACE + i] - mean[i]
            moved[i] += weight * offset[i]
        add_outer(covariance, offset, weight)
    mass = lane_sum(total)
    if mass < 1e-12:
        return math.log(1e-12)
    effective = mass * mass / lane_sum(squares)
    trust = effective / (effective + size + 1.0)
    for i in range(size):
        moved[i] = lane_sum(moved[i]) * (trust / mass)
        mean[i] += moved[i]
        for j in range(i + 1):
            seen = lane_sum(covariance[i, j]) * (trust / mass) - moved[i] * moved[j]
            covariance[i, j] = scale * scale * seen + (1.0 - trust) * dot(root[i], root[j])
    shape_component(proposal, component, covariance)
    return math.log(mass)


class Integrator(NamedTuple):
    """`search` holds eight subjects. The other parts hold the one being integrated."""

    search: Search
    restart: Search
    proposal: Proposal
    nodes: Nodes
    masses: np.ndarray


@step
def _refit_all(integrator: Integrator, scale: float) -> None:
    proposal, first = integrator.proposal, 0
    for component in range(proposal.count[0]):
        last = first + (1 << proposal.levels[component])
        own, scratch = integrator.nodes.table[first:last], integrator.restart.trial
        integrator.masses[component], first = _refit(proposal, component, own, scratch, scale), last


@inlined
def _surprise(proposal: Proposal, table: Packs, scale: float) -> float:
    """The total variation between the nodes' weights and those of the normal approximation."""
    size, total, apart = proposal.means.shape[1], splat(0.0), splat(0.0)
    for pack in range(len(table)):
        position, distance = table[pack, PLACE : PLACE + size], splat(0.0)
        for axis in range(size):
            t = standardised(proposal, 0, position, axis)
            distance += t * t
        normal = exp(maximum(-0.5 * scale * scale * distance, -300.0)) * table[pack, VOLUME]
        table[pack, LOG_WEIGHT] = normal
        total += table[pack, LOG_WEIGHT]
    inverse = 1.0 / (lane_sum(total) + 1e-300)
    for pack in range(len(table)):
        apart += abs(table[pack, WEIGHT] - inverse * table[pack, LOG_WEIGHT])
    return 0.5 * lane_sum(apart)


@inlined
def _weigh_freely(integrator: Integrator, prior: Prior, level: int, key: int) -> Weights:
    proposal = integrator.proposal
    _share_nodes(proposal, integrator.masses, level)
    shift_at_random(proposal, key)
    return weigh_lattices(integrator.nodes, prior, proposal, proposal.means[0], np.int64(-1))


@step
def _look_further(
    integrator: Integrator, prior: Prior, effort: Effort, index: int, key: int
) -> None:
    copy_subject(integrator.search.solver, index, integrator.restart.solver)
    integrator.nodes.report[SPENT] += _RESTART_COST * effort.restarts
    for attempt in range(effort.restarts):
        found = _restart(integrator.restart, prior, mixed(key, attempt))
        _add_modes(integrator.proposal, integrator.masses, integrator.restart, found, effort)


@step
def _explore(integrator: Integrator, prior: Prior, effort: Effort, key: int) -> Weights:
    """For a posterior that is far from normal: more nodes, and components refitted to them."""
    level = min(effort.level + 1, effort.top_level)
    while True:
        _refit_all(integrator, effort.scale)
        weights = _weigh_freely(integrator, prior, level, mixed(key, level))
        if weights.effective >= effort.effective or level >= effort.top_level:
            return weights
        level = min(
            level + (2 if 3 * weights.effective < effort.effective else 1), effort.top_level
        )


@inlined
def weigh_subject(
    integrator: Integrator,
    prior: Prior,
    effort: Effort,
    index: int,
    modes: tuple[Pack, Pack],
    key: int,
) -> Weights:
    """Leaves a proposal for the subject in this lane of the search, and nodes from it."""
    search, _, proposal, nodes, masses = integrator
    copy_subject(search.solver, index, nodes.solver)
    take_mode(proposal, np.int64(0), search, index, effort.scale)
    masses[0], proposal.count[0] = lane(modes[1], index), 1
    samples = search.solver.row_count
    plausible = 2.0 * lane(modes[0], index) < samples + 4.4 * math.sqrt(samples) + 5.5  # χ², 99.9%
    looked = effort.wary or not plausible
    if looked:
        _look_further(integrator, prior, effort, index, mixed(key, -1))
    weights = _weigh_freely(integrator, prior, effort.level, key)
    if proposal.count[0] == 1:
        surprise = _surprise(proposal, nodes.table[: weights.packs], effort.scale)
        if surprise < effort.unease:
            return weights
        if not (looked or surprise < effort.surprise):
            _look_further(integrator, prior, effort, index, mixed(key, -1))
            if proposal.count[0] > 1:
                _weigh_freely(integrator, prior, effort.level, mixed(key, -4))
    return _explore(integrator, prior, effort, mixed(key, -3))


@allocating
def new_integrator(
    solvers: tuple[Solver, ...],
    record: Record,
    prior: Prior,
    effort: Effort,
    generators: np.ndarray,
    report: np.ndarray,
) -> Integrator:
    """The solvers are two for curvature, then at least one for the likelihood. All get bound."""
    for solver in solvers:
        bind(solver, record)
        copy(prior.inputs, inputs(solver))
    random = len(prior.root)
    return Integrator(
        new_search(solvers[0], random),
        new_search(solvers[1], random),
        new_proposal(random, generators),
        new_nodes(solvers[2], prior, MOST_COMPONENTS << effort.top_level, report),
        np.empty(MOST_COMPONENTS),
    )
