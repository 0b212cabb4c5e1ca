"""Where to put one subject's nodes: a mixture of heavy-tailed components, each with a lattice.

A component maps independent variables w / (1 - w²)^(1/4), with w uniform on (-1, 1), through a
triangular matrix. Their tails are those of Student's t with 4 degrees of freedom, and their middle
is flat, which suits a lattice. Every lane holds the same numbers, since the lanes are the nodes.
"""

from typing import NamedTuple

import numpy as np

from popdesign.runtime.draws import uniform
from popdesign.runtime.jit import allocating, inlined, step
from popdesign.runtime.linear import dot, factorise
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    floor,
    is_finite,
    lane,
    lane_numbers,
    maximum,
    splat,
    sqrt,
)


class Proposal(NamedTuple):
    means: Packs
    roots: Packs
    inverse_roots: Packs
    shifts: Packs
    heights: np.ndarray  # the determinant of each inverse root
    levels: np.ndarray  # of each lattice
    used: np.ndarray  # how many components there are
    generators: np.ndarray


@allocating
def new_proposal(random: int, components: int, generators: np.ndarray) -> Proposal:
    vectors = as_packs(np.empty((2, components, random, LANES)))
    matrices = as_packs(np.empty((2, components, random, random, LANES)))
    integers, heights = np.zeros(components + 1, np.int64), np.empty(components)
    return Proposal(
        vectors[0],
        matrices[0],
        matrices[1],
        vectors[1],
        heights,
        integers[1:],
        integers,
        generators,
    )


@step
def shape_component(proposal: Proposal, component: int, covariance: Packs) -> None:
    """Gives it this spread about the mean it has, or the prior's if the spread is unusable."""
    root, inverse = proposal.roots[component], proposal.inverse_roots[component]
    factorise(covariance, root, inverse)
    height = splat(1.0)
    for i in range(len(root)):
        height *= inverse[i, i]
    if not any_lane(is_finite(height)):
        height = splat(1.0)
        for i in range(len(root)):
            for j in range(len(root)):
                root[i, j] = inverse[i, j] = i == j
    proposal.heights[component] = lane(height, 0)


@inlined
def standardised(proposal: Proposal, component: int, position: Packs, axis: int) -> Pack:
    total = splat(0.0)
    for j in range(axis + 1):
        offset = position[j] - proposal.means[component, j]
        total += proposal.inverse_roots[component, axis, j] * offset
    return total


@inlined
def _stretch(t: Pack) -> tuple[Pack, Pack]:
    """h = (1 - w²)^(-1/2) at this value, and h + 1/h."""
    root = sqrt(t * t * t * t + 4.0)
    return 0.5 * (t * t + root), root


@inlined
def component_density(proposal: Proposal, component: int, position: Packs) -> Pack:
    """Times the number of its nodes."""
    stretches, roots = splat(1.0), splat(1.0)
    for axis in range(len(position)):
        stretch, root = _stretch(standardised(proposal, component, position, axis))
        stretches, roots = stretches * stretch, roots * root
    nodes = LANES << proposal.levels[component]
    return nodes * proposal.heights[component] / (stretches * sqrt(stretches) * roots)


@inlined
def node_density(proposal: Proposal, position: Packs) -> Pack:
    total = splat(0.0)
    for component in range(proposal.used[0]):
        total += component_density(proposal, component, position)
    return total


@inlined
def map_point(proposal: Proposal, component: int, point: Packs) -> None:
    for i in range(len(point) - 1, -1, -1):
        point[i] = proposal.means[component, i] + dot(proposal.roots[component, i, : i + 1], point)


@inlined
def lattice_point(proposal: Proposal, component: int, pack: int, point: Packs) -> Pack:
    """Returns the volume that it stands for, were the component alone."""
    level = proposal.levels[component]
    volume = splat(1.0 / ((LANES << level) * proposal.heights[component]))
    shares = (lane_numbers() + pack * LANES) * (1.0 / (LANES << level))
    for i in range(len(point)):
        u = shares * proposal.generators[level, i] + proposal.shifts[component, i]
        u -= floor(u)
        rest = maximum(4.0 * u * (1.0 - u), 1e-30)
        factor = 1.0 / sqrt(sqrt(rest))
        point[i] = (2.0 * u - 1.0) * factor
        volume *= factor * (factor * factor) * (factor * factor) * (1.0 + rest)
    map_point(proposal, component, point)
    return volume


@inlined
def shift_at_random(proposal: Proposal, key: int) -> None:
    size = proposal.shifts.shape[1]
    for component in range(proposal.used[0]):
        for i in range(size):
            proposal.shifts[component, i] = uniform(key, component * size + i)


@inlined
def shift_through(proposal: Proposal, position: Packs, key: int) -> int:
    """Makes this point the first node of one component, as if it had been drawn. Returns which."""
    shift_at_random(proposal, key)
    chosen = 0
    if proposal.used[0] > 1:
        left = uniform(key, -1) * lane(node_density(proposal, position), 0)
        for chosen in range(proposal.used[0]):
            left -= lane(component_density(proposal, chosen, position), 0)
            if left <= 0:
                break
    for axis in range(len(position)):
        t = standardised(proposal, chosen, position, axis)
        proposal.shifts[chosen, axis] = 0.5 + 0.5 * t / sqrt(_stretch(t)[0])
    return chosen
