"""What weighted nodes say about the proposal that they came from."""

import math

from popdesign.population.nodes import (
    LOG_WEIGHT,
    PLACE,
    VOLUME,
    WEIGHT,
)
from popdesign.population.proposal import (
    Proposal,
    shape_component,
    standardised,
)
from popdesign.runtime.jit import inlined, step
from popdesign.runtime.linear import add_outer, clear, dot
from popdesign.runtime.packs import (
    Packs,
    exp,
    fill,
    lane_sum,
    maximum,
    splat,
)

_MANY = 10  # dimensions, beyond which the moments of a few hundred nodes are mostly noise


@inlined
def surprise_of(proposal: Proposal, table: Packs, scale: float) -> float:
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


@step
def refit(proposal: Proposal, component: int, table: Packs, scratch: Packs, scale: float) -> float:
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
    trust = effective / (effective + size + 1.0 + 6.0 * size * max(size - _MANY, 0))
    for i in range(size):
        moved[i] = lane_sum(moved[i]) * (trust / mass)
        mean[i] += moved[i]
        for j in range(i + 1):
            seen = lane_sum(covariance[i, j]) * (trust / mass) - moved[i] * moved[j]
            covariance[i, j] = scale * scale * seen + (1.0 - trust) * dot(root[i], root[j])
    shape_component(proposal, component, covariance)
    return math.log(mass)
