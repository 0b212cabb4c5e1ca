"""Exact information by simulated subjects, refined until its error is small enough."""

import math
from itertools import pairwise

import numpy as np

from popdesign.fisher.bracket import Bracket, Errors, errors
from popdesign.fisher.edges import refuse_wrong_scores
from popdesign.fisher.exact_kernel import Complete, Subjects, row_size, subject_rows
from popdesign.fisher.identifiability import Screen
from popdesign.fisher.regression import (
    ADJUSTED,
    MEAN_COMPLETE,
    MEAN_GAP,
    PLAIN,
    add_average,
    add_to_blocks,
)
from popdesign.fisher.solver_accuracy import adequate_tolerance
from popdesign.population.efforts import LAST_STAGE, effort_of
from popdesign.population.failures import failed_subject
from popdesign.population.lattice import generators
from popdesign.population.nodes import IGNORED, SPENT, new_report
from popdesign.population.prior import Population
from popdesign.population.trial import Course, Trial
from popdesign.runtime.draws import replicated_uniforms, stream
from popdesign.runtime.memo import remembered
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import in_order, report_progress, stop_flag

REPLICATES = LANES
FIRST_SUBJECTS = 32  # of each replicate
WORK_LIMIT = 8e8  # packs of nodes times samples: about half a minute in closed form
_JOB_WORK = 1.5e5  # a few milliseconds; less than two of these is done on the calling thread
_JOB_SUBJECTS = 256
_SUBJECTS_A_CONTROL = 4
_WELL_FITTED = 0.02  # the outer error below which fewer controls are not tried
_MOST_BLOCKS = 512
_CONVERGENCE = 1.6  # subjects grow as this power of the precision; 2 for plain draws
_COST_OF_A_STATE = 3  # in a stepper, against a sample in closed form
_STAGE_COST = 3  # against the stage before
_HOPELESS = 10  # times the work that is left
_THOROUGH = 3  # the stage


@remembered
def _complete(population: Population) -> Complete:
    direct = population.shifts[:, population.random :]
    places = np.array([next(iter(np.flatnonzero(row)), -1) for row in direct], np.int64)
    return Complete(population.latent_information, places, direct.sum(1))


def _tails(random: int) -> tuple[float, float]:
    """Heavy enough that the first round meets subjects who are 3 to 4 SD out."""
    strength = 1 / math.sqrt(max(random, 1))
    return 0.14 * strength, 0.085 * strength


def _round_size(subjects: float) -> int:
    """The next power of two, or one and a half times one: Sobol points are even at those sizes."""
    power = 1 << math.ceil(math.log2(subjects))
    return 3 * power // 4 if subjects <= 3 * power // 4 else power


