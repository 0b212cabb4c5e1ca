"""EM on the exact likelihood, with each step held to the bound that makes it an ascent.

For any two points, the log-likelihood rises by at least Q's gain. Each side is computed on its
own here: Q from the old point's nodes, the likelihood from nodes drawn anew. So a breach shows
that the integration is too coarse.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.estimation.likelihood.coordinates import Coordinates, Points
from popdesign.estimation.likelihood.sample import Sample
from popdesign.estimation.minimiser import minimise
from popdesign.runtime.threads import report_progress, reporting_progress

_ROUNDING = 1e-7
_SMALL_GAIN = 0.01  # in Q, from which on Newton's method is the quicker way to the maximum
_MOST_STEPS = 30  # EM can crawl for thousands, as it does on a covariate's effect
_M_STEPS = 8


class Ascent(NamedTuple):
    q_change: float
    log_likelihood_change: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.q_change) and math.isfinite(self.log_likelihood_change)

    @property
    def holds(self) -> bool:
        """Whether both changes are finite, and the log-likelihood's is at least Q's."""
        return self.finite and self.log_likelihood_change >= self.q_change - _ROUNDING

    @property
    def guaranteed(self) -> bool:
        """Whether it is a valid EM step. A fall in Q says nothing about the likelihood."""
        return self.holds and self.q_change >= 0


class Step(NamedTuple):
    """A step that is not accepted is tried again with more effort."""

    step: int
    effort: int
    log_likelihood: float  # before it
    q_change: float
    log_likelihood_change: float
    finite: bool
    accepted: bool


class Auxiliary:
    """-2 times each subject's change in Q, from the sample's own point."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._nodes = sample, sample.based(sample.in_place(1))
        self._base = self._of_latents(sample.point)

    def _of_latents(self, points: Points) -> np.ndarray:
        (means, covariances), random = self._sample.moments, self._sample.random
        whiteners = np.linalg.inv(points.roots).transpose(0, 2, 1)
        offsets = (means - points.inputs[:, None, :random]) @ whiteners
        precisions = whiteners @ whiteners.transpose(0, 2, 1)
        spreads = np.einsum("kij,nij->kn", precisions, covariances)
        log_volumes = np.log(np.diagonal(points.roots, 0, 1, 2)).sum(1, keepdims=True)
        return (offsets**2).sum(2) + spreads + 2 * log_volumes

    def _of_observations(self, points: Points) -> np.ndarray:
        """Only direct quantities move it, so the model is solved once for each set of those."""
        sample, random = self._sample, self._sample.random
        direct, which = np.unique(points.inputs[:, random:], axis=0, return_inverse=True)
        distinct = sample.point.repeated(len(direct))
        distinct.inputs[:, random:] = direct
        changes = sample.weighed(self._nodes, distinct, sample.in_place(len(direct)))
        return -2 * changes.mean_log_joint[which.ravel()]

    def __call__(self, points: Points) -> np.ndarray:
        return self._of_latents(points) - self._base + self._of_observations(points)


def ascent_between(before: Sample, after: Sample) -> Ascent:
    with np.errstate(invalid="ignore"):
        change = after.objectives.sum() - before.objectives.sum()
    return Ascent(-0.5 * float(Auxiliary(before)(after.point).sum()), -0.5 * float(change))


def _maximised(coordinates: Coordinates, sample: Sample, x: np.ndarray) -> np.ndarray:
    surface = coordinates.surface(Auxiliary(sample), len(sample.cohort))
    with reporting_progress(lambda *_: None):
        return minimise(lambda _: surface, x, _M_STEPS, 1e-3).slope.x


def run_em(
    cohort: Cohort, coordinates: Coordinates, key: int, steps: int, allowed: Callable[[int], bool]
) -> tuple[np.ndarray, list[Step]]:
    """Until Q's gain is small, or the bound needs a stage of effort that is not `allowed`."""

    def sample_at(x: np.ndarray) -> Sample:
        return Sample(cohort, coordinates.points(x[None]), stage, key)

    x, stage, history = coordinates.start, 0, list[Step]()
    sample = sample_at(x)
    for number in range(1, min(steps, _MOST_STEPS) + 1):
        report_progress("EM", number, _MOST_STEPS)
        moved = _maximised(coordinates, sample, x)
        found = ascent_between(sample, after := sample_at(moved))
        level = -0.5 * float(sample.objectives.sum())
        history.append(Step(number, stage, level, *found, found.finite, found.guaranteed))
        if found.guaranteed:
            x, sample = moved, after
        if found.holds and found.q_change < _SMALL_GAIN:
            break
        if not found.holds:
            if not allowed(stage := stage + 1):
                break
            sample = sample_at(x)
    return x, history
