"""Guessing many subjects' scores, and integrating for a share of them.

Every subject counts with the square of its guess. One drawn by lot adds what its integral differs
by, over its chance. So no guess causes a bias, and a good one takes away most of the noise between
subjects. Large guesses get large chances, as rare subjects carry the weakest directions.
"""

import math
from typing import NamedTuple

import numpy as np

from popdesign.fisher.arm_rows import guessed_scores, integrated_rows, subjects_of
from popdesign.fisher.exact_kernel import BALANCE, SQUARE, Subjects, row_size, triangle
from popdesign.fisher.subject_scores import Plan
from popdesign.population.cases import from_packs, to_packs
from popdesign.population.nodes import SPENT
from popdesign.population.trial import Course
from popdesign.runtime.packs import LANES

_GUESS_COST = 7  # in packs of nodes
_NOISE_GUESSED = 3  # against the noise that is left
_EVEN = 0.6  # the share of the chances that ignores the guesses


class Thinning(NamedTuple):
    """Of one arm."""

    bounds: np.ndarray  # of each raw guess
    coefficients: np.ndarray  # from a constant and the raw guess to the score
    influence: np.ndarray  # turns a score into numbers whose squares add up to 1 on average
    rate: float  # the usual chance


def rate_for(packs: float) -> float:
    """That at which noise times work is least, for an integration of this cost."""
    return min(math.sqrt(_GUESS_COST / packs / _NOISE_GUESSED), 1.0)


def _guesses(course: Course, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
    found = from_packs(guessed_scores(course, subjects), subjects.numbers.size)
    return found[:, 0], found[:, 1:]


def _with_constant(raw: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(raw)), np.clip(raw, *bounds)])


def fitted_thinning(
    course: Course, pilot: Subjects, weighted_scores: np.ndarray, influence: np.ndarray, rate: float
) -> Thinning:
    """Regresses the pilot's scores on its raw guesses, giving little say to wild ones."""
    weights, raw = _guesses(course, pilot)
    low, lower, middle, upper, high = np.quantile(raw, [0.002, 0.1, 0.5, 0.9, 0.998], axis=0)
    bounds, spread = middle + 3 * (np.array([low, high]) - middle), upper - lower + 1e-100
    features = _with_constant(raw, bounds) / np.append(1, spread)
    say = features.T / (1 + (features * features).mean(1))
    scores = from_packs(weighted_scores, len(raw))
    fit = np.linalg.lstsq((say * weights) @ features, say @ scores, rcond=1e-12)[0]
    return Thinning(bounds, fit / np.append(1, spread)[:, None], influence, rate)


def _integrated(
    course: Course, plan: Plan, subjects: Subjects, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of these subjects alone, subjects first."""
    pack, place = np.divmod(chosen, LANES)
    numbers = np.pad(subjects.numbers[pack, place], (0, -len(pack) % LANES), constant_values=-1)
    draws = to_packs(subjects.uniforms[pack, :, place])
    few = subjects_of(course, subjects.key, draws, numbers.reshape(-1, LANES))
    rows, report = integrated_rows(course, plan, few)
    return from_packs(rows, len(chosen)), report


def thinned_rows(
    course: Course, plan: Plan, thinning: Thinning, subjects: Subjects, lots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Like `integrated_rows`. `lots` holds a uniform draw for each subject."""
    weights, raw = _guesses(course, subjects)
    scores, size = _with_constant(raw, thinning.bounds) @ thinning.coefficients, raw.shape[1]
    influence = weights * np.square(scores @ thinning.influence.T).sum(1)
    chances = np.minimum(thinning.rate * (_EVEN + (1 - _EVEN) * influence), 1)
    back = (lots.ravel() < chances) / chances
    chosen = np.flatnonzero(back)
    found, report = _integrated(course, plan, subjects, chosen)
    found[:, 0] += 1
    rows = np.zeros((len(lots), row_size(size), LANES))
    rows[chosen // LANES, :, chosen % LANES] = found * back[chosen, None]
    rows[:, 0] -= 1
    (a, b), packs = np.tril_indices(size), to_packs(scores)
    squares = packs[:, a] * (packs * (weights * (1 - back)).reshape(-1, 1, LANES))[:, b]
    rows[:, triangle.py_func(SQUARE, size) :][:, : len(a)] += squares
    rows[:, triangle.py_func(BALANCE, size) :][:, : len(a)] -= squares
    report[SPENT] += _GUESS_COST * len(weights)
    return rows, report
