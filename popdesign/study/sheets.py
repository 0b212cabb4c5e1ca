"""CSV files, workbooks and DataFrames as blocks of rows of text, each with its line number."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study.cells import decimal_mark

Recognise = Callable[[str], object]  # whether a cell is a column name that the caller knows

_HEADER_ROWS = 50
_EVIDENCE_ROWS = 2_000
_NAME_COLUMNS = ("candidate", "arm", "id", "name")
_NO_SEPARATOR = "\x1f"
_ROWS = pa.list_(pa.string())


class Block(NamedTuple):
    cells: pa.ListArray
    lines: np.ndarray


class Sheet(NamedTuple):
    header: Sequence[str]
    decimal: str  # "" where nothing says which mark it is
    blocks: Iterator[Block]


def column_key(name: str) -> str:
    """A column's name without its case, a leading # or @, and a unit in brackets."""
    return re.split(r"[(\[]", name.strip().lstrip("#@"), maxsplit=1)[0].strip().casefold()


def _evidence(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> set[str]:
    """The text cells that may show the decimal mark. A name such as 1,2 shows nothing."""
    names = {at for at, name in enumerate(header) if column_key(name) in _NAME_COLUMNS}
    cells = (cell for row in rows for at, cell in enumerate(row) if at not in names)
    return {cell for cell in cells if isinstance(cell, str)}


def frame_sheet(frame: Any, rows: int) -> Sheet:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    return Sheet([str(name) for name in frame.columns], ".", _frame_blocks(frame, rows))


def _frame_blocks(frame: Any, rows: int) -> Iterator[Block]:
    for start in range(0, len(frame) if frame.shape[1] else 0, rows):
        part = frame.iloc[start : start + rows]
        count, width = part.shape
        by_column = pa.concat_arrays([_column_text(column) for _, column in part.items()])
        by_row = by_column.take(np.arange(count * width).reshape(width, count).T.ravel())
        cells = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * width, by_row)
        yield Block(cells, np.arange(count) + start + 1)


def _column_text(column: Any) -> pa.Array:
    if column.dtype.kind in "iufb":
        numbers = pa.array(column.astype("Int8") if column.dtype.kind == "b" else column)
        whole = numbers.combine_chunks() if isinstance(numbers, pa.ChunkedArray) else numbers
        return pc.cast(whole, pa.string()).fill_null("")
    return pa.array(map(_text, column.astype(object).where(column.notna(), None)), pa.string())


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


def workbook_sheet(path: Path, recognise: Recognise, rows: int) -> Sheet:
    """The first worksheet among those whose header is best recognised."""
    worksheets = _worksheets(path)
    if not worksheets:
        raise StudyError("The workbook has no worksheet.")
    values = max(worksheets, key=lambda cells: _find_header(_texts(cells, 0), recognise)[0])
    _, at = _find_header(_texts(values, 0), recognise)
    header = next(iter(_texts(values, at, 1)), [])
    typed = _evidence(header, values[at + 1 : _EVIDENCE_ROWS])
    # Cells that hold numbers arrive with a point, so a comma can never be assumed.
    decimal = "." if decimal_mark(typed, ",") == "." else ""
    blocks = (
        _block(_texts(values, start, rows, decimal), np.arange(start, start + rows) + 1)
        for start in range(at + 1, len(values), rows)
    )
    return Sheet(header, decimal, blocks)


def _texts(
    values: list[tuple[Any, ...]], start: int, count: int = _HEADER_ROWS, decimal: str = "."
) -> list[list[str]]:
    text = _text if decimal else _unambiguous_text
    return [[text(cell) for cell in row] for row in values[start : start + count]]


def _unambiguous_text(value: Any) -> str:
    text = _text(value)
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." else text


def _worksheets(path: Path) -> list[list[tuple[Any, ...]]]:
    from zipfile import ZipFile

    import openpyxl

    with path.open("rb") as file:
        try:
            size = sum(part.file_size for part in ZipFile(file).infolist())
            limits.at_most(limits.TABLE_FILE_BYTES, size, "bytes unpacked", "Save it as CSV.")
            results, typed = (
                openpyxl.load_workbook(file, read_only=True, data_only=only).worksheets
                for only in (True, False)
            )
            pairs = zip(results, typed, strict=True)
            return [_values(*pair) for pair in pairs if pair[0].sheet_state == "visible"]
        except StudyError:
            raise
        except Exception as error:  # a damaged workbook can fail anywhere in zip, XML or openpyxl
            raise StudyError(f"It is not a readable workbook ({error}). Save it again.") from None


def _values(results: Any, typed: Any) -> list[tuple[Any, ...]]:
    """A formula that was never calculated comes as its text, so that it cannot pass for empty."""
    results.reset_dimensions()  # some programs write a wrong extent
    typed.reset_dimensions()
    rows, cells = [], 0
    for row, formulas in zip(results.iter_rows(), typed.iter_rows(values_only=True), strict=True):
        cells += max(len(row), 1)
        limits.at_most(limits.TABLE_CELLS, cells, "cells", "Save the table as CSV.")
        pairs = zip(row, formulas, strict=True)
        rows.append(
            tuple(f if c.value is None and c.data_type == "n" else c.value for c, f in pairs)
        )
    return rows


def text_sheet(file: TextIO, recognise: Recognise, rows: int) -> Sheet:
    head = list(islice(file, _EVIDENCE_ROWS))
    separator, at = _find_layout(head[:_HEADER_ROWS], recognise)
    header, *body = [_split(line, separator) for line in head[at:]] or [[]]
    decimal = decimal_mark(_evidence(header, body), separator)
    lines = chain(head[at + 1 :], file)
    return Sheet(header, decimal, _text_blocks(lines, separator, at + 2, rows))


def _find_layout(lines: list[str], recognise: Recognise) -> tuple[str, int]:
    """The separator and the header's line that give the most known column names."""
    separators = [mark for mark in ",;\t|" if any(mark in line for line in lines)] or [" "]
    found = {
        separator: _find_header([_split(line, separator) for line in lines], recognise)
        for separator in separators
    }
    separator = max(found, key=lambda mark: found[mark][0])
    at = found[separator][1]
    return (separator if lines and separator in lines[at] else _NO_SEPARATOR), at


def _find_header(rows: list[list[str]], recognise: Recognise) -> tuple[int, int]:
    """The most names recognised in one row, and the first row that has as many."""
    scores = [sum(bool(recognise(column_key(cell))) for cell in row) for row in rows] or [0]
    return max(scores), scores.index(max(scores))


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _text_blocks(lines: Iterator[str], separator: str, first: int, rows: int) -> Iterator[Block]:
    while part := list(islice(lines, rows)):
        if separator == " " or '"' in "".join(part):
            block, used = _quoted_block(chain(part, lines), len(part), separator, first)
        else:
            cells = pc.split_pattern(pa.array(part, pa.string()), separator)
            block, used = Block(cells, np.arange(len(part)) + first), len(part)
        first += used
        yield block


def _quoted_block(
    lines: Iterator[str], count: int, separator: str, first: int
) -> tuple[Block, int]:
    """The records that begin in the next `count` lines, and how many lines they take."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    records, starts = [], []
    try:
        while reader.line_num < count:
            starts.append(first + reader.line_num)
            records.append(tuple(next(reader)))
    except csv.Error as error:
        raise StudyError(f"line {starts[-1]}: {error}. Look for a stray quotation mark.") from None
    return _block(records, np.array(starts)), reader.line_num


def _block(records: Sequence[Sequence[str]], lines: np.ndarray) -> Block:
    return Block(pa.array(records, _ROWS), lines[: len(records)])
