"""The marginal means and covariances of the samples: first order's, and the true ones."""

from typing import NamedTuple

import numpy as np

from popdesign.population.cases import Cases
from popdesign.population.failures import refuse_failed
from popdesign.population.predictions import Predictions, predict
from popdesign.population.trial import Course
from popdesign.runtime.draws import normal_draws, pack_numbers, uniforms
from popdesign.runtime.packs import LANES

_SPREAD = 1.3  # wider draws, weighted back, settle the tails that variances depend on
_SUBJECTS = 2**13


class Moments(NamedTuple):
    """Before any limit of quantification. A log-normal observation is on the log scale."""

    mean: np.ndarray
    covariance: np.ndarray


def random_cases(
    course: Course, source: int, subjects: int, spread: float = 1.0
) -> tuple[Cases, np.ndarray]:
    """Subjects with drawn random effects and covariates and no missing sample; their weights."""
    population, typical = course.trial.population, course.typical
    random = population.random
    draws = uniforms(source, pack_numbers(1, 0, subjects)[0], random + course.circumstances)
    positions = normal_draws(draws[:, :random])
    inputs = typical.inputs.repeat(len(draws), 0)
    inputs[:, :random] += population.prior.root @ (spread * positions)
    covariates = course.drawn_cases(draws[:, random:]).covariates
    weights = np.exp(0.5 * (1 - spread**2) * (positions**2).sum(1)).ravel()
    return typical._replace(covariates=covariates, inputs=inputs), weights / weights.sum()


def _residual_correlation(course: Course) -> np.ndarray:
    rows, observations = course.record.rows, course.trial.study.observations.values()
    base = np.array([o.autocorrelation or 0.0 for o in observations])[rows["observation"]]
    same = (rows["observation"][:, None] == rows["observation"]) & (base > 0)
    return np.where(same, base ** np.abs(rows["time"][:, None] - rows["time"]), np.eye(len(rows)))


def _mixed(course: Course, found: Predictions, weights: np.ndarray) -> Moments:
    mean = weights @ found.mean
    centred = found.mean - mean
    residual = (found.sd.T * weights) @ found.sd * _residual_correlation(course)
    return Moments(mean, (centred.T * weights) @ centred + residual)


def marginal_moments(course: Course, source: int) -> tuple[Moments, Moments]:
    """First order's, then the true ones."""
    population = course.trial.population
    subjects = _SUBJECTS if course.trial.moments.linear else _SUBJECTS // 4
    cases, weights = random_cases(
        course, source, subjects, _SPREAD ** (1 / max(population.random, 1) ** 0.5)
    )
    found = predict(course, cases)
    failed = ~np.isfinite(found.mean + found.sd).all(1)
    if weights[failed].sum() > 1e-5:
        refuse_failed(course, cases, np.where(failed, np.nan, 0.0).reshape(-1, LANES))
    true = _mixed(course, Predictions(*(part[~failed] for part in found)), weights[~failed])

    typical = predict(course, cases._replace(inputs=course.typical.inputs))
    even = np.full(len(typical.mean), 1 / len(typical.mean))
    mean, covariance = _mixed(course, typical, even)
    slopes = typical.gradient[..., : population.random] @ population.prior.root
    return Moments(
        mean, covariance + np.tensordot(slopes, slopes, ([0, 2], [0, 2])) * even[0]
    ), true
