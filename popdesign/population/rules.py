"""Textbook integration rules for standard normal random effects."""

from typing import NamedTuple

import numpy as np

from popdesign.population.cases import to_packs
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.runtime.limits import at_most
from popdesign.runtime.packs import LANES

RULES = ("gauss-hermite", "adaptive-gauss-hermite", "monte-carlo")
_MOST_NODES = 1_000_000
_MOST_ON_AN_AXIS = 200


class Rule(NamedTuple):
    packs: np.ndarray  # (packs, 1 + random, LANES): the volume of each node, then its point
    adaptive: bool  # whether it is moved to the posterior's mode and spread


def packed_rule(points: np.ndarray, chances: np.ndarray, adaptive: bool = False) -> Rule:
    """From points (nodes, random) and weights that add up to 1."""
    densities = np.exp(-0.5 * (points**2).sum(1)) / (2 * np.pi) ** (points.shape[1] / 2)
    table = np.column_stack([chances / np.maximum(densities, 1e-300), points])
    return Rule(to_packs(np.pad(table, ((0, -len(table) % LANES), (0, 0)))), adaptive)


def product_grid(
    axis: np.ndarray, weights: np.ndarray, random: int
) -> tuple[np.ndarray, np.ndarray]:
    picks = np.indices([len(axis)] * random).reshape(random, len(axis) ** random).T
    return axis[picks], (weights / weights.sum())[picks].prod(1)


def named_rule(name: str, nodes: int, random: int, seed: int = 0) -> Rule:
    """`nodes` counts those on each axis for Gauss-Hermite, and all of them for Monte Carlo."""
    if name not in RULES:
        raise StudyError(f"rule: '{name}' is unknown. {suggestion(name, ['auto', *RULES])}")
    if not isinstance(nodes, int | np.integer) or nodes < 1:
        raise StudyError(f"nodes is {nodes!r}. Give a whole number, 1 or more.")
    if name == "monte-carlo":
        at_most(_MOST_NODES, nodes, "nodes", "Use fewer, or the default rule.")
        points = np.random.default_rng(seed).standard_normal((nodes, random))
        return packed_rule(points, np.full(nodes, 1 / nodes))
    at_most(_MOST_ON_AN_AXIS, nodes, "nodes on an axis", "Use fewer, or the default rule.")
    at_most(_MOST_NODES, int(nodes) ** random, "nodes in all", "Use fewer, or the default rule.")
    grid = product_grid(*np.polynomial.hermite_e.hermegauss(nodes), random)
    return packed_rule(*grid, adaptive=name.startswith("adaptive"))


def default_nodes(name: str) -> int:
    return 1024 if name == "monte-carlo" else 9 if name.startswith("adaptive") else 15
