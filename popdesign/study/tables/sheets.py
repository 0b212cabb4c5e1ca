"""What every source of a table becomes: blocks of rows of text, each with its line number."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

Recognise = Callable[[str], object]  # whether a cell is a column name that the caller knows

HEADER_ROWS = 50
EVIDENCE_ROWS = 2_000
_NAME_COLUMNS = ("candidate", "arm", "id", "name")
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


def evidence(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> set[str]:
    """The text cells that may show the decimal mark. A name such as 1,2 shows nothing."""
    names = {at for at, name in enumerate(header) if column_key(name) in _NAME_COLUMNS}
    cells = (cell for row in rows for at, cell in enumerate(row) if at not in names)
    return {cell for cell in cells if isinstance(cell, str)}


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


def find_header(rows: list[list[str]], recognise: Recognise) -> tuple[int, int]:
    """The most names recognised in one row, and the first row that has as many."""
    scores = [sum(bool(recognise(column_key(cell))) for cell in row) for row in rows] or [0]
    return max(scores), scores.index(max(scores))


def block_of(records: Sequence[Sequence[str]], lines: np.ndarray) -> Block:
    return Block(pa.array(records, _ROWS), lines[: len(records)])
