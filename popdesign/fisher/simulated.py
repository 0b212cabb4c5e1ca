"""Exact information by simulated subjects, refined until its error is small enough."""

import math
from itertools import pairwise

import numpy as np

from popdesign.fisher.arm_rows import integrated_rows, subjects_of
from popdesign.fisher.bracket import errors
from popdesign.fisher.edges import refuse_wrong_scores
from popdesign.fisher.exact_kernel import Subjects
from popdesign.fisher.first_order import REPLICATES
from popdesign.fisher.identifiability import Screen
from popdesign.fisher.pacing import FIRST_SUBJECTS, Progress, next_step, round_size, tempered
from popdesign.fisher.plans import (
    first_plan,
    influence_of,
    largest_gap,
    packs_of,
    plan_for,
    yardstick_of,
)
from popdesign.fisher.subject_scores import Plan
from popdesign.fisher.tally import Tally
from popdesign.fisher.thinning import Thinning, fitted_thinning, rate_for, thinned_rows
from popdesign.population.nodes import IGNORED, SPENT, SPENT_AGAIN
from popdesign.population.trial import Course, Trial
from popdesign.runtime.draws import replicated_uniforms, stream
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import free_threads, in_order, report_progress, side_by_side

WORK_LIMIT = 8e8  # packs of nodes times samples: about half a minute in closed form
_JOB_WORK, _LEAST_JOB = 1.5e5, 8e3  # some milliseconds, and half of one
_JOB_SUBJECTS = 256
_HEAD_START = 6e3  # the work that the caller does while other threads wake
_COST_OF_A_STATE = 3  # in a stepper, against a sample in closed form
_PILOT = 512  # subjects whose scores are kept, to fit guesses to
_THOROUGH = 3  # the stage


