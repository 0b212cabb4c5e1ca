"""Numbers as people type them in any locale. What could be read in two ways is refused."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime.errors import StudyError
from popdesign.study.values import shown

MISSING = ("", ".", "-", "NA", "na", "N/A", "n/a", "NaN", "nan")

_PLAIN = re.compile(r"[+-]?(\d+((?P<mark>[.,])\d*)?|(?P<first>[.,])\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[., '’])\d{3}((?P=group)\d{3})*((?!(?P=group))(?P<mark>[.,])\d+)?",
    re.ASCII,
)


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """The mark of the cells that can be read in only one way, or "" if that leaves it open."""
    marks: set[str] = set()
    doubtful_comma = False
    for cell in cells:
        readings = _readings(cell)
        marks.update(filter(None, readings) if len(readings) == 1 else ())
        doubtful_comma |= len(readings) == 2 and "," in cell
    if marks:
        return marks.pop() if len(marks) == 1 else ""
    if separator == ";":  # which is chosen where the comma is taken
        return "," if doubtful_comma else ""
    return "" if doubtful_comma else "."


def parse_number(cell: str, decimal: str) -> float:
    """A finite number. `decimal` is the table's mark, or "" if that is not known."""
    readings = _readings(cell)
    if len(readings) == 2 and not decimal:
        raise StudyError(
            f"{shown(cell)} could be {' or '.join(f'{value:g}' for value in readings.values())}. "
            "Save the table without thousands separators, or type one more decimal."
        )
    value = readings[decimal] if len(readings) == 2 else next(iter(readings.values()), math.nan)
    if not math.isfinite(value):
        raise StudyError(f"{shown(cell)} is not a number. Type the number alone, without units.")
    return value


def parse_column(cells: pa.Array, decimal: str) -> tuple[np.ndarray, dict[int, str]]:
    """The numbers of a column, NaN where there is none, and what is wrong with each bad cell."""
    present = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    values = _cast(present, decimal)
    if values is not None:
        return values, {}
    encoded = present.dictionary_encode()
    distinct = np.full(len(encoded.dictionary) + 1, np.nan)
    complaints = {}
    for index, cell in enumerate(encoded.dictionary.to_pylist()):
        try:
            distinct[index] = parse_number(cell, decimal)
        except StudyError as error:
            complaints[index] = str(error)
    which = encoded.indices.fill_null(-1).to_numpy()
    bad = np.flatnonzero(np.isin(which, list(complaints)))
    return distinct[which], {int(row): complaints[which[row]] for row in bad}


def _cast(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """A whole column at once, if every cell is a plain finite number."""
    if decimal != "." and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    try:
        cast = pc.cast(pc.replace_substring(cells, ",", ".") if decimal == "," else cells, "double")
    except pa.ArrowInvalid:
        return None
    values = cast.to_numpy(zero_copy_only=False)
    return values if np.isfinite(values).sum() == len(cast) - cast.null_count else None


def _readings(cell: str) -> dict[str, float]:
    """The values that a cell could have, by the decimal mark that each implies ("" for none)."""
    text = unicodedata.normalize("NFKC", cell[:400]).replace("−", "-").strip()
    readings = {}
    if plain := _PLAIN.fullmatch(text):
        readings[plain["mark"] or plain["first"] or ""] = float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped["mark"] or {".": ",", ",": "."}.get(grouped["group"], "")
        readings[mark] = float(text.replace(grouped["group"], "").replace(",", "."))
    return readings
