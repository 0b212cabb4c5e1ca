"""Exact information by simulated subjects, refined until its error is small enough."""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from popdesign.fisher.bracket import Bracket, Errors, blended, errors
from popdesign.fisher.exact_kernel import CONDITIONAL, MASS, SUMS, Subjects, add_subjects
from popdesign.fisher.identifiability import null_directions
from popdesign.population.failures import failed_subject, refuse_hidden_jumps
from popdesign.population.lattice import LEVELS, generators
from popdesign.population.nodes import IGNORED, SPENT, new_report
from popdesign.population.posterior import Effort
from popdesign.population.simulation import subject_draws
from popdesign.population.trial import Course, Trial
from popdesign.runtime.draws import pack_numbers, stream
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import run_all, stop_flag

REPLICATES, BLOCKS = 8, 8
FIRST_SUBJECTS = BLOCKS * LANES  # of each replicate
WORK_LIMIT = 1e9  # packs of nodes times samples: about half a minute on one core
_QUICK_WORK = 3e5  # done on the calling thread
_JOB_PACKS = 512
_LAST_STAGE = 6
_DISCARDED = 8  # how many times the subjects so far a new stage may start with


def effort_of(random: int, stage: int) -> Effort:
    """Each stage asks for about a quarter of the inner error of the one before."""
    level = min(max(random - 1, 1), 3) + (3 * stage + 1) // 2 if random else 0
    wanted = (LANES << level) * (0.3 if random else 0.0)
    return Effort(level, min(level + 4 + stage, LEVELS - 1), wanted, max(stage - 1, 0), 0.9)


def spread_of(random: int) -> float:
    return math.sqrt(1 + 1.2 / math.sqrt(max(random, 1)))


class _Job(NamedTuple):
    arm: int
    first_block: int
    packs: np.ndarray  # (blocks, packs, 2)


class Simulation:
    """Two simulations with one seed use the same draws, so their difference is precise."""

    def __init__(
        self, trial: Trial, seed: int, stage: int = 0, subjects: int = FIRST_SUBJECTS
    ) -> None:
        self.trial, self.seed, self.work, self.failures = trial, seed, 0.0, 0
        if trial.likelihood.may_jump:
            for course in trial.courses:
                refuse_hidden_jumps(course, trial.population.direct)
        self._restart(stage)
        self.grow(subjects)

    def _restart(self, stage: int) -> None:
        size, arms = len(self.trial.population.names), len(self.trial.courses)
        self.stage, self.subjects = stage, 0
        self._effort = effort_of(self.trial.population.random, stage)
        self._sums = np.zeros((arms, REPLICATES * BLOCKS, SUMS, size, size))
        first = sum(map(self._pack_cost, self.trial.courses)) * (2 << self._effort.level)
        self._subject_cost = first * REPLICATES

    def _pack_cost(self, course: Course) -> float:
        events = len(course.record.rows) + len(course.record.events)
        return (events + 2 * self.trial.population.random) * self.trial.likelihood.cost

    def _jobs(self, subjects: int, pieces: int) -> list[_Job]:
        """A block's packs are added in order within one job, however the blocks are shared out."""
        jobs = []
        cuts = [*range(self.subjects, subjects, _JOB_PACKS * FIRST_SUBJECTS), subjects]
        for first, last in pairwise(cuts):
            packs = pack_numbers(REPLICATES, first, last).reshape(REPLICATES * BLOCKS, -1, 2)
            step = max(min(len(packs) // pieces, _JOB_PACKS // packs.shape[1]), 1)
            starts, arms = range(0, len(packs), step), range(len(self._sums))
            jobs += [
                _Job(arm, start, packs[start : start + step]) for arm in arms for start in starts
            ]
        return jobs

    def _run(self, job: _Job) -> tuple[np.ndarray, np.ndarray]:
        course, population = self.trial.courses[job.arm], self.trial.population
        source, packs = stream(self.seed, job.arm), job.packs.reshape(-1, 2)
        draws, cases = subject_draws(course, source, packs)
        subjects = Subjects(cases, draws, packs, source, spread_of(population.random))
        blocks, report = (
            np.empty((len(job.packs), *self._sums.shape[2:])),
            new_report(population.random),
        )
        setting = course.integration_solvers(), course.record, population.prior, self._effort
        failed = add_subjects(*setting, generators(), subjects, blocks, report, stop_flag())
        if failed >= 0:
            raise failed_subject(course, cases, failed, report)
        return blocks, report

    def grow(self, subjects: int) -> None:
        """To this many in each replicate and arm, a multiple of FIRST_SUBJECTS."""
        added, work = subjects - self.subjects, 0.0
        quick = added * self._subject_cost < _QUICK_WORK
        jobs = self._jobs(subjects, 1 if quick else 16)
        results = map(self._run, jobs) if quick else run_all(self._run, jobs, "Simulating subjects")
        for job, (blocks, report) in zip(jobs, results, strict=True):
            self._sums[job.arm, job.first_block : job.first_block + len(blocks)] += blocks
            work += 2 * report[SPENT] * self._pack_cost(self.trial.courses[job.arm])
            self.failures += int(report[IGNORED])
        self.subjects, self.work, self._subject_cost = subjects, self.work + work, work / added
        for stale in ("bracket", "errors"):
            self.__dict__.pop(stale, None)

    def _blocks(self) -> np.ndarray:
        """Each block as an estimate of the whole design, the ratio to the weights linearised."""
        population = self.trial.population
        masses = self._sums[:, :, MASS, 0, 0, None, None, None]
        mass = masses.mean(1, keepdims=True)
        means = self._sums.mean(1, keepdims=True) / mass
        arms = means + (self._sums - means * masses) / mass
        sizes = np.array([course.arm.subjects for course in self.trial.courses], float)
        blocks = np.einsum("a,a...->...", sizes, arms)
        direct = population.shifts[:, population.random :]
        conditional = blocks[:, CONDITIONAL, : direct.shape[1], : direct.shape[1]]
        latent = sizes.sum() * population.latent_information
        blocks[:, CONDITIONAL] = direct @ conditional @ direct.T + latent
        return blocks

    @cached_property
    def bracket(self) -> Bracket:
        blocks = self._blocks()
        bracket = blended(blocks, REPLICATES)
        null = null_directions(self.trial, bracket, thorough=self.stage >= 2)
        return bracket if null is None else blended(blocks, REPLICATES, null)

    @cached_property
    def errors(self) -> Errors:
        return errors(self.bracket)

    def refine(self, tolerance: float, work_limit: float = WORK_LIMIT) -> bool:
        """One step towards the tolerance. False if the limit leaves no room for it."""
        allowed = np.append(tolerance, np.full(len(self.errors.outer) - 1, 4 * tolerance))
        inner, outer = self.errors.inner / allowed, self.errors.outer / allowed
        affordable = (work_limit - self.work) / self._subject_cost
        if inner.max() > 0.6 and self.stage < _LAST_STAGE and affordable > 4 * FIRST_SUBJECTS:
            subjects = self.subjects if affordable > 8 * self.subjects else 0
            if subjects or (self.subjects == FIRST_SUBJECTS):
                self._restart(self.stage + 1)
                self.grow(max(subjects // 4, FIRST_SUBJECTS))
                return True
        shortfall = (outer / np.maximum(1 - inner, 0.3)).max()
        factor = 4 if shortfall > 3.5 else 2
        if affordable < self.subjects:
            return False
        self.grow(self.subjects * (factor if affordable > 3 * self.subjects else 2))
        return True
