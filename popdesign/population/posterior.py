"""Fitting a proposal and an effort to one subject's observations.

Nothing here sees the subject's true random effects. The error bracket depends on that.
"""

import math
from typing import NamedTuple

import numpy as np

from popdesign.model.frame import bind, copy_subject, inputs
from popdesign.model.layout import Record, Solver
from popdesign.population.efforts import RESTART_COST, Effort
from popdesign.population.modes import add_modes, scattered_modes, share_nodes, take_mode
from popdesign.population.nodes import (
    SPENT,
    Nodes,
    Weights,
    new_nodes,
    weigh_lattices,
)
from popdesign.population.prior import Prior
from popdesign.population.proposal import (
    Proposal,
    new_proposal,
    shift_at_random,
)
from popdesign.population.refitting import refit, surprise_of
from popdesign.population.search import Search, new_search
from popdesign.runtime.draws import mixed
from popdesign.runtime.jit import allocating, inlined, step
from popdesign.runtime.packs import (
    Pack,
    copy,
    lane,
)


class Integrator(NamedTuple):
    """`search` holds eight subjects. The other parts hold the one being integrated."""

    search: Search
    restart: Search
    proposal: Proposal
    nodes: Nodes
    masses: np.ndarray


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
        new_proposal(random, effort.components, generators),
        new_nodes(solvers[2], prior, effort.components << effort.top_level, report),
        np.empty(effort.components),
    )


@step
def _refit_all(integrator: Integrator, weights: Weights, scale: float) -> None:
    proposal, first = integrator.proposal, 0
    for component in range(proposal.used[0]):
        last = first + (1 << proposal.levels[component])
        own, scratch = integrator.nodes.table[first:last], integrator.restart.trial
        share, first = refit(proposal, component, own, scratch, scale), last
        integrator.masses[component] = share + weights.log_scale + math.log(weights.total + 1e-300)


@inlined
def _weigh_shifted(integrator: Integrator, prior: Prior, key: int) -> Weights:
    proposal = integrator.proposal
    shift_at_random(proposal, key)
    return weigh_lattices(integrator.nodes, prior, proposal, proposal.means[0], np.int64(-1))


@inlined
def _weigh_freely(integrator: Integrator, prior: Prior, level: int, key: int) -> Weights:
    share_nodes(integrator.proposal, integrator.masses, level)
    return _weigh_shifted(integrator, prior, key)


@inlined
def turn_to(integrator: Integrator, index: int, scale: float) -> None:
    """Makes the subject in this lane of the search the one being integrated, about its mode."""
    search, _, proposal, nodes, _ = integrator
    copy_subject(search.solver, index, nodes.solver)
    take_mode(proposal, np.int64(0), search, index, scale)


@step
def _look_further(
    integrator: Integrator, prior: Prior, effort: Effort, index: int, key: int
) -> None:
    copy_subject(integrator.search.solver, index, integrator.restart.solver)
    integrator.nodes.report[SPENT] += RESTART_COST * effort.restarts
    for attempt in range(effort.restarts):
        found = scattered_modes(integrator.restart, prior, mixed(key, attempt))
        add_modes(integrator.proposal, integrator.masses, integrator.restart, found, effort)


@step
def _explore(
    integrator: Integrator, prior: Prior, effort: Effort, weights: Weights, key: int
) -> Weights:
    """For a posterior that is far from normal: more nodes, and components refitted to them."""
    level = min(effort.level + 1, effort.top_level)
    while True:
        _refit_all(integrator, weights, effort.scale)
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
    turn_to(integrator, index, effort.scale)
    masses[0], proposal.used[0] = lane(modes[1], index), 1
    samples = search.solver.row_count
    plausible = 2.0 * lane(modes[0], index) < samples + 4.4 * math.sqrt(samples) + 5.5  # χ², 99.9%
    looked = effort.wary or not plausible
    if looked:
        _look_further(integrator, prior, effort, index, mixed(key, -1))
    weights = _weigh_freely(integrator, prior, effort.level, key)
    if proposal.used[0] == 1:
        surprise = surprise_of(proposal, nodes.table[: weights.packs], effort.scale)
        if surprise < effort.unease:
            return weights
        if not (looked or surprise < effort.surprise):
            _look_further(integrator, prior, effort, index, mixed(key, -1))
            if proposal.used[0] > 1:
                weights = _weigh_freely(integrator, prior, effort.level, mixed(key, -4))
    return _explore(integrator, prior, effort, weights, mixed(key, -3))


@step
def weigh_deeper(
    integrator: Integrator, prior: Prior, effort: Effort, index: int, key: int
) -> Weights:
    """Adds to the proposal that a lesser effort has left, and draws fresh nodes from it."""
    _look_further(integrator, prior, effort, index, mixed(key, -1))
    weights = _weigh_freely(integrator, prior, effort.level, key)
    return _explore(integrator, prior, effort, weights, mixed(key, -3))


@step
def weigh_finer(integrator: Integrator, prior: Prior, most: Effort, key: int) -> Weights:
    """Twice as many fresh nodes from the proposal as it stands."""
    proposal = integrator.proposal
    for component in range(proposal.used[0]):
        proposal.levels[component] = min(proposal.levels[component] + 1, most.top_level)
    return _weigh_shifted(integrator, prior, key)
