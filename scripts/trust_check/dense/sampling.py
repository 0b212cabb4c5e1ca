"""Scrambled Sobol subjects of one arm, each reduced to s s′ and to controls whose mean is zero."""

import numpy as np
from scipy.fft import idct
from scipy.special import ndtri
from scipy.stats import qmc

from trust_check.dense import shared_grid
from trust_check.dense.arms import Arm
from trust_check.dense.own_lattice import own_moments
from trust_check.dense.simulation import Cohort, normals_needed, simulated
from trust_check.dense.trapezoid import Fineness

SPREAD = 1.3  # of the random effects as drawn, so that rare subjects turn up


def subject_stream(arm: Arm, generator: np.random.Generator) -> qmc.Sobol:
    return qmc.Sobol(len(arm.random) + normals_needed(arm), seed=generator)


def drawn(arm: Arm, stream: qmc.Sobol, count: int, spread: float = SPREAD) -> Cohort:
    """Sobol's first coordinates are its best, so they make the residuals' smoothest patterns."""
    normals = ndtri(stream.random(count) + 2.0**-31)  # never of exactly 0
    x, residual, event = np.split(normals, [len(arm.random), stream.d - bool(arm.hazard_row)], 1)
    curves = idct(residual.reshape(count, len(arm.times), -1), axis=1, norm="ortho")
    return simulated(arm, spread * x, np.hstack([curves.mT.reshape(count, -1), event]).copy())


def some(cohort: Cohort, chosen: np.ndarray | slice) -> Cohort:
    return Cohort(*(field[chosen] for field in cohort))


def importance(cohort: Cohort, spread: float = SPREAD) -> np.ndarray:
    return (spread * np.exp(0.5 * cohort.x**2 * (spread**-2 - 1))).prod(1)


def complete_information(arm: Arm, cohort: Cohort) -> np.ndarray:
    """For each subject, a matrix with the same mean as u u′."""
    random = len(arm.random)
    information = np.zeros((len(cohort.x), *[2 * random + len(arm.fixed)] * 2))
    information[:, : 2 * random, : 2 * random] = np.diag(np.repeat([1, 0.5], random))
    information[:, 2 * random :, 2 * random :] = cohort.information[:, random:, random:]
    return information


class Integrator:
    """Uses the shared grid for each subject that it resolves, and a lattice for each other."""

    def __init__(self, arm: Arm, widths: np.ndarray | None, fineness: Fineness) -> None:
        self.arm, self.widths, self.fineness = arm, widths, fineness
        if widths is not None:
            self.grid = shared_grid.tabulated_grid(arm, fineness.spacing * widths)

    def moments(self, cohort: Cohort, generator: np.random.Generator) -> np.ndarray:
        """The posterior mean of v v′, for v = (1, u)."""
        size = 1 + 2 * len(self.arm.random) + len(self.arm.fixed)
        sums = np.zeros((len(cohort.x), size, size))
        if self.widths is not None:
            wide = shared_grid.within_reach(self.arm, cohort, self.widths)
            sums[wide] = shared_grid.shared_moments(self.grid, cohort.features[wide], self.fineness)
        if (rest := sums[:, 0, 0] == 0).any():
            sums[rest] = own_moments(self.arm, some(cohort, rest), self.fineness, generator)
        return sums / sums[:, :1, :1]


def summands(
    arm: Arm, cohort: Cohort, moments: np.ndarray, basis: np.ndarray, spread: float
) -> np.ndarray:
    """A row for each subject: the upper triangle of s s′ in `basis`, then the controls.

    Taking away the first controls, E[u u′ | y] less the complete information, would give the
    missing-information identity.
    """
    scores, x = moments[:, 0, 1:] @ basis, cohort.x
    excess = basis.T @ (moments[:, 1:, 1:] - complete_information(arm, cohort)) @ basis
    (a, b), (c, d) = np.triu_indices(len(basis)), np.triu_indices(x.shape[1])
    columns = [
        scores[:, a] * scores[:, b],
        excess[:, a, b],
        scores,
        x,
        x[:, c] * x[:, d] - (c == d),
    ]
    weights = importance(cohort, spread)[:, None]
    return np.hstack([weights * np.hstack(columns), weights - 1])
