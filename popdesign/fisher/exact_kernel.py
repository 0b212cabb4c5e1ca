"""What each simulated subject contributes to exact information and to its bracket.

Each subject's posterior is integrated twice. The free nodes are shifted at random. The anchored
nodes pass through the subject's true random effects, which are an exact draw from the posterior.
"""

from typing import NamedTuple

import numpy as np

from popdesign.model.frame import copy_subject, run, totals
from popdesign.model.layout import Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.efforts import Effort
from popdesign.population.modes import find_modes
from popdesign.population.nodes import (
    FATAL,
    average_score,
    out_of_reach,
    report_failure,
    weigh_lattices,
)
from popdesign.population.posterior import (
    Integrator,
    new_integrator,
    weigh_subject,
)
from popdesign.population.prior import Prior
from popdesign.population.proposal import shift_through
from popdesign.population.readouts import COMPLETE
from popdesign.population.search import POSITION
from popdesign.population.simulation import draw_subjects
from popdesign.runtime.draws import mixed
from popdesign.runtime.jit import allocating, inlined, kernel, step
from popdesign.runtime.linear import clear, dot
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

# A subject's row holds its weight less 1, its anchored score, then four lower triangles, all
# weighted: complete-data information less the posterior mean square of the complete-data score;
# the anchored score's square; the square of the two scores' difference; complete-data information.
# All up to the end of the first triangle has the expectation 0.
BALANCE, SQUARE, GAP, INFORMATION = range(4)


def row_size(quantities: int) -> int:
    return 1 + quantities + 2 * quantities * (quantities + 1)


@inlined
def triangle(part: int, quantities: int) -> int:
    """Where it starts in a row."""
    return 1 + quantities + part * (quantities * (quantities + 1) // 2)


class Subjects(NamedTuple):
    """Whom to simulate: a pack holds the subject of one number from each replicate."""

    cases: Cases
    uniforms: np.ndarray
    first: int
    key: int
    tails: tuple[float, float]


class Complete(NamedTuple):
    """The information of complete data: a constant, and the direct inputs' own."""

    latent: np.ndarray
    places: np.ndarray  # each quantity's direct input, or -1
    slopes: np.ndarray


class _Pack(NamedTuple):
    """Lanes are subjects, except in the fields that start with `one`."""

    truth: Packs
    free: Packs
    anchored: Packs
    squares: Packs
    one_truth: Packs
    one_score: Packs
    one_squares: Packs


@allocating
def _new_pack(random: int, size: int) -> _Pack:
    truths, scores = as_packs(np.zeros((2, random, LANES))), as_packs(np.zeros((3, size, LANES)))
    squares = as_packs(np.zeros((2, size, size, LANES)))
    return _Pack(truths[0], scores[0], scores[1], squares[0], truths[1], scores[2], squares[1])


@step
def _simulate(
    solver: Solver, prior: Prior, subjects: Subjects, pack: int, truth: Packs, report: np.ndarray
) -> Pack:
    """Returns each subject's weight."""
    load_case(solver, subjects.cases, pack)
    weight = draw_subjects(solver, prior, as_packs(subjects.uniforms)[pack], subjects.tails, truth)
    run(solver, COMPLETE)
    sums, reached = totals(solver), ~out_of_reach(truth)
    failed = reached & ~is_finite(dot(sums[: 1 + solver.scores], sums))
    if any_lane(failed):
        report_failure(report, solver, failed, dot(truth, truth))
    return where(reached & ~failed, weight, 0.0)


@inlined
def _bracket(
    integrator: Integrator, prior: Prior, packs: int, work: _Pack, index: int, key: int
) -> None:
    """Averages over the free nodes, which are in place, and then over anchored ones."""
    nodes, proposal, score = integrator.nodes, integrator.proposal, work.one_score
    average_score(nodes, prior, packs, score, work.one_squares, 0.0)
    for a in range(len(score)):
        work.free[a] = with_lane(work.free[a], index, score[a])
    for i in range(len(work.truth)):
        work.one_truth[i] = lane(work.truth[i], index)
    holder = shift_through(proposal, work.one_truth, key)
    weigh_lattices(nodes, prior, proposal, work.one_truth, holder)
    clear(work.one_squares)
    average_score(nodes, prior, packs, score, work.one_squares, 1.0)
    for a in range(len(score)):
        work.anchored[a] = with_lane(work.anchored[a], index, score[a])
        for b in range(a + 1):
            square = lane_sum(work.one_squares[a, b])
            work.squares[a, b] = with_lane(work.squares[a, b], index, square)


@inlined
def _complete_entry(solver: Solver, complete: Complete, a: int, b: int) -> Pack:
    i, j = max(complete.places[a], complete.places[b]), min(complete.places[a], complete.places[b])
    own = totals(solver)[1 + solver.scores + i * (i + 1) // 2 + j] if j >= 0 else 0.0
    return complete.latent[a, b] + complete.slopes[a] * complete.slopes[b] * own


@step
def _write_row(
    simulator: Solver, complete: Complete, work: _Pack, weight: Pack, row: Packs
) -> None:
    size, entry, score = len(work.free), 0, work.anchored
    row[0] = weight - 1.0
    for a in range(size):
        row[1 + a] = weight * score[a]
        for b in range(a + 1):
            information = where(weight > 0.0, _complete_entry(simulator, complete, a, b), 0.0)
            gap = (score[a] - work.free[a]) * (score[b] - work.free[b])
            row[triangle(BALANCE, size) + entry] = weight * (information - work.squares[a, b])
            row[triangle(SQUARE, size) + entry] = weight * score[a] * score[b]
            row[triangle(GAP, size) + entry] = weight * gap
            row[triangle(INFORMATION, size) + entry] = weight * information
            entry += 1


@kernel
def subject_rows(
    solvers: tuple[Solver, Solver, Solver, Solver],
    record: Record,
    prior: Prior,
    effort: Effort,
    generators: np.ndarray,
    complete: Complete,
    subjects: Subjects,
    rows: np.ndarray,
    report: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Fills `rows`. Returns the subject at which it gave up, or -1."""
    integrator = new_integrator(solvers, record, prior, effort, generators, report)
    simulator, search = solvers[3], integrator.search
    work = _new_pack(len(prior.root), prior.quantities)
    for pack in range(len(rows)):
        weights = _simulate(simulator, prior, subjects, pack, work.truth, report)
        if report[FATAL]:
            return pack * LANES + int(report[FATAL]) - 1
        copy_subject(simulator, np.int64(-1), search.solver)
        fill(search.best[POSITION], 0.0)
        modes = find_modes(search, prior)
        for index in range(LANES):
            if lane(weights, index) > 0:
                key = mixed(subjects.key, (subjects.first + pack) * LANES + index)
                packs = weigh_subject(integrator, prior, effort, index, modes, key).packs
                _bracket(integrator, prior, packs, work, index, mixed(key, -2))
            if report[FATAL] or stop[0]:
                return pack * LANES + index
        _write_row(simulator, complete, work, weights, as_packs(rows)[pack])
    return -1
