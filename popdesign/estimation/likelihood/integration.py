"""The exact -2 log likelihood at a study's own values, with its numerical error."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.fisher.bracket import half_width
from popdesign.population.efforts import LAST_STAGE, Effort, effort_of
from popdesign.population.marginal import integrate
from popdesign.population.rules import Rule
from popdesign.runtime.draws import stream
from popdesign.runtime.threads import run_all

_REPLICATES = 8
_WORK_LIMIT = 2e8  # packs of nodes times samples, in one stage


class Integral(NamedTuple):
    objectives: np.ndarray  # of each subject
    error: float  # the 95% half-width of their sum


def affordable(cohort: Cohort, stage: int, passes: float, effort: float) -> bool:
    """Whether this many passes over every subject's nodes are within the limit on work."""
    if stage > LAST_STAGE:
        return False
    packs = 1 << effort_of(cohort.population.random, stage).level
    work = passes * packs * sum(group.cost * group.size for group in cohort.groups)
    return work <= effort * _WORK_LIMIT


def _log_densities(cohort: Cohort, how: Rule | Effort, seed: int, replicates: int) -> np.ndarray:
    def of_group(job: tuple[int, int]) -> np.ndarray:
        course, cases, outcomes, places = cohort.groups[job[1]]
        return integrate(course, cases, outcomes, len(places), how, stream(seed, *job)).log_density

    groups = len(cohort.groups)
    parts = run_all(of_group, np.ndindex(replicates, groups), "Integrating")
    return np.array([cohort.joined(parts[i : i + groups]) for i in range(0, len(parts), groups)])


def by_rule(cohort: Cohort, rule: Rule) -> Integral:
    """A named rule does not know its own error."""
    return Integral(-2 * _log_densities(cohort, rule, 0, 1)[0], math.nan)


@np.errstate(all="ignore")
def _at_stage(cohort: Cohort, stage: int, seed: int) -> Integral:
    logs = _log_densities(cohort, effort_of(cohort.population.random, stage), seed, _REPLICATES)
    ratios = np.exp(logs - logs.max(0))
    error = 2 * np.linalg.norm(half_width(ratios) / ratios.mean(0))
    return Integral(-2 * (logs.max(0) + np.log(ratios.mean(0))), float(error))


def by_lattices(cohort: Cohort, tolerance: float, seed: int, effort: float) -> Integral:
    """Importance sampling on randomly shifted lattices, which grow until the tolerance is met.

    Replicates cannot see a mode that all of them miss, so it starts as thorough as is cheap.
    """
    stage = max([2, *(s for s in range(LAST_STAGE) if affordable(cohort, s, 200, effort))])
    while (found := _at_stage(cohort, stage, seed)).error > tolerance:
        if not affordable(cohort, stage := stage + 1, _REPLICATES, effort):
            break
    return found
