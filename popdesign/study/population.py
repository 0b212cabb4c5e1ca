"""A table of real subjects, whose whole rows are drawn."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.sources import FiniteSource, finite_source
from popdesign.study.values import EMPTY, Value


@dataclass(frozen=True)
class Population(Value):
    """The rows of `file` (a path or a DataFrame) that meet `where`, or a `table` of columns.

    The file is read once, into `table`, which is all that equality and saving look at.
    """

    file: Any = field(default=None, compare=False)
    where: Any = field(default=None, compare=False)
    table: Mapping[str, tuple[float, ...]] = field(default=EMPTY, repr=False)

    def __post_init__(self) -> None:
        columns = check.table(self.table, "table", _column)
        if len({len(column) for column in columns.values()}) > 1:
            raise StudyError(
                "The columns of table differ in length. Give each one value a subject."
            )
        self._set(table=columns)
        if self.file is not None or self.where is not None:
            self._read(columns if self.file is None else self.file)
        if not any(self.table.values()):
            raise StudyError("There are no subjects. Give a file with a column for each covariate.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state | {"table": check.table(state["table"], "table", _column)})

    def column(self, name: str) -> str | None:
        """The column for a covariate. Case counts only where it tells two columns apart."""
        alike = [column for column in self._gaps if column.casefold() == name.casefold()]
        return name if name in alike else alike[0] if len(alike) == 1 else None

    def gap(self, name: str) -> str | None:
        """Why some subject has no value for a covariate, if one has none."""
        return self._gaps[self.column(name) or name]

    def source(self, names: tuple[str, ...]) -> FiniteSource:
        """The joint distribution of some covariates."""
        if names not in self._sources:
            rows = np.array([self.table[self.column(name) or name] for name in names]).T
            self._sources[names] = finite_source(names, rows, np.ones(len(rows)))
        return self._sources[names]

    def _read(self, source: Any) -> None:
        from popdesign.study.selection import selected_columns  # slow to import

        columns = selected_columns(source, self.where)
        numeric = {name: c.values for name, c in columns.items() if not np.isnan(c.values).all()}
        self._set(
            table=check.table(numeric, "table", _column),
            _gaps={name: column.gap for name, column in columns.items()},
        )

    @cached_property
    def _gaps(self) -> Mapping[str, str | None]:
        """Where a file was read, this holds the line and the cell instead."""
        return {
            name: f"column {name} has a nan." if np.isnan(column).any() else None
            for name, column in self.table.items()
        }

    @cached_property
    def _sources(self) -> dict[tuple[str, ...], FiniteSource]:
        return {}


def as_population(raw: Any) -> Population:
    if isinstance(raw, str | os.PathLike) or hasattr(raw, "columns"):
        return Population(file=raw)
    return check.build(Population, raw)


def _column(cells: Any) -> tuple[float, ...]:
    # One NaN object for every gap, so that equal tables compare equal.
    return tuple(
        math.nan if isinstance(cell, float) and math.isnan(cell) else check.number(cell, "A cell")
        for cell in check.items(cells, "The column")
    )
