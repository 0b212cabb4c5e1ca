"""The sums of simulated subjects' rows, and the brackets that they give."""

from typing import NamedTuple

import numpy as np

from popdesign.fisher.bracket import Bracket, Errors, errors, with_positive_gap
from popdesign.fisher.exact_kernel import FIRST_GAP, FIRST_SQUARE, GAP, INFORMATION, PARTS, row_size
from popdesign.fisher.first_order import REPLICATES
from popdesign.fisher.regression import ADJUSTED, add_average, add_to_blocks
from popdesign.population.trial import Trial
from popdesign.runtime.errors import ModelError
from popdesign.runtime.packs import LANES

_SUBJECTS_A_CONTROL = 4
_WELL_FITTED = 0.02  # the outer error below which fewer controls are not tried
_MOST_BLOCKS = 512
_OVERFLOW = (
    "model: some subjects' predictions change too steeply with the parameters for their "
    "information to be a number. Look for runaway growth or oscillation, and bound it or "
    "sample earlier."
)


class Summary(NamedTuple):
    bracket: Bracket
    errors: Errors
    first: Bracket  # plain means, before rechecks and regression


class Tally:
    def __init__(self, trial: Trial, rechecked: bool) -> None:
        self._trial, self._rechecked = trial, rechecked
        self._size = size = len(trial.population.names)
        self._controls = 1 + size, 1 + size + size * (size + 1) // 2
        blocks = min(max(1 << (self._controls[1] - 1).bit_length(), 64), _MOST_BLOCKS)
        self._counts = np.zeros((len(trial.courses), blocks))
        self._sums = np.zeros((*self._counts.shape, row_size(size), LANES))

    def add(self, arm: int, first: int, rows: np.ndarray) -> None:
        add_to_blocks(rows, first, self._sums[arm], self._counts[arm])

    def _averages(self, used: int, controls: int) -> Summary:
        found = np.zeros((PARTS, REPLICATES, self._size, self._size))
        for sums, counts, course in zip(self._sums, self._counts, self._trial.courses, strict=True):
            add_average(sums[:used], counts[:used], controls, float(course.arm.subjects), found)
        if not np.isfinite(found).all():
            raise ModelError(_OVERFLOW)
        complete = found[INFORMATION].sum(0) / REPLICATES
        first = Bracket(found[FIRST_SQUARE], found[FIRST_GAP], complete)
        bracket = Bracket(found[ADJUSTED], found[GAP], complete)
        if self._rechecked:
            bracket = with_positive_gap(bracket)
        return Summary(bracket, errors(bracket, first), first)

    def summary(self, subjects: int) -> Summary:
        """With all controls, unless there are too few subjects to fit them well."""
        (few, many), used = self._controls, min(subjects, self._counts.shape[1])
        room = used * REPLICATES // _SUBJECTS_A_CONTROL
        if many > room:
            return self._averages(used, few if few <= room else 1)
        full = self._averages(used, many)
        if full.errors.low and full.errors.outer[0] < _WELL_FITTED:
            return full
        simpler = self._averages(used, few)
        quieter = simpler.errors.outer[0] < 0.6 * full.errors.outer[0]
        return simpler if quieter or simpler.errors.low > 0 == full.errors.low else full
