"""Drawing subjects and their observations."""

from typing import NamedTuple

import numpy as np

from popdesign.model.frame import bind, inputs, rows, run, totals
from popdesign.model.layout import OBSERVED, ROW_SLOTS, TIME, UNIFORM, Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.failures import refuse_failed
from popdesign.population.prior import Prior
from popdesign.population.readouts import DENSITY, DRAW, EXPONENT
from popdesign.population.search import place
from popdesign.population.trial import Course
from popdesign.runtime.draws import uniforms
from popdesign.runtime.jit import kernel, step
from popdesign.runtime.packs import (
    LANES,
    Pack,
    Packs,
    as_packs,
    copy,
    exp,
    fill,
    normal_quantile,
    splat,
)


@step
def draw_subjects(
    solver: Solver, prior: Prior, draws: Packs, tails: tuple[float, float], position: Packs
) -> Pack:
    """`draws` holds a uniform for each latent variable and, last, one for each row.

    A normal z becomes z (1 + a + b z²), for `tails` (a, b). That brings out the rare subjects who
    decide the error. Returns the weight that makes up for it.
    """
    exponent, stretch = splat(0.0), splat(1.0)
    for i in range(len(position)):
        z = normal_quantile(draws[i])
        position[i] = x = z * (1.0 + tails[0] + tails[1] * z * z)
        exponent += 0.5 * (z * z - x * x)
        stretch *= 1.0 + tails[0] + 3.0 * tails[1] * z * z
    place(solver, prior, position)
    table = rows(solver)
    for j in range(len(table)):
        table[j, OBSERVED], table[j, UNIFORM] = 0.0, draws[len(draws) - len(table) + j]
        fill(table[j, ROW_SLOTS:], 0.0)
    run(solver, DRAW)
    return stretch * exp(exponent)


class Simulated(NamedTuple):
    """`cases` holds each subject's true inputs, and the time of an event as its row's time."""

    cases: Cases
    outcomes: np.ndarray  # (packs, rows, LANES), not yet cut off at limits of quantification


@kernel
def _simulate(
    solver: Solver,
    record: Record,
    prior: Prior,
    cases: Cases,
    draws: np.ndarray,
    found: Simulated,
    checks: np.ndarray,
) -> None:
    bind(solver, record)
    position = as_packs(np.empty((len(prior.root), LANES)))
    for pack in range(len(draws)):
        load_case(solver, cases, pack)
        draw_subjects(solver, prior, as_packs(draws)[pack], (0.0, 0.0), position)
        run(solver, DENSITY)
        as_packs(checks)[pack] = totals(solver)[EXPONENT]
        copy(inputs(solver), as_packs(found.cases.inputs)[pack])
        copy(rows(solver)[:, TIME], as_packs(found.cases.times)[pack])
        copy(rows(solver)[:, OBSERVED], as_packs(found.outcomes)[pack])


def simulate_subjects(
    course: Course, source: int, packs: np.ndarray, plain: bool = False
) -> Simulated:
    """Eight for each row (replicate, first subject) of `packs`. `plain` ones are independent."""
    population = course.trial.population
    draws = uniforms(source, packs, course.slots, plain)
    cases = course.cases_of(draws)
    times, outcomes = np.empty((2, len(packs), len(course.record.rows), LANES))
    true_inputs, checks = (
        np.empty((len(packs), len(population.inputs), LANES)),
        np.empty((len(packs), LANES)),
    )
    found = Simulated(cases._replace(times=times, inputs=true_inputs), outcomes)
    solver = course.solver(course.trial.likelihood)
    _simulate(solver, course.record, population.prior, cases, draws, found, checks)
    refuse_failed(course, found.cases, checks)
    return found
