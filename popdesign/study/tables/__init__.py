"""The one reader of tables: candidates, populations and data sets all come through it."""

import csv
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study.tables.cells import parse_column
from popdesign.study.tables.delimited import text_sheet
from popdesign.study.tables.frames import frame_sheet
from popdesign.study.tables.sheets import Block, Recognise, Sheet, column_key
from popdesign.study.tables.workbooks import workbook_sheet
from popdesign.study.values import shown

BLOCK_ROWS = 100_000
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "summe", "gesamt")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of any length. Row `i` is `cells[starts[i]:][:lengths[i]]`, from line `lines[i]`."""

    header: tuple[str, ...]
    decimal: str
    unit: str  # what a row is called in messages
    cells: pa.Array
    starts: np.ndarray
    lengths: np.ndarray
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(column_key, self.header))

    def find(self, name: str) -> int | None:
        """The column of this name. Case counts only where it tells two columns apart."""
        exact = [index for index, found in enumerate(self.header) if found == name]
        found = exact or [index for index, key in enumerate(self.keys) if key == name.casefold()]
        if len(found) > 1:
            raise StudyError(f"{len(found)} columns are named '{name}'. Keep one.")
        return found[0] if found else None

    def require(self, name: str, remedy: str) -> int:
        column = self.find(name)
        if column is None:
            names = shown(", ".join(filter(None, self.header)))
            raise StudyError(f"There is no column '{name}' in the header, {names}. {remedy}")
        return column

    def texts(self, column: int) -> pa.Array:
        """A column's cells; "" where a row is too short to have one."""
        positions = pa.array(self.starts + column, mask=self.lengths <= column)
        return self.cells.take(positions).fill_null("")

    def labels(self, column: int) -> pa.Array:
        """A column of names, with accents composed so that names which look alike are equal."""
        texts = self.texts(column)
        if pc.all(pc.string_is_ascii(texts)).as_py():
            return texts
        return pa.array(
            [unicodedata.normalize("NFC", text) for text in texts.to_pylist()], "string"
        )

    def parsed(self, column: int) -> tuple[np.ndarray, dict[int, str]]:
        """A column's numbers, NaN where there is none, and the reason for each bad row."""
        values, complaints = parse_column(self.texts(column), self.decimal)
        name = self.header[column] if column < len(self.header) else column + 1
        return values, {r: f"{self.place(r)}, column {name}: {c}" for r, c in complaints.items()}

    def numbers(self, column: int) -> np.ndarray:
        """A column's numbers, NaN where a cell is empty. A bad cell is refused."""
        values, problems = self.parsed(column)
        refuse_first(problems)
        return values

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def rows(self, which: np.ndarray | slice) -> "Table":
        return replace(
            self, starts=self.starts[which], lengths=self.lengths[which], lines=self.lines[which]
        )

    def overlong_rows(self) -> dict[int, str]:
        reason = "it has more cells than the header. Put quotes around a cell with a separator."
        rows = np.flatnonzero(self.lengths > len(self.header)).tolist()
        return {row: f"{self.place(row)}: {reason}" for row in rows}

    def summary_rows(self) -> dict[int, str]:
        """Rows of totals or means, which would otherwise pass for data."""
        labelled = pc.is_in(pc.ascii_lower(self.texts(0)), pa.array(_SUMMARIES))
        reason = "it looks like a row of totals or means. Delete it, or change its first cell."
        return {row: f"{self.place(row)}: {reason}" for row in np.flatnonzero(labelled).tolist()}

    def refuse_odd_rows(self) -> None:
        refuse_first(self.overlong_rows() | self.summary_rows())


def refuse_first(problems: dict[int, str]) -> None:
    if problems:
        more = f" ({len(problems) - 1:,} more like this.)" if len(problems) > 1 else ""
        raise StudyError(problems[min(problems)] + more)


def source_name(source: Any) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "The table"


def is_table(source: Any) -> bool:
    """Whether it is a path or a DataFrame, and not a list or a mapping."""
    return isinstance(source, str | os.PathLike) or hasattr(source, "iloc")


def read_table(source: Any, recognise: Recognise) -> Table:
    """A whole CSV file, workbook or DataFrame. The header is the row best recognised."""
    return joined(list(read_blocks(source, recognise, BLOCK_ROWS, whole=True)))


def read_blocks(
    source: Any, recognise: Recognise, rows: int, whole: bool = False
) -> Iterator[Table]:
    """A table in parts of about `rows` rows, none of them empty."""
    unit = "line" if isinstance(source, str | os.PathLike) else "row"
    cells = 0
    try:
        for sheet in _opened(source, recognise, rows, whole):
            for block in sheet.blocks:
                if len(table := _table(sheet, block, unit)):
                    cells += len(table.cells)
                    limits.at_most(limits.TABLE_CELLS, cells * whole, "cells", "Split the table.")
                    yield table
    except OSError as error:
        raise StudyError(f"Cannot read it: {error.strerror or error}. Check the path.") from None
    except UnicodeError:
        raise StudyError('It is not UTF-8 text. Save it as "CSV UTF-8", or as xlsx.') from None
    except csv.Error as error:
        raise StudyError(f"It is not a CSV table: {error}.") from None
    if not cells:
        raise StudyError("It has no rows. A table needs a header, and at least one row below it.")


def _opened(source: Any, recognise: Recognise, rows: int, whole: bool) -> Iterator[Sheet]:
    """Yields the one sheet of `source`, whose file stays open until the caller moves on."""
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        yield frame_sheet(source, rows)
    elif not isinstance(source, str | os.PathLike) or "\0" in str(source):
        raise StudyError(f"{shown(source)} is neither a path nor a DataFrame.")
    elif Path(source).suffix.lower() in (".xlsx", ".xlsm"):
        yield workbook_sheet(Path(source), recognise, rows)
    else:
        size = Path(source).stat().st_size
        limits.at_most(limits.TABLE_FILE_BYTES, size * whole, "bytes", "Split the table.")
        with open(source, encoding="utf-8-sig", newline="") as file:
            yield text_sheet(file, recognise, rows)


def _table(sheet: Sheet, block: Block, unit: str) -> Table:
    """Cells trimmed, rows cut after their last filled cell, and empty rows dropped."""
    cells = pc.utf8_trim_whitespace(block.cells.values)
    offsets = block.cells.offsets.to_numpy()
    filled = np.flatnonzero(pc.binary_length(cells).to_numpy())
    last = np.concatenate([[-1], filled])[np.searchsorted(filled, offsets[1:])]
    lengths = last + 1 - offsets[:-1]
    header = [name.strip() for name in sheet.header]
    while header and not header[-1]:
        header.pop()
    table = Table(tuple(header), sheet.decimal, unit, cells, offsets[:-1], lengths, block.lines)
    return table.rows(lengths > 0)


def joined(parts: Sequence[Table]) -> Table:
    """The rows of several parts of one table, holding on to no cell outside them."""
    spans = [(part.starts.min(), (part.starts + part.lengths).max()) for part in parts]
    offsets = np.cumsum([0, *(end - begin for begin, end in spans)])
    return replace(
        parts[0],
        cells=pa.concat_arrays([p.cells[a:b] for p, (a, b) in zip(parts, spans, strict=True)]),
        starts=np.concatenate(
            [p.starts - p.starts.min() + at for p, at in zip(parts, offsets, strict=False)]
        ),
        lengths=np.concatenate([part.lengths for part in parts]),
        lines=np.concatenate([part.lines for part in parts]),
    )
