"""Sums over simulated subjects, from which exact information and its bracket follow.

Each subject's posterior is integrated twice. The free nodes are shifted at random. The anchored
nodes pass through the subject's true random effects, which are an exact draw from the posterior.
"""

from typing import NamedTuple

import numpy as np

from popdesign.model.frame import copy_subject, run, totals
from popdesign.model.layout import Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.nodes import (
    FATAL,
    SPENT,
    average_score,
    out_of_reach,
    report_failure,
    weigh_lattices,
)
from popdesign.population.posterior import (
    Effort,
    Integrator,
    find_modes,
    new_integrator,
    weigh_subject,
)
from popdesign.population.prior import Prior
from popdesign.population.proposal import shift_through
from popdesign.population.readouts import COMPLETE
from popdesign.population.search import POSITION
from popdesign.population.simulation import draw_subjects
from popdesign.runtime.draws import mixed
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import add_outer, clear, dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    fill,
    is_finite,
    lane,
    lane_sum,
    where,
    with_lane,
)

# A block's sums, each weighted: the anchored score's square; the complete-data score's mean square;
# the square of the two scores' difference; the direct inputs' conditional information; and, in its
# first entry, the weight.
SCORE, COMPLETE_SCORE, GAP, CONDITIONAL, MASS = range(5)
SUMS = 5


class Subjects(NamedTuple):
    """Whom to simulate. Packs are shared evenly among the blocks."""

    cases: Cases
    uniforms: np.ndarray
    packs: np.ndarray
    key: int
    spread: float


@step
def _simulate(
    solver: Solver, prior: Prior, subjects: Subjects, pack: int, truth: Packs, report: np.ndarray
) -> Pack:
    """Returns each subject's weight."""
    load_case(solver, subjects.cases, pack)
    weight = draw_subjects(solver, prior, as_packs(subjects.uniforms)[pack], subjects.spread, truth)
    run(solver, COMPLETE)
    sums, reached = totals(solver), ~out_of_reach(truth)
    failed = reached & ~is_finite(dot(sums[: 1 + solver.scores], sums))
    if any_lane(failed):
        report_failure(report, solver, failed, dot(truth, truth))
    return where(reached & ~failed, weight, 0.0)


@inlined
def _add_conditional(solver: Solver, weight: Pack, sums: Packs) -> None:
    entry = 1 + solver.scores
    for i in range(solver.scores):
        for j in range(i + 1):
            sums[i, j] += where(weight > 0.0, weight * totals(solver)[entry], 0.0)
            entry += 1


@inlined
def _bracket(
    integrator: Integrator,
    prior: Prior,
    packs: int,
    truth: Packs,
    key: int,
    scores: Packs,
    squares: Packs,
    weight: float,
) -> None:
    """The free score into `scores[0]` and the anchored one into `scores[1]`."""
    nodes, proposal = integrator.nodes, integrator.proposal
    average_score(nodes, prior, packs, scores[0], squares, 0.0)
    holder = shift_through(proposal, truth, key)
    anchored = weigh_lattices(nodes, prior, proposal, truth, holder)
    average_score(nodes, prior, anchored.packs, scores[1], squares, weight)


@inlined
def _collect(running: Packs, block: np.ndarray) -> None:
    for part in range(SUMS):
        for a in range(running.shape[1]):
            for b in range(a + 1):
                block[part, a, b] = block[part, b, a] = lane_sum(running[part, a, b])
        clear(running[part])


@kernel
def add_subjects(
    solvers: tuple[Solver, Solver, Solver, Solver],
    record: Record,
    prior: Prior,
    effort: Effort,
    generators: np.ndarray,
    subjects: Subjects,
    blocks: np.ndarray,
    report: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Fills `blocks`. Returns the subject at which the model failed, or -1."""
    integrator = new_integrator(solvers, record, prior, effort, generators, report)
    simulator, search, size = solvers[3], integrator.search, prior.quantities
    running = as_packs(np.zeros((SUMS, size, size, LANES)))
    scores = as_packs(np.zeros((4, size, LANES)))
    truths = as_packs(np.zeros((2, len(prior.root), LANES)))
    per_block = len(subjects.packs) // len(blocks)
    for pack in range(len(subjects.packs)):
        weights = _simulate(simulator, prior, subjects, pack, truths[0], report)
        if report[FATAL]:
            return pack * LANES + int(report[FATAL]) - 1
        _add_conditional(simulator, weights, running[CONDITIONAL])
        copy_subject(simulator, np.int64(-1), search.solver)
        fill(search.best[POSITION], 0.0)
        modes = find_modes(search, prior)
        for index in range(LANES):
            if lane(weights, index) > 0:
                key = mixed(
                    mixed(subjects.key, subjects.packs[pack, 0]), subjects.packs[pack, 1] + index
                )
                free = weigh_subject(integrator, prior, effort, index, modes, key)
                for i in range(len(prior.root)):
                    truths[1, i] = lane(truths[0, i], index)
                _bracket(
                    integrator,
                    prior,
                    free.packs,
                    truths[1],
                    mixed(key, -2),
                    scores,
                    running[COMPLETE_SCORE],
                    lane(weights, index),
                )
                for a in range(size):
                    scores[2, a] = with_lane(scores[2, a], index, scores[1, a])
                    scores[3, a] = with_lane(scores[3, a], index, scores[1, a] - scores[0, a])
                report[SPENT] += free.packs
            if report[FATAL] or stop[0]:
                return pack * LANES + index
        add_outer(running[SCORE], scores[2], weights)
        add_outer(running[GAP], scores[3], weights)
        running[MASS, 0, 0] += weights
        if (pack + 1) % per_block == 0:
            _collect(running, blocks[pack // per_block])
    return -1
