"""How much work each simulated subject gets at each stage, and who is rechecked."""

from functools import cache

import numpy as np

from popdesign.fisher.bracket import NOTHING, Bracket
from popdesign.fisher.precision import spectrum_along, split_space
from popdesign.fisher.subject_scores import Plan
from popdesign.population.efforts import RESTART_COST, Effort, effort_of, effort_with
from popdesign.runtime.packs import LANES

LAST_STAGE = 8
_FEW = 3  # random effects
_WARY_LEVEL = 3  # from here on, a search for other modes costs no more than the nodes
_FINER_COST = 1.6  # against the first integration
_NOISES = 0.3, 5.0  # beyond these, the rechecks themselves decide it


@cache
def first_plan(random: int) -> Plan:
    effort = effort_of(random, 0)
    return Plan((effort, effort, effort), np.empty(0), np.empty((0, 0)))


@cache
def _efforts(random: int, stage: int) -> tuple[Effort, Effort, Effort]:
    """In few dimensions, twice the nodes gain so much that they are worth it at once."""
    level = effort_of(random, 0).level + stage - (random > _FEW)
    restarts = min(max(level - _WARY_LEVEL, 1), 4)
    usual = effort_with(random, level, 2, 0.5, restarts, 8)
    return (
        usual._replace(unease=0.05, surprise=0.2, wary=level >= _WARY_LEVEL + (random <= _FEW)),
        effort_with(random, level, 3, 4.0, 2 * restarts, 16),
        effort_with(random, level + 1, 4, 24.0, 8 + 8 * restarts, 48),
    )


def packs_of(effort: Effort) -> float:
    """About what one subject takes."""
    return 10 * effort.effective / LANES + effort.wary * effort.restarts * RESTART_COST + 2


def _whitener(information: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """Rows W with W information W' = identity, on the part that is informed."""
    axes, shares = spectrum_along(split_space(complete)[0], information)
    informed = shares > NOTHING
    return np.ascontiguousarray((axes[:, informed] / np.sqrt(shares[informed])).T)


def yardstick_of(information: np.ndarray, first: Bracket) -> np.ndarray:
    """Part of the gap is added, lest noise in a weak direction get everybody rechecked."""
    return _whitener(information + 0.1 * first.gap.mean(0), first.complete)


def influence_of(information: np.ndarray, first: Bracket) -> np.ndarray:
    """A yardstick of unit size on which a direction counts by the share that it has lost."""
    rows = yardstick_of(information, first)
    lost = np.clip(1 - 1 / np.einsum("ia,ab,ib->i", rows, first.complete, rows), 0.01, 1)
    return rows * (lost / np.linalg.norm(lost))[:, None]


def largest_gap(information: np.ndarray, first: Bracket) -> float:
    whitener = _whitener(information, first.complete)
    return np.linalg.eigvalsh(whitener @ first.gap.mean(0) @ whitener.T).max(initial=0.0)


def plan_for(random: int, stage: int, yardstick: np.ndarray, noise: float) -> Plan:
    """`noise` is the SD that one subject gives the information along a direction, relative.

    Variance times work is least where a term's chance is its size over that noise, times the root
    of the ratio of costs.
    """
    efforts = _efforts(random, stage)
    costs = np.array([packs_of(effort) for effort in efforts]) / packs_of(efforts[0])
    costs[0] = _FINER_COST
    return Plan(efforts, 0.8 / np.sqrt(costs) / np.clip(noise, *_NOISES), yardstick)
