"""A ladder of efforts for integrating over one subject's random effects."""

from functools import cache
from typing import NamedTuple

from popdesign.population.lattice import LEVELS
from popdesign.runtime.packs import LANES


class Effort(NamedTuple):
    level: int  # of the first lattice
    top_level: int
    effective: float  # nodes wanted in exploring
    unease: float  # the distance from the normal approximation at which a subject is explored
    surprise: float  # and the distance at which other modes and ridges are looked for first
    restarts: int  # packs of starting points in a search for other modes and ridges
    wary: bool  # whether every subject gets that search
    scale: float  # of the proposal, against the posterior's spread


# For each stage: doublings of the nodes, the unease, the surprise, and the restarts.
_STAGES = (
    (0, 0.2, 0.3, 1),
    (1, 0.05, 0.2, 1),
    (1, 0.05, 0.0, 1),
    (2, 0.03, 0.0, 2),
    (3, 0.02, 0.0, 4),
    (5, 0.0, 0.0, 6),
    (7, 0.0, 0.0, 8),
)
_FIRST_WARY = 2
LAST_STAGE = len(_STAGES) - 1


@cache
def effort_of(random: int, stage: int) -> Effort:
    """A lattice is most accurate when its nodes on an axis lie about one SD apart."""
    if not random:
        return Effort(0, 0, 0.0, 1.0, 1.0, 0, False, 1.0)
    doublings, unease, surprise, restarts = _STAGES[stage]
    level = min(random - 1, 4) + doublings
    nodes = LANES << level
    scale = min(max(0.68 * nodes ** (1 / random), 1.1), 2.6)
    top_level = min(level + 4 + stage // 2, LEVELS - 1)
    return Effort(
        level, top_level, 0.5 * nodes, unease, surprise, restarts, stage >= _FIRST_WARY, scale
    )
