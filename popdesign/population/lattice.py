"""Rank-1 lattices of 8, 16, 32, ... points, built component by component."""

from functools import cache

import numpy as np

from popdesign.runtime.cache import cached, digest, source_digest
from popdesign.runtime.limits import RANDOM_EFFECTS

LEVELS = 15  # level k has 8 * 2^k points
_WORK = 2**20  # candidates times points, for each component


def _generator(points: int, dimensions: int) -> list[int]:
    """Minimises the worst-case error for smooth periodic integrands."""
    odd = np.arange(1, points // 2, 2)
    candidates = np.random.default_rng(points).permutation(odd)[: max(_WORK // points, 32)]
    grid = np.arange(points // 2 + 1)
    x = np.outer(np.append(candidates, 1), grid) % points / points
    factors = 1 + 6 * (x * x - x + 1 / 6)
    chosen, product = [1], factors[-1] * np.where(grid % (points // 2), 1.0, 0.5)
    while len(chosen) < dimensions:
        best = int(np.argmin((factors[:-1] @ product).round(8)))
        chosen.append(int(candidates[best]))
        product = product * factors[best]
        product /= product.max()
    return chosen


@cache
def generators() -> np.ndarray:
    """(LEVELS, dimensions)."""
    return cached(
        digest("lattices", source_digest(__name__)),
        lambda: np.array(
            [_generator(8 << level, RANDOM_EFFECTS) for level in range(LEVELS)], float
        ),
    )
