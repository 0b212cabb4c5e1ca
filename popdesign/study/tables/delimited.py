"""A CSV file, whatever its separator, as a sheet."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime.errors import StudyError
from popdesign.study.tables.cells import decimal_mark
from popdesign.study.tables.sheets import (
    EVIDENCE_ROWS,
    HEADER_ROWS,
    Block,
    Recognise,
    Sheet,
    block_of,
    evidence,
    find_header,
)

_NO_SEPARATOR = "\x1f"


def text_sheet(file: TextIO, recognise: Recognise, rows: int) -> Sheet:
    head = list(islice(file, EVIDENCE_ROWS))
    separator, at = _find_layout(head[:HEADER_ROWS], recognise)
    header, *body = [_split(line, separator) for line in head[at:]] or [[]]
    decimal = decimal_mark(evidence(header, body), separator)
    lines = chain(head[at + 1 :], file)
    return Sheet(header, decimal, _text_blocks(lines, separator, at + 2, rows))


def _find_layout(lines: list[str], recognise: Recognise) -> tuple[str, int]:
    """The separator and the header's line that give the most known column names."""
    separators = [mark for mark in ",;\t|" if any(mark in line for line in lines)] or [" "]
    found = {
        separator: find_header([_split(line, separator) for line in lines], recognise)
        for separator in separators
    }
    separator = max(found, key=lambda mark: found[mark][0])
    at = found[separator][1]
    return (separator if lines and separator in lines[at] else _NO_SEPARATOR), at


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
    return block_of(records, np.array(starts)), reader.line_num