class Simulation:
    """Two simulations with one seed use the same draws, so their difference is precise."""

    def __init__(
        self, trial: Trial, seed: int, stage: int = 0, subjects: int = FIRST_SUBJECTS
    ) -> None:
        self.trial, self.work, self.failures = trial, 0.0, 0
        self._sources = [stream(seed, arm) for arm in range(len(trial.courses))]
        self._screen, size = Screen(trial), len(trial.population.names)
        self._controls = 1 + size, 1 + size + size * (size + 1) // 2
        self._blocks = min(max(1 << (self._controls[1] - 1).bit_length(), 64), _MOST_BLOCKS)
        refuse_wrong_scores(trial)
        self._restart(stage)
        self.grow(subjects)

    def _restart(self, stage: int) -> None:
        population, arms = self.trial.population, len(self.trial.courses)
        self.stage, self.subjects = stage, 0
        self._effort = effort_of(population.random, stage)
        self._counts = np.zeros((arms, self._blocks))
        self._sums = np.zeros((arms, self._blocks, row_size(len(population.names)), LANES))
        packs = REPLICATES * (2 << self._effort.level) * (1 + 1.5 * min(stage, 2))
        self._subject_cost = packs * sum(map(self._pack_cost, self.trial.courses))

    def _pack_cost(self, course: Course) -> float:
        events = len(course.record.rows) + len(course.record.events)
        states = len(self.trial.study.equations.rates) or 1
        cost = min(self.trial.likelihood.cost, _COST_OF_A_STATE * states)
        return (events + 2 * self.trial.population.random) * cost

    def _run(self, job: tuple[int, range]) -> tuple[np.ndarray, np.ndarray]:
        (arm, numbers), population = job, self.trial.population
        course, source = self.trial.courses[arm], self._sources[arm]
        draws = replicated_uniforms(source, numbers, course.slots)
        subjects = Subjects(
            course.cases_of(draws), draws, numbers.start, source, _tails(population.random)
        )
        rows, report = (
            np.empty((len(numbers), *self._sums.shape[2:])),
            new_report(population.random),
        )
        solvers = course.integration_solvers(adequate_tolerance(course))
        setting = solvers, course.record, population.prior, self._effort
        failed = subject_rows(
            *setting, generators(), _complete(population), subjects, rows, report, stop_flag()
        )
        if failed >= 0 or not np.isfinite(rows.sum()):
            raise failed_subject(course, subjects.cases, failed, report)
        return rows, report

    def grow(self, subjects: int) -> None:
        """To this many in each replicate and arm."""
        added, arms, work = subjects - self.subjects, range(len(self._sources)), 0.0
        quick = added * self._subject_cost < 2 * _JOB_WORK
        step = added if quick else math.ceil(_JOB_WORK * len(arms) / self._subject_cost)
        cuts = [*range(self.subjects, subjects, min(step, _JOB_SUBJECTS)), subjects]
        jobs = [(arm, range(*cut)) for cut in pairwise(cuts) for arm in arms]
        results = map(self._run, jobs) if quick else in_order(self._run, jobs)
        for (arm, numbers), (rows, report) in zip(jobs, results, strict=True):
            add_to_blocks(rows, numbers.start, self._sums[arm], self._counts[arm])
            work += report[SPENT] * self._pack_cost(self.trial.courses[arm])
            self.failures += int(report[IGNORED])
            report_progress("Simulating subjects", numbers.stop - self.subjects, added)
        self.subjects, self.work, self._subject_cost = subjects, self.work + work, work / added
        self._summarise()

    def _averages(self, controls: int) -> tuple[Bracket, Errors, np.ndarray]:
        size, used = len(self.trial.population.names), min(self.subjects, self._blocks)
        found = np.zeros((4, REPLICATES, size, size))
        for sums, counts, course in zip(self._sums, self._counts, self.trial.courses, strict=True):
            add_average(sums[:used], counts[:used], controls, float(course.arm.subjects), found)
        bracket = Bracket(
            found[ADJUSTED], found[MEAN_GAP], found[MEAN_COMPLETE].sum(0) / REPLICATES
        )
        return bracket, errors(bracket, found[PLAIN]), found[PLAIN]

    def _summarise(self) -> None:
        """With all controls, unless there are too few subjects to fit them well."""
        few, many = self._controls
        room = min(self.subjects, self._blocks) * REPLICATES // _SUBJECTS_A_CONTROL
        chosen = self._averages(many if many <= room else few if few <= room else 1)
        if many <= room and not (chosen[1].low and chosen[1].outer[0] < _WELL_FITTED):
            simpler = self._averages(few)
            if (
                simpler[1].outer[0] < 0.6 * chosen[1].outer[0]
                or simpler[1].low > 0 == chosen[1].low
            ):
                chosen = simpler
        self.bracket, self.errors, squares = chosen
        if not self.errors.resolved:
            self.bracket = self._screen.screened(self.bracket, squares, self.stage >= _THOROUGH)
            self.errors = errors(self.bracket)

    def refine(self, tolerance: float, work_limit: float = WORK_LIMIT) -> bool:
        """One step towards the tolerance. False if the limit leaves no hope of it."""
        allowed = np.append(tolerance, np.full(len(self.errors.outer) - 1, 4 * tolerance))
        inner, outer = self.errors.inner / allowed, self.errors.outer / allowed
        growth = (outer / np.maximum(1 - inner, 0.4)).max() ** _CONVERGENCE
        affordable = (work_limit - self.work) / self._subject_cost
        if self.work > work_limit / 6 and growth * self.subjects > _HOPELESS * affordable:
            return False
        if self._next_stage_pays(inner.max(), outer.max(), growth, affordable):
            subjects = min(self.subjects // 2, int(affordable / _STAGE_COST))
            self._restart(self.stage + 1)
            self.grow(max(subjects, FIRST_SUBJECTS))
            return True
        subjects = _round_size(self.subjects * min(max(growth, 1.2), 4))
        subjects = min(subjects, self.subjects + int(affordable))
        if subjects < 1.2 * self.subjects:
            return False
        self.grow(subjects)
        return True

    def _next_stage_pays(
        self, inner: float, outer: float, growth: float, affordable: float
    ) -> bool:
        """Inner error adds to the outer noise too, so long runs want less of it."""
        bearable = 0.7 if growth < 2.5 else 0.35 if self.stage else 0.15
        subjects = affordable / _STAGE_COST
        if inner <= bearable or self.stage == LAST_STAGE or subjects < FIRST_SUBJECTS:
            return False
        staying = inner + outer * math.sqrt(self.subjects / (self.subjects + affordable))
        return inner / 4 + outer * math.sqrt(self.subjects / subjects) < max(staying, 1)
