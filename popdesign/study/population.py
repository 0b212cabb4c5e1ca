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
        if self.file is not None or self.where is not None:
            from popdesign.study.selection import selected_columns

            source = columns if self.file is None else self.file
            columns = check.table(selected_columns(source, self.where), "table", _column)
        if not any(columns.values()):
            raise StudyError("There are no subjects. Give a file with a column for each covariate.")
        self._set(table=columns)

    def source(self, names: tuple[str, ...]) -> FiniteSource:
        """The joint distribution of some columns."""
        if names not in self._sources:
            rows = np.array([self.table[name] for name in names]).T
            self._sources[names] = finite_source(names, rows, np.ones(len(rows)))
        return self._sources[names]

    @cached_property
    def gaps(self) -> Mapping[str, int]:
        """How many subjects have no number in each column."""
        return {name: int(np.isnan(column).sum()) for name, column in self.table.items()}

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
