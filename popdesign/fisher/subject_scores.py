"""One simulated subject's score, and what bounds the error of integrating for it.

The posterior is integrated twice. Free nodes, shifted at random, give the score B. Nodes anchored
at the subject's true random effects give A, whose mean given the observations is the true score s.
With d = A - B, the mean of AA' - dd' falls short of the information by that of d(s - B)'.

A recheck puts the anchored score of a far costlier integration in the place of s. Subjects are
picked for it by lot, mostly those with a large d, and weighted back by their chance. So the few
posteriors that are hard get the work, and the choice causes no bias.
"""

import math
from typing import NamedTuple

import numpy as np

from popdesign.population.efforts import Effort
from popdesign.population.nodes import (
    FATAL,
    SPENT,
    SPENT_AGAIN,
    WEIGHT,
    Weights,
    average_score,
    weigh_lattices,
)
from popdesign.population.posterior import Integrator, weigh_deeper, weigh_finer, weigh_subject
from popdesign.population.prior import Prior
from popdesign.population.proposal import shift_through
from popdesign.runtime.draws import mixed, uniform
from popdesign.runtime.jit import allocating, inlined, step
from popdesign.runtime.linear import clear, dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    as_packs,
    lane,
    lane_sum,
    with_lane,
)

# A subject's vectors: A; d; the estimate of A - B that rechecks put in the place of d; and the
# difference of the last two integrals, weighted back, which makes the gap.
ANCHORED, DIFFERENCE, RECHECKED, LEFT, _FREE, _LAST_FREE, _LATEST = range(7)
_UNSEEN = 0.3  # an error this large may hide behind a small difference, which caps the weights
# Times the usual length of a score: those that call for each wider search, and the most allowed.
_SUSPECT, _ABSURD = (1.0, 5.0, math.inf), 30.0


class Plan(NamedTuple):
    """The first effort, then those of two wider searches. No `chances` means no rechecks."""

    efforts: tuple[Effort, Effort, Effort]
    chances: np.ndarray  # of the finer lattice and each search, for a term of size 1
    yardstick: np.ndarray  # turns a score into uncorrelated numbers of unit variance


class Subject(NamedTuple):
    place: int  # its lane
    weight: float
    key: int


class Scores(NamedTuple):
    """Lanes are subjects, except in the fields that start with `one`."""

    truth: Packs
    vectors: Packs
    squares: Packs  # the posterior mean square of the complete-data score
    one_truth: Packs
    one: Packs
    one_squares: Packs


@allocating
def new_scores(random: int, size: int) -> Scores:
    truths = as_packs(np.zeros((2, random, LANES)))
    vectors = as_packs(np.zeros((2, _LATEST + 1, size, LANES)))
    squares = as_packs(np.zeros((2, size, size, LANES)))
    return Scores(truths[0], vectors[0], squares[0], truths[1], vectors[1], squares[1])


@inlined
def _length(yardstick: np.ndarray, score: Packs) -> float:
    total = 0.0
    for row in range(len(yardstick)):
        total += lane(dot(yardstick[row], score), 0) ** 2
    return math.sqrt(total)


@step
def _average_freely(
    integrator: Integrator, prior: Prior, plan: Plan, free: Weights, work: Scores
) -> float:
    """Returns the score's length over the most that is usual for a subject so far out.

    Nodes that all miss the posterior can give any score. Cutting that short keeps the bounds.
    """
    score, mode = work.one[_FREE], integrator.proposal.means[0]
    average_score(integrator.nodes, prior, free.packs, score, work.one_squares, 0.0)
    usual = 40.0 + 2.0 * len(score) + min(lane(dot(mode, mode), 0), 50.0) ** 2
    excess = _length(plan.yardstick, score) / math.sqrt(usual)
    if excess > _ABSURD:
        for a in range(len(score)):
            score[a] *= _ABSURD / excess
    return excess


