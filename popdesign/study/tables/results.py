"""Tables of results as CSV, Parquet or xlsx: written whole or not at all, text kept as text."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.runtime.files import atomic_path, check_place
from popdesign.study.files import FilePath

FORMAT_VERSION = 1
VERSION_COLUMN = "format_version"
_SHEET_ROWS = 1_048_575  # below the header

# What a spreadsheet would run as a formula gets an apostrophe. So does what already looks escaped,
# which makes the escape reversible.
_FORMULA = r"'*[=+\-@\t\r]"
_TEXT_COLUMNS = ("candidate", "scenario", "times", "flags", "error", "picked_by", "winner")


def check_output(path: FilePath, rows: int = 0, inputs: Iterable[object] = ()) -> None:
    """Refuses, before any work is spent, a place that a table of `rows` cannot be written to."""
    target = Path(path)
    if _format(target) == ".xlsx":
        limits.at_most(_SHEET_ROWS, rows, "rows in a workbook", "Write .parquet or .csv.")
    check_place(target)
    for source in inputs:
        if isinstance(source, str | os.PathLike) and Path(source).resolve() == target.resolve():
            raise StudyError(f"The output {path} is also an input. Choose another name.")


def write_results(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table in the format that the path's ending names: .csv, .parquet or .xlsx."""
    check_output(path, len(table))
    named_index = any(name is not None for name in table.index.names)
    frame = table.reset_index() if named_index else table
    write_parts([pa.table({str(name): pa.array(frame[name]) for name in frame})], path)


def write_parts(parts: Iterable[pa.Table], path: FilePath) -> None:
    """Write one or more tables with the same columns, holding one at a time."""
    write, stamped = _WRITERS[_format(Path(path))], map(_stamped, parts)
    with atomic_path(path) as draft:
        write(next(stamped), stamped, draft)


def _format(path: Path) -> str:
    if path.suffix.lower() not in _WRITERS:
        raise StudyError(f"{path}: its format is unclear. End the name in .csv, .parquet or .xlsx.")
    return path.suffix.lower()


def _stamped(part: pa.Table) -> pa.Table:
    stamp = pa.repeat(pa.scalar(FORMAT_VERSION, pa.int8()), len(part))
    return part.append_column(VERSION_COLUMN, stamp)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A list of numbers becomes text, as in "0.5, 2, 24", and NaN an empty cell."""
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
    return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column


def _write_parquet(first: pa.Table, rest: Iterator[pa.Table], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    # Dictionaries of figures that never repeat would treble the time.
    repeating = [f.name for f in first.schema if _is_text(f.type) or pa.types.is_integer(f.type)]
    with ParquetWriter(path, first.schema, use_dictionary=repeating) as writer:
        for part in chain([first], rest):
            writer.write_table(part)


def _escaped(column: Any) -> Any:
    if not _is_text(column.type):
        return column
    return pc.replace_substring_regex(column, f"^({_FORMULA})", r"'\1", max_replacements=1)


def _write_csv(first: pa.Table, rest: Iterator[pa.Table], path: Path) -> None:
    from pyarrow.csv import WriteOptions, write_csv

    names = _escaped(pa.array(first.column_names)).to_pylist()
    with path.open("wb") as file:
        for number, part in enumerate(chain([first], rest)):
            cells = pa.table([_escaped(_flat(column)) for column in part.columns], names)
            write_csv(cells, file, WriteOptions(include_header=not number))


def _write_workbook(first: pa.Table, rest: Iterator[pa.Table], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(value: Any) -> Any:
        if isinstance(value, float) and math.isinf(value):
            return str(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # openpyxl takes =1+1 for a formula, and #N/A for an error
        return text

    with path.open("wb") as file:
        book = Workbook(write_only=True)
        sheet = book.create_sheet("results")
        sheet.freeze_panes = "A2"
        sheet.append([cell(name) for name in first.column_names])
        for part in chain([first], rest):
            for row in zip(*(_flat(column).to_pylist() for column in part.columns), strict=True):
                sheet.append([cell(value) for value in row])
        book.save(file)


_WRITERS: dict[str, Callable[[pa.Table, Iterator[pa.Table], Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}


def read_results(path: FilePath) -> pd.DataFrame:
    """A table that popdesign stored, with the same names and times whatever its format."""
    ending = _format(Path(path))
    try:
        table = pd.read_parquet(path) if ending == ".parquet" else _read_sheet(path, ending)
    except Exception as error:  # a damaged file can fail anywhere in zip, XML, Arrow or pandas
        raise StudyError(f"Cannot read {path}: {error}. Check the path and the file.") from None
    if VERSION_COLUMN not in table:
        raise StudyError(f"{path} has no column {VERSION_COLUMN}, so popdesign did not write it.")
    if others := set(table.pop(VERSION_COLUMN).tolist()) - {FORMAT_VERSION}:
        raise StudyError(
            f"{path} is in format {others.pop()}, and this popdesign reads format "
            f"{FORMAT_VERSION}. Upgrade popdesign."
        )
    if "times" in table:
        table["times"] = [_times(times) for times in table["times"]]
    return table


def _read_sheet(path: FilePath, ending: str) -> pd.DataFrame:
    options = {"dtype": dict.fromkeys(_TEXT_COLUMNS, str), "keep_default_na": False}
    if ending == ".xlsx":
        table = pd.read_excel(path, na_values=[""], **options)
    else:
        table = pd.read_csv(path, na_values=[""], **options)
    for name in filter(table.__contains__, _TEXT_COLUMNS):
        table[name] = table[name].fillna("")
        if ending == ".csv":
            table[name] = table[name].str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    return table


def _times(stored: Any) -> tuple[float, ...]:
    items = filter(None, stored.split(", ")) if isinstance(stored, str) else stored
    return tuple(map(float, items))
