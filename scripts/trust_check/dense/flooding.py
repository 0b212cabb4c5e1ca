"""The nodes of an endless lattice where a subject's posterior is above a floor."""

from typing import NamedTuple

import numpy as np

from trust_check.dense.arms import Arm, Subject
from trust_check.dense.complete import log_posterior
from trust_check.dense.elementary import jit
from trust_check.dense.modes import climbed

TILE, CAPACITY = 64, 2**20
_CLIFF = 10.0  # between neighbours, a normal posterior's log falls by less
_STRETCH_BITS = 4  # a ridge that turns back meets the same line in another stretch

Index = tuple[int, int, int]  # with fewer random effects, the last are 0


class Lattice(NamedTuple):
    origin: np.ndarray
    steps: np.ndarray  # orthogonal rows, from the posterior's longest axis to its thinnest


@jit
def positions(lattice: Lattice, nodes: list[Index]) -> np.ndarray:
    origin, steps = lattice
    x = np.empty((len(nodes), len(origin)))
    for i, node in enumerate(nodes):
        for a in range(len(origin)):
            x[i, a] = origin[a]
            for axis in range(len(origin)):
                x[i, a] += node[axis] * steps[axis, a]
    return x


@jit
def _nearest(lattice: Lattice, x: np.ndarray) -> Index:
    index = np.zeros(3, np.int64)
    for axis, step in enumerate(lattice.steps):
        along, square = 0.0, 0.0
        for a in range(len(x)):
            along, square = along + (x[a] - lattice.origin[a]) * step[a], square + step[a] ** 2
        index[axis] = round(along / square)
    return index[0], index[1], index[2]


@jit
def _key(node: Index, axes: int) -> int:
    """Names the node, or with fewer axes its stretch of the line or plane that it lies in."""
    second, third = node[1] >> _STRETCH_BITS * (axes < 2), node[2] >> _STRETCH_BITS * (axes < 3)
    return 3 * (node[0] + 700_087 * second + 490_121_807_681 * third) + axes


@jit
def flooded(
    arm: Arm, subject: Subject, lattice: Lattice, seeds: np.ndarray, floor: float
) -> tuple[list[Index], list[float]]:
    """The nodes above the floor that are joined to the seeds, and their log posteriors.

    A thin ridge that bends leaves its neighbours behind. So a stretch of the lattice that was only
    met over a cliff is searched for the ridge, and flooded from there.
    """
    random = len(lattice.origin)
    first = _nearest(lattice, seeds[0])
    queue = [(first, floor)]  # each node, and the height that it was met from
    seen, done = {_key(first, random)}, 0
    nodes, heights, cliffs = [first][:0], [floor][:0], [first][:0]  # Numba needs their types
    for seed in seeds:
        _offer(_nearest(lattice, seed), floor, random, seen, queue)
    while done < len(queue) < CAPACITY:
        tile = [node for node, _ in queue[done : done + TILE]]
        for i, height in enumerate(log_posterior(arm, subject, positions(lattice, tile))):
            if height > floor:
                nodes.append(tile[i])
                heights.append(height)
                _spread(tile[i], height, random, seen, queue)
            elif queue[done + i][1] > max(height + _CLIFF, floor + 3):
                cliffs.append(tile[i])
        done += len(tile)
        while done == len(queue) and cliffs:
            _regain_ridge(arm, subject, lattice, cliffs.pop(), floor, seen, queue)
    return nodes, heights


@jit
def _spread(
    node: Index, height: float, random: int, seen: set[int], queue: list[tuple[Index, float]]
) -> None:
    for axis in range(random):
        if axis:
            seen.add(_key(node, axis))
        for move in (-1, 1):
            first, second, third = move * (axis == 0), move * (axis == 1), move * (axis == 2)
            _offer(
                (node[0] + first, node[1] + second, node[2] + third), height, random, seen, queue
            )


@jit
def _offer(
    node: Index, height: float, random: int, seen: set[int], queue: list[tuple[Index, float]]
) -> None:
    if _key(node, random) not in seen:
        seen.add(_key(node, random))
        queue.append((node, height))


@jit
def _regain_ridge(
    arm: Arm,
    subject: Subject,
    lattice: Lattice,
    node: Index,
    floor: float,
    seen: set[int],
    queue: list[tuple[Index, float]],
) -> None:
    random = len(lattice.origin)
    for held in range(1, random):
        if _key(node, held) not in seen:
            seen.add(_key(node, held))
            top, height = climbed(arm, subject, positions(lattice, [node])[0], lattice.steps[held:])
            if height > floor:
                _offer(_nearest(lattice, top), floor, random, seen, queue)