@step
def _average_anchored(
    integrator: Integrator, prior: Prior, free: Weights, work: Scores, squared: float, key: int
) -> bool:
    """Returns whether the anchor stands out, as it does where the proposal is too thin."""
    nodes, proposal, first = integrator.nodes, integrator.proposal, 0
    holder = shift_through(proposal, work.one_truth, key)
    weigh_lattices(nodes, prior, proposal, work.one_truth, holder)
    average_score(nodes, prior, free.packs, work.one[_LATEST], work.one_squares, squared)
    for component in range(holder):
        first += 1 << proposal.levels[component]
    return lane(nodes.table[first, WEIGHT], 0) ** 2 * max(free.effective, 10.0) > 1.0


@step
def _recheck(
    integrator: Integrator, prior: Prior, plan: Plan, work: Scores, who: Subject, rung: int
) -> None:
    """Rung 0 is a finer lattice. Wider searches follow for as long as the proposal is thin."""
    one, key, back = work.one, who.key, 1.0
    size = who.weight * _length(plan.yardstick, one[DIFFERENCE])
    while rung < len(plan.chances):
        term = size * max(_length(plan.yardstick, one[LEFT]), back * _UNSEEN)
        chance, key = min(plan.chances[rung] * term, 1.0), mixed(key, -5)
        for a in range(one.shape[1]):
            one[RECHECKED, a] -= one[LEFT, a]
            one[LEFT, a], one[_LAST_FREE, a] = 0.0, one[_FREE, a]
        if not uniform(key, -6) < chance or integrator.nodes.report[FATAL]:
            return
        if rung:
            free = weigh_deeper(integrator, prior, plan.efforts[rung], who.place, key)
        else:
            free = weigh_finer(integrator, prior, plan.efforts[-1], key)
        _average_freely(integrator, prior, plan, free, work)
        thin = _average_anchored(integrator, prior, free, work, 0.0, mixed(key, -2))
        back /= chance
        for a in range(one.shape[1]):
            one[RECHECKED, a] += back * (one[_LATEST, a] - one[_LAST_FREE, a])
            one[LEFT, a] = back * (one[_LATEST, a] - one[_FREE, a])
        rung = rung + 1 if thin else len(plan.chances)


@inlined
def _keep(work: Scores, index: int) -> None:
    for a in range(work.one.shape[1]):
        for vector in range(LEFT + 1):
            work.vectors[vector, a] = with_lane(work.vectors[vector, a], index, work.one[vector, a])
        for b in range(a + 1):
            square = lane_sum(work.one_squares[a, b])
            work.squares[a, b] = with_lane(work.squares[a, b], index, square)


@inlined
def score_subject(
    integrator: Integrator,
    prior: Prior,
    plan: Plan,
    modes: tuple[Pack, Pack],
    work: Scores,
    who: Subject,
) -> None:
    """A score that is unusually large gets wider searches first: it may come of a missed mode."""
    one, report, searches = work.one, integrator.nodes.report, 0
    for i in range(len(work.truth)):
        work.one_truth[i] = lane(work.truth[i], who.place)
    clear(work.one_squares)
    free = weigh_subject(integrator, prior, plan.efforts[0], who.place, modes, who.key)
    while _average_freely(integrator, prior, plan, free, work) > _SUSPECT[searches]:
        searches += 1
        key = mixed(who.key, -6 - searches)
        free = weigh_deeper(integrator, prior, plan.efforts[searches], who.place, key)
    thin = _average_anchored(integrator, prior, free, work, 1.0, mixed(who.key, -2))
    for a in range(one.shape[1]):
        one[ANCHORED, a] = one[_LATEST, a]
        one[DIFFERENCE, a] = one[RECHECKED, a] = one[LEFT, a] = one[_LATEST, a] - one[_FREE, a]
    if len(plan.chances):
        before = report[SPENT]
        _recheck(integrator, prior, plan, work, who, searches + 1 if thin else np.int64(0))
        report[SPENT_AGAIN] += report[SPENT] - before
    _keep(work, who.place)
