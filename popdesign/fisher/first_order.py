"""First-order information of arms and designs, averaged over covariates and missing samples."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from popdesign.fisher.first_order_kernel import EFFECT, Linearisation, first_order_terms
from popdesign.population.cases import Cases, from_packs, to_packs
from popdesign.population.failures import refuse_failed, refuse_hidden_jumps
from popdesign.population.prior import Population
from popdesign.population.trial import Course, Trial
from popdesign.runtime.draws import pack_numbers, stream, uniforms
from popdesign.runtime.errors import StudyError
from popdesign.runtime.limits import FIRST_ORDER_ENTRIES, at_most
from popdesign.runtime.memo import remembered
from popdesign.runtime.packs import LANES
from popdesign.study.study import Study

FIRST_ORDER = ("fo", "fo-block")
REPLICATES = LANES  # independent scrambles of the draws
_MOST_LISTED = 4096  # circumstances; more are sampled
_SAMPLED = 512  # in each replicate


class Average(NamedTuple):
    """Cases, and weights (REPLICATES or 1, cases) whose rows each average over them."""

    cases: Cases
    weights: np.ndarray


def has_first_order(study: Study) -> bool:
    return all(observation.continuous for observation in study.observations.values())


def require_first_order(study: Study, method: str, instead: str = "'exact'") -> None:
    for name, observation in study.observations.items():
        if not observation.continuous:
            raise StudyError(
                f"observations.{name}: method '{method}' linearises a continuous outcome, and is "
                f'not defined for distribution = "{observation.distribution}". '
                f"Use method {instead}."
            )


def _effects(rates: np.ndarray) -> np.ndarray:
    """The entries of (quantities, rows, columns) that are not 0."""
    return np.array([(*at, rates[at]) for at in zip(*rates.nonzero(), strict=True)], EFFECT)


@remembered
def linearisation(population: Population, method: str) -> Linearisation:
    structural = population.structural
    on_mean = _effects((population.shifts * structural[:, None])[..., None])
    curving = np.flatnonzero(structural & (method == "fo"))
    residual = np.flatnonzero(~structural & population.shifts.any(1))
    sources = [dict(one.settings).get("autocorrelation", -1) for one in population.observed]
    return Linearisation(
        population.covariance,
        population.shifts,
        on_mean,
        _effects(population.spreads),
        np.append(curving, residual),
        len(curving),
        max([population.random, *(on_mean["row"] + 1).tolist()]),
        np.array(sources),
    )


def subject_terms(course: Course, method: str, cases: Cases, parts: int = 1) -> np.ndarray:
    """One subject's information in each case: (packs, parts, p, p, LANES).

    With two parts, the mean and covariance terms are kept apart.
    """
    trial, size = course.trial, len(course.trial.population.names)
    entries = len(course.record.rows) ** 2 * (size + 4)
    remedy = "Take fewer samples, fix some quantities, or use method 'exact'."
    at_most(FIRST_ORDER_ENTRIES, entries, "entries (samples squared times quantities)", remedy)
    model = trial.second_moments if method == "fo" else trial.moments
    if model.may_jump:
        refuse_hidden_jumps(course, range(trial.population.differentiated))
    terms = np.empty((cases.packs, parts, size, size, LANES))
    record = course.record if cases.times is course.typical.times else course.flexible_record
    solver = course.solver(model)
    if first_order_terms(solver, record, linearisation(trial.population, method), cases, terms):
        refuse_failed(course, cases, terms)
    return terms


def _patterns(course: Course) -> tuple[np.ndarray, np.ndarray]:
    """Every set of samples that a subject may give, and its chance."""
    times, arm = course.record.rows["time"], course.arm
    if arm.missed:
        present = np.array(list(product((1.0, 0.0), repeat=len(times))))
    else:
        present = np.tri(len(times) + 1, len(times), -1)[0 if arm.dropout_rate else -1 :]
    stays = -np.diff(np.exp(-arm.dropout_rate * np.array([0, *times])), append=0.0)
    taken = np.where(present, 1 - arm.missed, arm.missed)
    before = np.cumprod(np.insert(taken, 0, 1.0, axis=1), axis=1)
    none_after = np.cumprod(np.insert(1 - present[:, ::-1], 0, 1.0, axis=1), axis=1)[:, ::-1]
    return present, (before * none_after) @ stays


def _listed(course: Course) -> Average | None:
    supports = [source.support for source in course.timeline.drawn]
    samples, arm = len(course.record.rows), course.arm
    patterns = 2**samples if arm.missed else samples + 1 if arm.dropout_rate else 1
    finite = [support for support in supports if support]
    if len(finite) < len(supports):
        return None
    if patterns * math.prod(len(rows) for rows, _ in finite) > _MOST_LISTED:
        return None
    tables = [_patterns(course), *finite]
    picks = np.indices([len(rows) for rows, _ in tables]).reshape(len(tables), -1)
    rows = np.hstack([table[0][pick] for table, pick in zip(tables, picks, strict=True)])
    weights = np.prod([table[1][pick] for table, pick in zip(tables, picks, strict=True)], axis=0)
    present, covariates = to_packs(rows[:, :samples]), to_packs(rows[:, samples:])
    return Average(course.typical._replace(present=present, covariates=covariates), weights[None])


def circumstances(course: Course, seed: int = 0) -> Average:
    """All of them where they are few, else scrambled Sobol draws."""
    if listed := _listed(course):
        return listed
    packs = pack_numbers(REPLICATES, 0, _SAMPLED).reshape(-1, 2)
    draws = uniforms(stream(seed, course.trial.courses.index(course)), packs, course.circumstances)
    return Average(course.drawn_cases(draws), np.eye(REPLICATES).repeat(_SAMPLED, 1) / _SAMPLED)


def arm_terms(course: Course, method: str, seed: int = 0) -> np.ndarray:
    """One subject's mean and covariance terms: (REPLICATES or 1, 2, p, p)."""
    if not course.circumstances:
        return subject_terms(course, method, course.typical, 2)[..., 0]
    cases, weights = circumstances(course, seed)
    terms = from_packs(subject_terms(course, method, cases, 2), weights.shape[1])
    return np.einsum("rc,c...->r...", weights, terms)


def design_terms(trial: Trial, method: str, seed: int = 0) -> np.ndarray:
    """(REPLICATES or 1, 2, p, p). Replicates differ only where circumstances had to be sampled."""
    require_first_order(trial.study, method)
    first, *others = (c.arm.subjects * arm_terms(c, method, seed) for c in trial.courses)
    return sum(others, first)
