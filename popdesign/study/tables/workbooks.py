"""An xlsx workbook as a sheet."""

from pathlib import Path
from typing import Any

import numpy as np

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study.tables.cells import decimal_mark
from popdesign.study.tables.sheets import (
    EVIDENCE_ROWS,
    HEADER_ROWS,
    Recognise,
    Sheet,
    block_of,
    cell_text,
    evidence,
    find_header,
)


def workbook_sheet(path: Path, recognise: Recognise, rows: int) -> Sheet:
    """The first worksheet among those whose header is best recognised."""
    worksheets = _worksheets(path)
    if not worksheets:
        raise StudyError("The workbook has no worksheet.")
    values = max(worksheets, key=lambda cells: find_header(_texts(cells, 0), recognise)[0])
    _, at = find_header(_texts(values, 0), recognise)
    header = next(iter(_texts(values, at, 1)), [])
    typed = evidence(header, values[at + 1 : EVIDENCE_ROWS])
    # Cells that hold numbers arrive with a point, so a comma can never be assumed.
    decimal = "." if decimal_mark(typed, ",") == "." else ""
    blocks = (
        block_of(_texts(values, start, rows, decimal), np.arange(start, start + rows) + 1)
        for start in range(at + 1, len(values), rows)
    )
    return Sheet(header, decimal, blocks)


def _texts(
    values: list[tuple[Any, ...]], start: int, count: int = HEADER_ROWS, decimal: str = "."
) -> list[list[str]]:
    text = cell_text if decimal else _unambiguous_text
    return [[text(cell) for cell in row] for row in values[start : start + count]]


def _unambiguous_text(value: Any) -> str:
    text = cell_text(value)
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
