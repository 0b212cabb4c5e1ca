"""The information of one design by one method."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from popdesign.fisher.bracket import Bracket
from popdesign.fisher.derived import derived_targets, precision_frame, precision_rows
from popdesign.fisher.directions import combination, null_combinations
from popdesign.fisher.notes import restated, sample_rows
from popdesign.fisher.odd_samples import design_notes
from popdesign.fisher.precision import Precision
from popdesign.population.trial import Trial, prepare
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, Table, cell
from popdesign.study.designs import Design
from popdesign.study.slips import likely_slips
from popdesign.study.study import Study

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class Information(Shown):
    """Tables are built on first use. `array` is the matrix without labels."""

    study: Study
    design: Design
    method: str
    array: np.ndarray
    converged: bool = True
    interval: tuple[float, float] = (1.0, 1.0)  # of the D-criterion, as multiples of it
    terms: np.ndarray | None = None  # first order: the mean and covariance terms
    bracket: Bracket | None = None  # exact: the matrices on either side
    failures: int = 0  # evaluations that failed for subjects too rare to matter

    @property
    def trial(self) -> Trial:
        return prepare(self.study, self.design)

    @property
    def names(self) -> tuple[str, ...]:
        return self.trial.population.names

    @cached_property
    def precision(self) -> Precision:
        return Precision.of(self.array[None])

    @property
    def d_criterion(self) -> float:
        return math.exp(self.precision.log_determinant[0] / len(self.array))

    @property
    def d_interval(self) -> tuple[float, float]:
        return self.d_criterion * self.interval[0], self.d_criterion * self.interval[1]

    @property
    def unit_free(self) -> np.ndarray:
        """The matrix on the scale of `Population.units`."""
        units = self.trial.population.units
        return self.array * np.outer(units, units)

    def labelled(self, values: np.ndarray, name: str | None = None) -> Any:
        import pandas as pd

        index = pd.Index(self.names)
        if values.ndim == 1:
            return pd.Series(values, index, name=name)
        return pd.DataFrame(values, index, index)

    @cached_property
    def matrix(self) -> "pd.DataFrame":
        return self.labelled(self.array)

    @cached_property
    def se(self) -> "pd.Series":
        return self.labelled(self.precision.se[0], "se")

    @cached_property
    def rse(self) -> "pd.Series":
        return self.labelled(self.trial.population.relative(self.precision.se[0]), "rse")

    def _term(self, index: int) -> "pd.DataFrame":
        if self.terms is None:
            raise StudyError(
                "Exact information has no separate terms. Use method 'fo' or 'fo-block'."
            )
        return self.labelled(self.terms[index])

    @property
    def mean_term(self) -> "pd.DataFrame":
        return self._term(0)

    @property
    def covariance_term(self) -> "pd.DataFrame":
        return self._term(1)

    @property
    def samples(self) -> "pd.DataFrame":
        """Each sample as it was understood, with its dose number and time after dose."""
        import pandas as pd

        return pd.DataFrame(sample_rows(self.trial))

    @property
    def inestimable(self) -> list[str]:
        """The combinations of relative changes about which the design says nothing."""
        if np.isfinite(self.precision.se).all():
            return []
        return [combination(self.names, row) for row in null_combinations(self.unit_free)]

    @cached_property
    def notes(self) -> list[str]:
        notes = [f"Cannot be estimated by {self.method}: {text}." for text in self.inestimable]
        if not self.converged:
            notes.append(
                "The tolerance was not met, so rely on the interval and not on the figures alone."
                + " Raise `effort` to go on." * (self.method == "exact")
            )
        if self.failures:
            notes.append(
                f"The model gave no number at {self.failures:,} points, all over 4.75 SD from the "
                "typical subject. They were given no weight."
            )
        if self.method != "exact" and any(o.limited for o in self.study.observations.values()):
            notes.append(
                "Limits of quantification are approximated: each sample counts by the typical "
                "subject's chance of a quantifiable value. Only 'exact' uses the censored "
                "likelihood."
            )
        notes += design_notes(self.trial, self.method != "exact")
        return notes + likely_slips(self.study, self.design)

    def _rows(self) -> list[tuple[str, float, float, float]]:
        population, se = self.trial.population, self.precision.se[0]
        columns = population.values.tolist(), se.tolist(), population.relative(se).tolist()
        return list(zip(self.names, *columns, strict=True))

    @cached_property
    def derived_rows(self) -> list[tuple[str, float, float, float]]:
        """Name, value, SE and RSE of each `[derived]` quantity, by arm where arms differ."""
        if not self.study.derived:
            return []
        return precision_rows(self.precision, derived_targets(self.study, self.design))

    @property
    def derived(self) -> "pd.DataFrame":
        return precision_frame(self.derived_rows)

    def headline(self) -> str:
        low, high = map(cell, self.d_interval)
        interval = f" (95% interval {low} to {high})" if low != high else ""
        return f"D-criterion by {self.method}: {cell(self.d_criterion)}{interval}"

    def blocks(self) -> list[Block]:
        table = Table(["quantity", "value", "SE", "RSE %"], self._rows() + self.derived_rows)
        return ["\n".join(restated(self.trial)), table, self.headline(), "\n".join(self.notes)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "d_criterion": self.d_criterion,
            "d_interval": self.d_interval,
            "converged": self.converged,
            "se": {name: se for name, _, se, _ in self._rows()},
            "rse": {name: rse for name, _, _, rse in self._rows()},
            "derived": {n: {"value": v, "se": se, "rse": r} for n, v, se, r in self.derived_rows},
            "quantities": self.names,
            "matrix": self.array.tolist(),
            "inestimable": self.inestimable,
            "samples": sample_rows(self.trial),
            "notes": self.notes,
        }
