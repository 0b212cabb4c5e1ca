"""The marginal density and score of subjects whose observations are given."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.model.frame import copy_subject, rows
from popdesign.model.layout import OBSERVED, Record, Solver
from popdesign.population.cases import Cases, load_case
from popdesign.population.efforts import Effort
from popdesign.population.failures import failed_subject
from popdesign.population.lattice import generators
from popdesign.population.modes import find_modes
from popdesign.population.nodes import FATAL, Weights, average_score, new_report, weigh_rule
from popdesign.population.posterior import (
    Integrator,
    new_integrator,
    turn_to,
    weigh_subject,
)
from popdesign.population.prior import Prior
from popdesign.population.proposal import shape_component
from popdesign.population.readouts import FINE
from popdesign.population.rules import Rule
from popdesign.population.search import POSITION, descend
from popdesign.population.simulation import Simulated
from popdesign.population.trial import Course
from popdesign.runtime.draws import mixed
from popdesign.runtime.jit import inlined, kernel
from popdesign.runtime.linear import clear
from popdesign.runtime.packs import LANES, Packs, as_packs, copy, fill, lane, lane_sum
from popdesign.runtime.threads import stop_flag


class Marginals(NamedTuple):
    """Subjects first. `squares` is the posterior mean of the complete-data score's square."""

    log_density: np.ndarray
    scores: np.ndarray
    squares: np.ndarray


@inlined
def _by_rule(
    integrator: Integrator, prior: Prior, rule: Packs, adaptive: bool, index: int
) -> Weights:
    search, _, proposal, nodes, _ = integrator
    if adaptive:
        turn_to(integrator, index, 1.0)
    else:
        copy_subject(search.solver, index, nodes.solver)
        fill(proposal.means[0], 0.0)
        clear(search.covariance)
        shape_component(proposal, np.int64(0), search.covariance)  # unusable, so the prior's
    return weigh_rule(nodes, prior, proposal, rule)


@kernel
def _integrate(
    solvers: tuple[Solver, ...],
    record: Record,
    prior: Prior,
    effort: Effort,
    lattices: np.ndarray,
    rule: Rule,
    subjects: Simulated,
    key: int,
    found: Marginals,
    report: np.ndarray,
    stop: np.ndarray,
) -> int:
    """By lattices if the rule is empty. Returns the subject at which it gave up, or -1."""
    integrator = new_integrator(solvers, record, prior, effort, lattices, report)
    search, size = integrator.search, prior.quantities
    sums = as_packs(np.empty((size + 1, size, LANES)))
    for pack in range(len(subjects.outcomes)):
        load_case(search.solver, subjects.cases, pack)
        copy(as_packs(subjects.outcomes)[pack], rows(search.solver)[:, OBSERVED])
        fill(search.best[POSITION], 0.0)
        modes = find_modes(search, prior)
        if rule.adaptive:
            descend(search, prior, np.int64(FINE), 1e-10, np.int64(200))
        for index in range(min(LANES, len(found.scores) - pack * LANES)):
            subject = pack * LANES + index
            if len(rule.packs):
                weights = _by_rule(integrator, prior, as_packs(rule.packs), rule.adaptive, index)
            else:
                weights = weigh_subject(
                    integrator, prior, effort, index, modes, mixed(key, subject)
                )
            if report[FATAL] or stop[0]:
                return subject
            clear(sums)
            average_score(integrator.nodes, prior, weights.packs, sums[size], sums, 1.0)
            found.log_density[subject] = weights.log_scale + math.log(weights.total)
            for a in range(size):
                found.scores[subject, a] = lane(sums[size, a], 0)
                for b in range(a + 1):
                    found.squares[subject, a, b] = found.squares[subject, b, a] = lane_sum(
                        sums[a, b]
                    )
    return -1


def integrate(
    course: Course, cases: Cases, outcomes: np.ndarray, count: int, how: Rule | Effort, key: int = 0
) -> Marginals:
    """For the first `count` subjects of `outcomes`, which is (packs, rows, LANES)."""
    population = course.trial.population
    if isinstance(how, Rule):
        rule, effort = how, Effort(0, len(how.packs).bit_length(), 0.0, 0.0, 0.0, 0, False, 1.0)
    else:
        rule, effort = Rule(np.empty((0, 1, LANES)), False), how
    size, report = len(population.names), new_report(population.random)
    found = Marginals(np.empty(count), np.empty((count, size)), np.empty((count, size, size)))
    setting = course.integration_solvers(), course.record, population.prior, effort, generators()
    subjects = Simulated(cases._replace(inputs=course.typical.inputs), outcomes)
    failed = _integrate(*setting, rule, subjects, key, found, report, stop_flag())
    if failed >= 0:
        raise failed_subject(course, cases, failed, report)
    return found
