"""One arm's information from independent replicates, corrected by regression on the controls."""

import numpy as np
from scipy.stats import qmc

from trust_check.dense.arms import Arm
from trust_check.dense.sampling import Integrator, drawn, some, subject_stream, summands
from trust_check.dense.shared_grid import affordable_widths
from trust_check.dense.simulation import Cohort
from trust_check.dense.trapezoid import fineness

REPLICATES = 16
_FINER, _CHECKED_SHARE, _FEWEST_CHECKED = 2, 16, 8
_MOST_BLOCKS, _CHUNK = 256, 4096
_RIDGE = 1e-6  # a control that varies less than the grid's own error must not be used


class Replicates:
    """Keeps means over blocks of successive subjects, so the regression sees Sobol's variance."""

    def __init__(
        self,
        arm: Arm,
        pilot: Cohort,
        basis: np.ndarray,
        level: int,
        spread: float,
        generator: np.random.Generator,
    ) -> None:
        self.arm, self.basis, self.spread, self.generator = arm, basis, spread, generator
        widths = affordable_widths(arm, pilot, fineness(level))
        self.usual = Integrator(arm, widths, fineness(level))
        self.finer = Integrator(arm, widths, fineness(level + _FINER))
        self.streams = [subject_stream(arm, generator) for _ in range(REPLICATES)]
        self.subjects, self.block = 0, 1
        self.blocks: list[np.ndarray] = []  # each (replicates, blocks, summands)
        self.changes: list[np.ndarray] = []  # that the finer grid makes, by chunk
        self.checked: list[int] = []

    def extend(self, subjects: int) -> None:
        """To this many in each replicate, a power of two."""
        count = min(subjects - self.subjects, _CHUNK)
        for _ in range((subjects - self.subjects) // count):
            self.blocks.append(np.stack([self._chunk(stream, count) for stream in self.streams]))
        blocks, block = np.concatenate(self.blocks, 1), max(subjects // _MOST_BLOCKS, 1)
        self.blocks = [blocks.reshape(REPLICATES, subjects // block, -1, blocks.shape[2]).mean(2)]
        self.subjects, self.block = subjects, block

    def _chunk(self, stream: qmc.Sobol, count: int) -> np.ndarray:
        cohort = drawn(self.arm, stream, count, self.spread)
        rows = self._rows(self.usual, cohort)
        checked = max(count // _CHECKED_SHARE, _FEWEST_CHECKED)
        finer = self._rows(self.finer, some(cohort, slice(checked)))
        self.changes.append((finer - rows[:checked]).mean(0))
        self.checked.append(checked)
        return rows.reshape(-1, self.block, rows.shape[1]).mean(1)

    def _rows(self, integrator: Integrator, cohort: Cohort) -> np.ndarray:
        moments = integrator.moments(cohort, self.generator)
        return summands(self.arm, cohort, moments, self.basis, self.spread)

    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """For each replicate: the arm's information, and its change on the finer grid."""
        (blocks,), size = self.blocks, len(self.basis)
        a, b = np.triu_indices(size)
        shares = np.array(self.checked) * REPLICATES / sum(self.checked)
        changes = (shares[:, None] * self.changes).reshape(-1, REPLICATES, blocks.shape[2]).sum(0)
        means, centred = np.stack([blocks.mean(1), changes]), blocks - blocks.mean(1, keepdims=True)
        products = centred[:, :, len(a) :].mT @ centred / (blocks.shape[1] * REPLICATES)
        others = products.sum(0) - products  # no replicate's correction is fitted to itself
        ridge = _RIDGE / self.block * np.eye(others.shape[1])
        slopes = np.linalg.solve(others[:, :, len(a) :] + ridge, others[:, :, : len(a)])
        entries = means[..., : len(a)] - np.einsum("krc,rce->kre", means[..., len(a) :], slopes)
        matrices = np.empty((2, REPLICATES, size, size))
        matrices[..., a, b] = matrices[..., b, a] = self.arm.subjects * entries
        return matrices[0], matrices[1]
