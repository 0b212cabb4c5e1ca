"""Exact information where a subject has few possible outcomes: a sum over all of them.

All outcomes share one grid of random effects. The samples are split in two halves, and the
chances of every pair of half-outcomes are then one matrix product.
"""

import math
from functools import reduce

import numpy as np

from popdesign.fisher.bracket import Bracket, errors
from popdesign.fisher.edges import refuse_wrong_scores
from popdesign.fisher.precision import split_space
from popdesign.model.frame import bind, inputs, rows
from popdesign.model.layout import OBSERVED, PRESENT, Record, Solver
from popdesign.population.cases import from_packs
from popdesign.population.failures import failed_subject
from popdesign.population.nodes import (
    FATAL,
    IGNORED,
    LOG_WEIGHT,
    PLACE,
    WEIGHT,
    complete_score,
    new_nodes,
    new_report,
    weigh_node,
)
from popdesign.population.prior import Prior
from popdesign.population.rules import packed_rule, product_grid
from popdesign.population.trial import Course, Trial
from popdesign.runtime.jit import kernel
from popdesign.runtime.packs import LANES, as_packs, copy, exp, fill, splat

_MOST_OUTCOMES = 2**16
_MOST_WORK = 3e8  # outcomes times nodes
_MOST_CELLS = 2e7  # half-outcomes times nodes times quantities
_REACH, _FIRST_SPACING, _REFINEMENT = 6.0, 0.75, 1.3


@kernel
def _tabulate(
    solver: Solver,
    record: Record,
    prior: Prior,
    grid: np.ndarray,
    picks: np.ndarray,
    table: np.ndarray,
    report: np.ndarray,
) -> None:
    """For each node and each (row, outcome) alone: the joint density, then the complete score."""
    bind(solver, record)
    copy(prior.inputs, inputs(solver))
    nodes, found = new_nodes(solver, prior, 1, report), as_packs(table)
    node, random = nodes.table[0], len(prior.root)
    for pack in range(len(grid)):
        for k in range(len(picks)):
            fill(rows(solver)[:, PRESENT], 0.0)
            if picks[k, 0] >= 0:
                rows(solver)[picks[k, 0], PRESENT], rows(solver)[picks[k, 0], OBSERVED] = (
                    1.0,
                    picks[k, 1],
                )
            copy(as_packs(grid)[pack, 1:], node[PLACE : PLACE + random])
            weigh_node(nodes, prior, node, splat(1.0), splat(0.0))
            complete_score(nodes, prior, node)
            found[pack, k, 0] = exp(node[LOG_WEIGHT]) * node[WEIGHT]
            copy(nodes.score, found[pack, k, 1:])


def _outcome_counts(course: Course) -> list[float]:
    counts = []
    for sample in course.timeline.samples:
        observation = course.trial.study.observations[sample.observation]
        largest = observation.trials or len(observation.at_least or ())
        counts.append(
            2 if observation.distribution == "bernoulli" else largest + 1 if largest else math.inf
        )
    return counts


def _grid(random: int, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule converges geometrically here, and copes with steep responses."""
    axis = spacing * np.arange(-(_REACH // spacing), _REACH // spacing + 1)
    points, weights = product_grid(axis, np.exp(-0.5 * axis**2), random)
    inside = (points**2).sum(1) <= _REACH**2 + 2 * random
    return points[inside], weights[inside]


def _joined(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Two sets of outcomes as (1 + p, outcomes, nodes): their chances, then those times scores."""
    joined = left[:, :, None] * right[0]
    joined[1:] += left[0, :, None] * right[1:, None]
    return joined.reshape(len(left), -1, left.shape[2])


def _arm_matrices(course: Course, spacing: float) -> tuple[np.ndarray, np.ndarray, int]:
    """One subject's information, that of complete data, and how many nodes failed far out."""
    trial, counts = course.trial, [int(count) for count in _outcome_counts(course)]
    population = trial.population
    points, weights = _grid(population.random, spacing)
    picks = np.array([(-1, 0), *((j, y) for j, count in enumerate(counts) for y in range(count))])
    grid, report = packed_rule(points, weights).packs, new_report(population.random)
    table = np.empty((len(grid), len(picks), 1 + len(population.names), LANES))
    _tabulate(
        course.solver(trial.likelihood), course.record, population.prior, grid, picks, table, report
    )
    if report[FATAL]:
        raise failed_subject(course, course.typical, 0, report)
    table = np.ascontiguousarray(from_packs(table, len(points)).T)
    alone, samples = table[:, :1], table[:, 1:]
    samples[0] /= np.maximum(alone[0], 1e-300)
    samples[1:] -= alone[1:]
    scores = samples[1:].reshape(len(samples) - 1, -1)
    complete = (scores * (samples[0] * weights).ravel()) @ scores.T + population.latent_information
    alone[0] = weights
    table[1:] *= table[0]
    parts = np.split(samples, np.cumsum(counts)[:-1], axis=1)
    middle = int(np.searchsorted(np.cumsum(np.log(counts)), np.log(counts).sum() / 2))
    left, right = reduce(_joined, parts[:middle], alone), reduce(_joined, parts[middle:])
    sums = left @ right[0].T
    sums[1:] += left[0] @ right[1:].transpose(0, 2, 1)
    scaled = (sums[1:] / np.sqrt(np.maximum(sums[0], 1e-300))).reshape(len(scores), -1)
    return scaled @ scaled.T, complete, int(report[IGNORED])


def _fits(course: Course, spacing: float) -> bool:
    population, counts = course.trial.population, _outcome_counts(course)
    outcomes, nodes = math.prod(counts), (2 * _REACH / spacing) ** population.random
    cells = math.sqrt(outcomes * max(counts)) * nodes * len(population.names)
    return outcomes <= _MOST_OUTCOMES and outcomes * nodes <= _MOST_WORK and cells <= _MOST_CELLS


class Enumeration:
    """The error is the change since the last, coarser grid."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self._spacing = trial, _FIRST_SPACING
        refuse_wrong_scores(trial)
        self._matrix = self._evaluate()[0]
        self.refine(0.0)

    @staticmethod
    def suits(trial: Trial) -> bool:
        """With room for a few refinements."""
        spacing = _FIRST_SPACING / _REFINEMENT**3
        return all(
            course.timeline.samples and not course.circumstances and _fits(course, spacing)
            for course in trial.courses
        )

    def _evaluate(self) -> tuple[np.ndarray, np.ndarray]:
        arms = [(c.arm.subjects, *_arm_matrices(c, self._spacing)) for c in self.trial.courses]
        self.failures = sum(arm[3] for arm in arms)
        matrix, complete = np.sum([size * np.array(parts) for size, *parts, _ in arms], axis=0)
        return matrix, complete

    def refine(self, tolerance: float, work_limit: float = 0.0) -> bool:
        if not all(_fits(course, self._spacing / _REFINEMENT) for course in self.trial.courses):
            return False
        self._spacing /= _REFINEMENT
        coarse, (self._matrix, complete) = self._matrix, self._evaluate()
        axes = split_space(self._matrix)[0]
        change = np.abs(np.linalg.eigvalsh(axes.T @ (self._matrix - coarse) @ axes)).max(
            initial=1e-5
        )
        self.bracket = Bracket(
            ((1 + change) * self._matrix)[None], (2 * change * self._matrix)[None], complete
        )
        self.errors = errors(self.bracket)
        return True