class Simulation:
    """Two simulations with one seed use the same draws, so their difference is precise."""

    def __init__(
        self, trial: Trial, seed: int, plan: Plan | None = None, subjects: int = FIRST_SUBJECTS
    ) -> None:
        self.trial, self.stage, self.work, self.failures = trial, 0, 0.0, 0
        self._sources = [stream(seed, arm) for arm in range(len(trial.courses))]
        self._screen = Screen(trial)
        self._size = sum(course.arm.subjects for course in trial.courses)
        self._thinnings: list[Thinning] = []
        refuse_wrong_scores(trial)
        self._restart(plan or first_plan(trial.population.random), subjects)

    def _restart(self, plan: Plan, subjects: int) -> None:
        self.plan, self.subjects, self._spent = plan, 0, np.zeros(2)
        self._pilots: list[list[np.ndarray]] = [[] for _ in self._sources]
        self._tally = Tally(self.trial, rechecked=len(plan.chances) > 0)
        packs = REPLICATES * packs_of(plan.efforts[0]) * (self.rate if len(plan.chances) else 0.4)
        self._subject_cost = packs * sum(map(self._pack_cost, self.trial.courses))
        self.grow(subjects)

    @property
    def rate(self) -> float:
        """The usual chance that a subject is integrated."""
        return self._thinnings[0].rate if self._thinnings else 1.0

    def _pack_cost(self, course: Course) -> float:
        events = len(course.record.rows) + len(course.record.events)
        states = len(self.trial.study.equations.rates) or 1
        cost = min(self.trial.likelihood.cost, _COST_OF_A_STATE * states)
        return (events + 2 * self.trial.population.random) * cost

    def _subjects(self, arm: int, numbers: range, draws: np.ndarray) -> Subjects:
        """A pack holds the subject of one number from each replicate."""
        own = np.arange(numbers.start * LANES, numbers.stop * LANES).reshape(-1, LANES)
        return subjects_of(self.trial.courses[arm], self._sources[arm], draws, own)

    def _run(self, job: tuple[int, range]) -> tuple[np.ndarray, np.ndarray]:
        arm, numbers = job
        course, thin = self.trial.courses[arm], bool(self._thinnings)
        draws = replicated_uniforms(self._sources[arm], numbers, course.slots + thin)
        if not thin:
            return integrated_rows(course, self.plan, self._subjects(*job, draws))
        subjects = self._subjects(*job, draws[:, :-1].copy())
        return thinned_rows(course, self.plan, self._thinnings[arm], subjects, draws[:, -1])

    def _jobs(self, subjects: int) -> tuple[list[tuple[int, range]], bool]:
        """And whether they are quick. How they are cut changes no result."""
        added, arms = subjects - self.subjects, range(len(self._sources))
        work = added * self._subject_cost
        quick = work < 2 * _JOB_WORK
        parts = min(free_threads(), work / _LEAST_JOB) if quick else work / _JOB_WORK * self.rate
        lead = int(_HEAD_START / self._subject_cost) if quick and parts >= 2 else 0
        step = min(math.ceil((added - lead) / max(parts // len(arms), 1)), _JOB_SUBJECTS)
        cuts = [self.subjects, *range(self.subjects + lead + step, subjects, step), subjects]
        return [(arm, range(*cut)) for cut in pairwise(cuts) for arm in arms], quick

    def grow(self, subjects: int) -> None:
        """To this many in each replicate and arm."""
        added, work = subjects - self.subjects, 0.0
        jobs, quick = self._jobs(subjects)
        results = side_by_side(self._run, jobs) if quick else in_order(self._run, jobs)
        for (arm, numbers), (rows, report) in zip(jobs, results, strict=True):
            self._tally.add(arm, numbers.start, rows)
            if self.stage and numbers.start < _PILOT:
                self._pilots[arm].append(rows[:, 1 : 1 + len(self.trial.population.names)].copy())
            work += report[SPENT] * self._pack_cost(self.trial.courses[arm])
            self._spent += report[SPENT : SPENT_AGAIN + 1]
            self.failures += int(report[IGNORED])
            report_progress("Simulating subjects", numbers.stop - self.subjects, added)
        self.subjects, self.work, self._subject_cost = subjects, self.work + work, work / added
        self._summarise()

    def _summarise(self) -> None:
        self.bracket, self.errors, self._first = self._tally.summary(self.subjects)
        if not self.errors.resolved:
            self.bracket = self._screen.screened(self.bracket, self._first, self.stage >= _THOROUGH)
            self.errors = errors(self.bracket)
        self._first_gap = largest_gap(self.errors.best, self._first) if self.stage else 0.0

    def plan_at(self, stage: int, least_share: float = 0.0) -> Plan:
        """With rechecks fitted to what is known so far.

        For use on other designs, allow each direction a share of what complete data would tell.
        """
        if not stage:
            return first_plan(self.trial.population.random)
        information = self.errors.best + least_share * self._first.complete
        yardstick = yardstick_of(information, self._first) * math.sqrt(self._size)
        return plan_for(self.trial.population.random, stage, yardstick, self._progress().noise)

    def _progress(self) -> Progress:
        size = self.stage, self.subjects, len(self._sources), self.rate
        packs = self._spent[0] / (REPLICATES * self.subjects * len(self._sources))
        cost = self.work, self._subject_cost, packs, self._spent[1] / max(self._spent[0], 1)
        return Progress(self.errors, *size, *cost, self._first_gap)

    def thin(self, integrated: int) -> None:
        """Starts afresh with more subjects, of whom about this many are integrated."""
        rate = rate_for(self._progress().packs)
        influence = influence_of(self.errors.best, self._first) * math.sqrt(self._size)
        for arm, course in enumerate(self.trial.courses):
            scores = np.concatenate(self._pilots[arm])[:_PILOT]
            draws = replicated_uniforms(self._sources[arm], range(len(scores)), course.slots)
            pilot = self._subjects(arm, range(len(scores)), draws)
            self._thinnings.append(fitted_thinning(course, pilot, scores, influence, rate))
        self._restart(self.plan, round_size(integrated / rate))

    def refine(self, tolerance: float, work_limit: float = WORK_LIMIT) -> bool:
        """One step towards the tolerance. False if the limit leaves no hope of it."""
        if not (step := next_step(self._progress(), tolerance, work_limit)):
            return False
        before, subjects = self.errors, self.subjects
        self.plan = self.plan_at(step.stage)
        if step.thin:
            self.thin(step.subjects)
        elif step.stage > self.stage:
            self.stage = step.stage
            self._restart(self.plan, step.subjects)
        else:
            self.grow(step.subjects)
        self.errors = tempered(self.errors, before, self.subjects / subjects)
        return True
