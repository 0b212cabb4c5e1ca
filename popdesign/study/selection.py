"""The subjects of a population table that meet its `where`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from popdesign.language.evaluate import evaluate
from popdesign.language.expressions import IDENTIFIER
from popdesign.language.parser import free_names, parse_expression
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.tables import Table, read_table, source_name

_TEXT_TEST = re.compile(rf"""({IDENTIFIER})\s*([=!]=)\s*(?:'([^']*)'|"([^"]*)")""")
_REMEDY = "Name a column of the table."


class Column(NamedTuple):
    values: np.ndarray  # NaN where a cell holds no number
    gap: str | None  # what is wrong with the first such cell


def selected_columns(source: Any, where: Any) -> dict[str, Column]:
    """The columns in the rows that meet `where`."""
    if isinstance(source, Mapping):
        source = pd.DataFrame(dict(source))
    return check.within(source_name(source), _selected_columns, source, where)


def _selected_columns(source: Any, where: Any) -> dict[str, Column]:
    table = read_table(source, re.compile(IDENTIFIER).fullmatch)
    table.refuse_odd_rows()
    if where is not None:
        table = table.rows(check.within("where", _meets, table, where))
        if not len(table):
            raise StudyError(f"No subject meets where = {check.shown(where)}. Widen it.")
    return {
        re.split(r"\s*[(\[]", name)[0]: _column(table, name) for name in filter(None, table.header)
    }


def _column(table: Table, name: str) -> Column:
    values, problems = table.parsed(table.require(name, _REMEDY))
    for row in np.flatnonzero(np.isnan(values))[:1].tolist():
        return Column(values, problems.get(row, f"{table.place(row)}, column {name} is empty."))
    return Column(values, None)


def _meets(table: Table, where: Any) -> np.ndarray:
    if isinstance(where, Mapping):
        tests = [_matches(table, check.text(name, "A key"), want) for name, want in where.items()]
        return np.logical_and.reduce([np.ones(len(table), bool), *tests])
    values: dict[str, np.ndarray] = {}

    def named_test(test: re.Match[str]) -> str:
        name = f"_text_test_{len(values)}"
        values[name] = _matches(table, test[1], test[3] or test[4] or "") == (test[2] == "==")
        return name

    condition = _TEXT_TEST.sub(named_test, check.text(where, "where"))
    tree = parse_expression(condition, "the condition")
    for name in free_names(tree):
        if name not in values:
            values[name] = table.numbers(table.require(name, _REMEDY))
    return np.broadcast_to(np.abs(evaluate(tree, values)) > 0, len(table))


def _matches(table: Table, name: str, wanted: Any) -> np.ndarray:
    """Where a column equals a text or a number, or lies in a closed range `[low, high]`."""
    column = table.require(name, _REMEDY)
    if isinstance(wanted, str):
        return table.labels(column).to_numpy(zero_copy_only=False) == wanted
    ends = check.numbers(wanted if isinstance(wanted, list | tuple) else [wanted, wanted], name)
    if len(ends) != 2:
        raise StudyError(f"{name} = {check.shown(wanted)} is not a range. Write [low, high].")
    values = table.numbers(column)
    return (ends[0] <= values) & (values <= ends[1])
