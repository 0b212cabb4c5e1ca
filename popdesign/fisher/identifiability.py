"""Telling directions with no information from those with little.

Integration error gives a null direction a small, false information that no effort removes. Such a
direction shows in the structure: the model, linearised anywhere, is blind to it.
"""

from functools import cached_property

import numpy as np

from popdesign.fisher.bracket import NOTHING, RESOLVED, Bracket, without
from popdesign.fisher.first_order import subject_terms
from popdesign.fisher.moments import random_cases
from popdesign.fisher.precision import spectrum_along, split_space
from popdesign.population.trial import Trial
from popdesign.runtime.errors import StudyError

_PLACES = 32
_NOISE = 1e-4  # in a direction of unit length


class Screen:
    """For estimates in which some direction does not stand clear of the integration error."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    @cached_property
    def _blind(self) -> np.ndarray:
        cases = [(course, random_cases(course, 0, _PLACES)[0]) for course in self._trial.courses]
        try:
            arms = [subject_terms(c, "fo-block", places).sum((0, 1, -1)) for c, places in cases]
        except StudyError:  # first order can fail where exact information does not
            return np.empty((len(self._trial.population.names), 0))
        return split_space(np.sum(arms, axis=0))[1]

    def _null(self, plain: Bracket, axes: np.ndarray, thorough: bool) -> np.ndarray:
        """Linearising cannot tell a residual from a random effect of another shape, so a direction
        that trades one for the other counts only once the integration is `thorough`."""
        size = np.sqrt(plain.complete.diagonal())[:, None]
        scaled = self._blind / np.linalg.norm(self._blind * np.where(size > 0, size, 1), axis=0)
        turn, lengths, _ = np.linalg.svd(axes.T @ plain.complete @ scaled, full_matrices=False)
        clear = (plain.upper - RESOLVED * plain.gap).mean(0)
        blind, excess = spectrum_along(axes @ turn[:, lengths > _NOISE], clear)
        null, population = blind[:, excess < NOTHING], self._trial.population
        residual = ~population.structural & population.shifts.any(1)
        traded = np.abs(null * size)[residual].max(initial=0) > _NOISE
        return null[:, :0] if traded and not thorough else null

    def screened(self, adjusted: Bracket, plain: Bracket, thorough: bool) -> Bracket:
        """Null directions taken out. The `plain` mean stands in if `adjusted` is indefinite."""
        axes = split_space(adjusted.complete)[0]
        if self._blind.size:
            null = self._null(plain, axes, thorough)
            adjusted, plain = without(adjusted, null), without(plain, null)
        axes, shares = spectrum_along(axes, plain.upper.mean(0))
        informed, empty = axes[:, shares > NOTHING], axes[:, shares <= NOTHING]
        least = np.linalg.eigvalsh(informed.T @ adjusted.upper.mean(0) @ informed).min(initial=1)
        return without(adjusted if least > NOTHING else plain, empty)
