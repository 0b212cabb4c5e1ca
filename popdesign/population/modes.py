"""Finding a posterior's modes and ridges, and giving each a component of the proposal."""

import math

import numpy as np

from popdesign.population.efforts import Effort
from popdesign.population.prior import Prior
from popdesign.population.proposal import (
    Proposal,
    node_density,
    shape_component,
)
from popdesign.population.readouts import FINE, ROUGH
from popdesign.population.search import POSITION, Search, descend
from popdesign.runtime.draws import uniform
from popdesign.runtime.jit import inlined, step
from popdesign.runtime.linear import dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    is_finite,
    lane,
    lane_max,
    log,
    normal_quantile,
    splat,
    where,
    with_lane,
)

_COVERED = math.log(0.25)  # the most that one node should carry
_NEGLIGIBLE = -10.0  # the log of a mode's mass against the heaviest


@step
def find_modes(search: Search, prior: Prior) -> tuple[Pack, Pack]:
    """From the search's position. Returns the rough misfit and the log of each mode's mass."""
    misfit = descend(search, prior, ROUGH, 0.1, 40)
    mass = -descend(search, prior, FINE, 0.1, 20)
    for i in range(len(search.covariance)):
        mass += log(search.scratch[i, i])
    return misfit, where(is_finite(mass), mass, -math.inf)


@step
def scattered_modes(search: Search, prior: Prior, key: int) -> Pack:
    """Eight searches under priors moved elsewhere. They end in other modes, or along ridges."""
    position, centre = search.best[POSITION], search.centre
    for i in range(len(position)):
        draws = splat(0.5)
        for pair in range(LANES // 2):
            u = uniform(key, i * LANES + pair)
            draws = with_lane(with_lane(draws, 2 * pair, u), 2 * pair + 1, 1.0 - u)
        position[i] = centre[i] = 1.8 * normal_quantile(0.04 + 0.92 * draws)
    return find_modes(search, prior)[1] + 0.5 * dot(centre, centre) - dot(centre, position)


@step
def take_mode(proposal: Proposal, component: int, search: Search, index: int, scale: float) -> None:
    for i in range(len(search.covariance)):
        proposal.means[component, i] = lane(search.best[POSITION, i], index)
        for j in range(i + 1):
            search.trial[i, j] = lane(search.covariance[i, j], index) * (scale * scale)
    shape_component(proposal, component, search.trial[: len(search.covariance)])


@inlined
def share_nodes(proposal: Proposal, masses: np.ndarray, level: int) -> None:
    """Each component's nodes go with the square root of its mass."""
    heaviest = masses[0]
    for component in range(proposal.used[0]):
        heaviest = max(heaviest, masses[component])
    for component in range(proposal.used[0]):
        lighter = heaviest - masses[component] if masses[component] < heaviest else 0.0
        proposal.levels[component] = max(level - int(min(lighter / 1.4, 4.0)), 0)


@inlined
def _node_share(proposal: Proposal, search: Search, masses: Pack) -> Pack:
    """The log of the posterior's share that a node at each lane's mode would carry."""
    size, volume = len(search.covariance), node_density(proposal, search.best[POSITION])
    for i in range(size):
        volume *= search.scratch[i, i] * math.sqrt(2 * math.pi)
    return masses - log(volume)


@step
def add_modes(
    proposal: Proposal, masses: np.ndarray, search: Search, found: Pack, effort: Effort
) -> None:
    heaviest = max(lane_max(found), masses[0])
    while proposal.used[0] < effort.components:
        share_nodes(proposal, masses, effort.level)
        needed = _node_share(proposal, search, found - heaviest) > _COVERED
        found = where(needed, found, -math.inf)
        mass, count = lane_max(found), proposal.used[0]
        if not mass > heaviest + _NEGLIGIBLE:
            return
        index = 0
        while lane(found, index) != mass:
            index += 1
        take_mode(proposal, count, search, index, effort.scale)
        masses[count], proposal.used[0] = mass, count + 1
        found = with_lane(found, index, -math.inf)
