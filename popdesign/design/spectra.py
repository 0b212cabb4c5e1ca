"""The eigenvalues of each method's information."""

import numpy as np
import pandas as pd

from popdesign.fisher.comparison import Comparison
from popdesign.fisher.precision import split_space


def eigenvalues(comparison: Comparison) -> pd.DataFrame:
    """A column for each method, from the smallest, on the unit-free scale of `directions`."""
    units = comparison.exact.trial.population.units
    matrices = {m: one.array * np.outer(units, units) for m, one in comparison.results.items()}
    return pd.DataFrame({m: _spectrum(a) for m, a in matrices.items()}, range(1, len(units) + 1))


def _spectrum(matrix: np.ndarray) -> np.ndarray:
    """What is zero but for rounding is zero."""
    values = np.maximum(np.linalg.eigvalsh(matrix), 0)
    values[: split_space(matrix)[1].shape[1]] = 0
    return values
