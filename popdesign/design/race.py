"""Exact information of many candidates on common draws, with more effort for likely winners."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from popdesign.design.criteria import Criterion
from popdesign.design.schedules import naming
from popdesign.fisher.bracket import Bracket, half_width
from popdesign.fisher.exact import Estimate, first_estimate
from popdesign.fisher.first_order import REPLICATES
from popdesign.fisher.precision import Precision
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.trial import Trial
from popdesign.runtime.threads import in_order, report_progress, run_all, thread_count
from popdesign.study.candidate_set import Candidates
from popdesign.study.study import Study

_CAUTION = 1.5  # half-widths: the winner has to survive many looks


class Score:
    """A criterion's value with its numerical error, on the log scale.

    `replicates` are jackknife values. Those of two candidates pair up, draw for draw.
    """

    def __init__(self, bracket: Bracket, best: np.ndarray, criterion: Criterion) -> None:
        upper, gap = (part.sum(0) / len(part) for part in bracket[:2])
        self.matrix = best
        middles = np.broadcast_to(bracket.upper - 0.5 * bracket.gap, (REPLICATES, *upper.shape))
        left_out = self.matrix - (middles - (upper - 0.5 * gap)) / (REPLICATES - 1)
        precision = Precision.of(np.concatenate([[self.matrix, upper, upper - gap], left_out]))
        self.d_criterion, self.se = float(precision.d_criterion[0]), precision.se[0]
        values = criterion(precision)
        self.value, logs = float(values[0]), np.log(np.maximum(values, 1e-300))
        self.above, self.below = logs[1] - logs[0], logs[0] - logs[2]
        self.centre, self.replicates = logs[0], (REPLICATES - 1) * (logs[0] - logs[3:])

    def lead_over(self, other: "Score") -> float:
        """What is left of its lead once all numerical error has gone against it."""
        noise = float(half_width(self.replicates - other.replicates))
        return self.centre - self.below - other.centre - other.above - noise


class Runner:
    """One candidate. It keeps its sums only while it is in the race."""

    def __init__(self, trial: Callable[[], Trial], criterion: Criterion, seed: int) -> None:
        self._trial, self._criterion, self._seed = trial, criterion, seed
        self._estimate: Estimate | None = None
        self.exhausted = False
        self._note(self._resumed())

    def _resumed(self) -> Estimate:
        self._estimate = self._estimate or first_estimate(self._trial(), self._seed)
        return self._estimate

    def _note(self, estimate: Estimate) -> None:
        self.bracket, self.errors = estimate.bracket, estimate.errors
        self.score = Score(self.bracket, self.errors.best, self._criterion)

    def rest(self) -> None:
        self._estimate = None

    def settled(self, tolerance: float) -> bool:
        return self.exhausted or self.errors.within(tolerance)

    def refine(self, tolerance: float, effort: float) -> None:
        estimate = self._resumed()
        self.exhausted = not estimate.refine(tolerance, effort * WORK_LIMIT)
        self._note(estimate)


def _started(
    study: Study, candidates: Candidates, criterion: Criterion, seed: int, top: int
) -> list[Runner]:
    def start(row: int) -> Runner:
        def trial() -> Trial:
            return Trial(study, study.design(candidates.design(row)).arms)

        return naming(candidates, row, lambda: Runner(trial, criterion, seed))

    runners: list[Runner] = []
    leader = -math.inf
    for runner in in_order(start, range(len(candidates))):
        runners.append(runner)
        leader = max(leader, runner.score.centre - runner.score.below)
        if top == 1 and runner.score.centre + runner.score.above < leader - 0.15:
            runner.rest()
        report_progress("First look at each candidate", len(runners), len(candidates))
    return runners


def _contenders(runners: list[Runner], top: int) -> list[int]:
    """Those whom fewer than `top` of the leaders are sure to beat."""
    scores = [runner.score for runner in runners]
    highest = np.array([score.centre + score.above for score in scores])
    lowest = np.array([score.centre - score.below for score in scores])
    leaders, replicates = np.argsort(-lowest)[: top + 2], np.array([s.replicates for s in scores]).T
    noise = _CAUTION * half_width(replicates[:, leaders, None] - replicates[:, None])
    return np.flatnonzero((lowest[leaders, None] - highest > noise).sum(0) < top).tolist()


def race(
    study: Study,
    candidates: Candidates,
    criterion: Criterion,
    accuracy: tuple[float, float],
    seed: int,
    top: int = 1,
    also: Iterable[int] = (),
) -> list[Runner]:
    """Meets the (tolerance, effort) for all that could be among the `top`, and for `also`."""
    runners, also = _started(study, candidates, criterion, seed, top), set(also)

    def refine(row: int) -> None:
        naming(candidates, row, lambda: runners[row].refine(*accuracy))

    while rows := [
        row
        for row in sorted(also.union(_contenders(runners, top)))
        if not runners[row].settled(accuracy[0])
    ]:
        if len(rows) <= 2 * thread_count():  # too few to share out evenly, so each is split
            for row in rows:
                refine(row)
        else:
            run_all(refine, rows, "Refining the contenders")
    return runners
