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
    components: int = 1  # at most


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
_MOST_PACKS = 2**17  # of nodes, kept at once
RESTART_COST = 40  # in packs of nodes
LAST_STAGE = len(_STAGES) - 1


def effort_with(
    random: int, level: int, doublings: int, effective: float, restarts: int, components: int
) -> Effort:
    """A wary one, which may double its nodes until they are worth `effective` first lattices.

    A lattice is most accurate when its nodes on an axis lie about one SD apart.
    """
    level = min(level, LEVELS - 1)
    nodes, top_level = LANES << level, min(level + doublings, LEVELS - 1)
    scale = min(0.95 + 0.38 * nodes ** (1 / random), 2.6)
    components = min(components, max(_MOST_PACKS >> top_level, 16))
    return Effort(level, top_level, effective * nodes, 0.0, 0.0, restarts, True, scale, components)


@cache
def effort_of(random: int, stage: int) -> Effort:
    if not random:
        return Effort(0, 0, 0.0, 1.0, 1.0, 0, False, 1.0)
    doublings, unease, surprise, restarts = _STAGES[stage]
    effort = effort_with(random, min(random - 1, 4) + doublings, 4 + stage // 2, 0.5, restarts, 10)
    return effort._replace(unease=unease, surprise=surprise, wary=stage >= _FIRST_WARY)
