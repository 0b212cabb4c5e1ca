"""Information as a sum over every outcome, where a subject has few."""

import itertools

import numpy as np
from scipy.special import comb

from trust_check.dense import arms
from trust_check.dense.arms import Arm
from trust_check.dense.shared_grid import tabulated_grid

_MOST_OUTCOMES = (200_000, 20_000, 1_000)  # by the number of random effects


def _categories(arm: Arm) -> int:
    return 3 if arm.kind == arms.ORDINAL else arm.trials + 1


def enumerable(arm: Arm) -> bool:
    bounded = arm.kind in (arms.BINOMIAL, arms.ORDINAL) and not arm.effect_row
    return bounded and _categories(arm) ** len(arm.times) <= _MOST_OUTCOMES[len(arm.random) - 1]


def enumerated_information(arm: Arm, spacing: float) -> np.ndarray:
    grid, random = tabulated_grid(arm, np.full(len(arm.random), spacing)), len(arm.random)
    y = np.array(list(itertools.product(range(_categories(arm)), repeat=len(arm.times))))
    if arm.kind == arms.ORDINAL:
        features, ways = np.column_stack([np.ones(len(y)), y == 1, y == 2]), np.ones(len(y))
    else:
        features, ways = np.column_stack([np.ones(len(y)), y]), comb(arm.trials, y).prod(1)
    ways *= (spacing / np.sqrt(2 * np.pi)) ** random
    of_nodes, information = np.hstack([grid.x, (grid.x**2 - 1) / 2]), 0
    for part in np.array_split(np.arange(len(y)), 1 + len(y) * len(grid.x) // 10**6):
        joint = ways[part, None] * np.exp(features[part] @ grid.coefficients)
        of_fixed = np.einsum("nkf,nf->nk", np.tensordot(joint, grid.slopes, 1), features[part])
        slopes = np.hstack([joint @ of_nodes, of_fixed])
        information += (slopes.T / (joint.sum(1) + 1e-300)) @ slopes
    return information
