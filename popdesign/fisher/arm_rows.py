"""Running the kernels on some of one arm's simulated subjects."""

import math
from functools import cache
from typing import Any

import numpy as np

from popdesign.fisher.exact_kernel import Complete, Subjects, row_size, subject_rows
from popdesign.fisher.guess_kernel import guess_scores
from popdesign.fisher.solver_accuracy import adequate_tolerance
from popdesign.fisher.subject_scores import Plan
from popdesign.population.efforts import effort_of
from popdesign.population.failures import failed_subject
from popdesign.population.lattice import generators
from popdesign.population.nodes import new_report
from popdesign.population.prior import Population
from popdesign.population.rules import packed_rule
from popdesign.population.trial import Course
from popdesign.runtime.memo import remembered
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import stop_flag


@remembered
def _complete(population: Population) -> Complete:
    direct = population.shifts[:, population.random :]
    places = np.array([next(iter(np.flatnonzero(row)), -1) for row in direct], np.int64)
    return Complete(population.latent_information, places, direct.sum(1))


def _tails(random: int) -> tuple[float, float]:
    """Heavy enough that the first round meets subjects who are 3 to 4 SD out."""
    strength = 1 / math.sqrt(max(random, 1))
    return 0.14 * strength, 0.085 * strength


def subjects_of(course: Course, source: int, draws: np.ndarray, numbers: np.ndarray) -> Subjects:
    tails = _tails(course.trial.population.random)
    return Subjects(course.cases_of(draws), draws, numbers, source, tails)


def _setting(course: Course) -> tuple[Any, ...]:
    solvers = course.integration_solvers(adequate_tolerance(course))
    return solvers, course.record, course.trial.population.prior


def integrated_rows(
    course: Course, plan: Plan, subjects: Subjects
) -> tuple[np.ndarray, np.ndarray]:
    """(packs, row, LANES), and the kernel's report."""
    population = course.trial.population
    rows = np.empty((len(subjects.uniforms), row_size(len(population.names)), LANES))
    report, given = new_report(population.random), (plan, generators(), _complete(population))
    failed = subject_rows(*_setting(course), *given, subjects, rows, report, stop_flag())
    if failed >= 0 or not np.isfinite(rows.sum()):
        raise failed_subject(course, subjects.cases, failed, report)
    return rows, report


@cache
def _corners(random: int) -> np.ndarray:
    """A few corners of a cube, with the first three moments of a standard normal."""
    from scipy.linalg import hadamard

    signs = hadamard(1 << (max(random, LANES // 2) - 1).bit_length(), float)
    points = np.vstack([signs, -signs])[:, :random]
    return packed_rule(points, np.full(len(points), 1 / len(points))).packs


def guessed_scores(course: Course, subjects: Subjects) -> np.ndarray:
    """(packs, 1 + quantities, LANES). Failures are left for the integration to report."""
    population = course.trial.population
    found = np.zeros((len(subjects.uniforms), 1 + len(population.names), LANES))
    given = effort_of(population.random, 0), generators(), _corners(population.random)
    guess_scores(*_setting(course), *given, subjects, found, new_report(population.random))
    return np.nan_to_num(found, copy=False)
