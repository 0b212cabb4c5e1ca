"""Telling directions with no information from those with little.

Integration error gives a null direction a small, false information that no effort removes. Such a
direction shows in the structure: the model, linearised anywhere, is blind to it.
"""

import numpy as np

from popdesign.fisher.bracket import Bracket
from popdesign.fisher.first_order import subject_terms
from popdesign.fisher.moments import random_cases
from popdesign.fisher.precision import split_space
from popdesign.population.trial import Trial
from popdesign.runtime.errors import ModelError

_PLACES = 64
_RESOLVED = 2.0  # information over the gap; a null direction has a half


def _linearised_anywhere(trial: Trial) -> np.ndarray:
    arms = (subject_terms(c, "fo-block", random_cases(c, 0, _PLACES)[0]) for c in trial.courses)
    return np.sum([terms.sum((0, 1, -1)) for terms in arms], axis=0)


def _blind_directions(trial: Trial) -> np.ndarray:
    if "blind" not in trial.__dict__:
        try:
            trial.__dict__["blind"] = split_space(_linearised_anywhere(trial))[1]
        except ModelError:  # a derivative that exact information does not need
            trial.__dict__["blind"] = np.empty((len(trial.population.names), 0))
    return trial.__dict__["blind"]


def null_directions(trial: Trial, bracket: Bracket, thorough: bool) -> np.ndarray | None:
    """Columns, beyond those on which even complete data say nothing.

    Linearising cannot tell a residual from a random effect of another shape, so a direction that
    trades one for the other counts only once the integration is `thorough`.
    """
    upper, gap = bracket.upper.mean(0), bracket.gap.mean(0)
    axes = split_space(upper)[0]
    if not axes.size or np.linalg.eigvalsh(axes.T @ gap @ axes)[-1] < 1 / _RESOLVED:
        return None
    blind = _blind_directions(trial)
    if not blind.size:
        return None
    size = np.sqrt(bracket.complete.diagonal())[:, None]
    informed = split_space(bracket.complete)[0]
    scaled = blind / np.linalg.norm(blind * np.where(size > 0, size, 1), axis=0)
    turn, lengths, _ = np.linalg.svd(informed.T @ bracket.complete @ scaled, full_matrices=False)
    blind = informed @ turn[:, lengths > 1e-4]
    excess, turn = np.linalg.eigh(blind.T @ (upper - _RESOLVED * gap) @ blind)
    null = blind @ turn[:, excess < 1e-9]
    population = trial.population
    residual = ~population.structural & population.shifts.any(1)
    if not thorough and np.abs(null * size)[residual].max(initial=0) > 1e-4:
        return None
    return null
