"""What each simulated subject contributes to exact information and to its bracket."""

from typing import NamedTuple

import numpy as np

from popdesign.fisher.subject_scores import (
    ANCHORED,
    DIFFERENCE,
    LEFT,
    RECHECKED,
    Plan,
    Scores,
    Subject,
    new_scores,
    score_subject,
)
from popdesign.model.frame import copy_subject, run, totals
from popdesign.model.layout import Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.modes import find_modes
from popdesign.population.nodes import (
    FATAL,
    out_of_reach,
    report_failure,
)
from popdesign.population.posterior import (
    new_integrator,
)
from popdesign.population.prior import Prior
from popdesign.population.readouts import COMPLETE
from popdesign.population.search import POSITION
from popdesign.population.simulation import draw_subjects
from popdesign.runtime.draws import mixed
from popdesign.runtime.jit import inlined, kernel, step
from popdesign.runtime.linear import dot
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    any_lane,
    as_packs,
    fill,
    is_finite,
    lane,
    where,
)

# A subject's row holds its weight less 1, its anchored score, then six lower triangles, all
# weighted: complete-data information less the posterior mean square of the complete-data score;
# the upper matrix; the gap; complete-data information; the upper matrix and gap before rechecks.
# All up to the end of the first triangle has the expectation 0.
PARTS = 6
BALANCE, SQUARE, GAP, INFORMATION, FIRST_SQUARE, FIRST_GAP = range(PARTS)


def row_size(quantities: int) -> int:
    return 1 + quantities + PARTS * quantities * (quantities + 1) // 2


@inlined
def triangle(part: int, quantities: int) -> int:
    """Where it starts in a row."""
    return 1 + quantities + part * (quantities * (quantities + 1) // 2)


class Subjects(NamedTuple):
    """Whom to simulate, eight to a pack."""

    cases: Cases
    uniforms: np.ndarray
    numbers: np.ndarray  # (packs, LANES); negative where a lane only fills up its pack
    key: int
    tails: tuple[float, float]


class Complete(NamedTuple):
    """The information of complete data: a constant, and the direct inputs' own."""

    latent: np.ndarray
    places: np.ndarray  # each quantity's direct input, or -1
    slopes: np.ndarray


@step
def simulate_pack(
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
def _complete_entry(solver: Solver, complete: Complete, a: int, b: int) -> Pack:
    i, j = max(complete.places[a], complete.places[b]), min(complete.places[a], complete.places[b])
    own = totals(solver)[1 + solver.scores + i * (i + 1) // 2 + j] if j >= 0 else 0.0
    return complete.latent[a, b] + complete.slopes[a] * complete.slopes[b] * own


@inlined
def _symmetric(left: Packs, right: Packs, a: int, b: int) -> Pack:
    return 0.5 * (left[a] * right[b] + left[b] * right[a])


@step
def _write_row(
    simulator: Solver, complete: Complete, work: Scores, weight: Pack, row: Packs
) -> None:
    score, difference = work.vectors[ANCHORED], work.vectors[DIFFERENCE]
    size, entry = len(score), 0
    row[0] = weight - 1.0
    for a in range(size):
        row[1 + a] = weight * score[a]
        for b in range(a + 1):
            information = where(weight > 0.0, _complete_entry(simulator, complete, a, b), 0.0)
            square, gap = score[a] * score[b], difference[a] * difference[b]
            parts = (
                information - work.squares[a, b],
                square + (_symmetric(difference, work.vectors[RECHECKED], a, b) - gap),
                _symmetric(difference, work.vectors[LEFT], a, b),
                information,
                square,
                gap,
            )
            for part in range(len(parts)):
                row[triangle(part, size) + entry] = weight * parts[part]
            entry += 1


@kernel
def subject_rows(
    solvers: tuple[Solver, Solver, Solver, Solver],
    record: Record,
    prior: Prior,
    plan: Plan,
    generators: np.ndarray,
    complete: Complete,
    subjects: Subjects,
    rows: np.ndarray,
    report: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Fills `rows`. Returns the subject at which it gave up, or -1."""
    integrator = new_integrator(solvers, record, prior, plan.efforts[-1], generators, report)
    simulator, search = solvers[3], integrator.search
    work = new_scores(len(prior.root), prior.quantities)
    for pack in range(len(rows)):
        weights = simulate_pack(simulator, prior, subjects, pack, work.truth, report)
        if report[FATAL]:
            return pack * LANES + int(report[FATAL]) - 1
        copy_subject(simulator, np.int64(-1), search.solver)
        fill(search.best[POSITION], 0.0)
        modes = find_modes(search, prior)
        for index in range(LANES):
            if lane(weights, index) > 0 and subjects.numbers[pack, index] >= 0:
                key = mixed(subjects.key, subjects.numbers[pack, index])
                who = Subject(index, lane(weights, index), key)
                score_subject(integrator, prior, plan, modes, work, who)
            if report[FATAL] or stop[0]:
                return pack * LANES + index
        _write_row(simulator, complete, work, weights, as_packs(rows)[pack])
    return -1
