"""Named sets of parameter values, from Python or from a table."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import product
from math import isnan, prod
from typing import Any

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import tables
from popdesign.study import values as check
from popdesign.study.study import Study
from popdesign.study.tables.results import VERSION_COLUMN
from popdesign.study.tables.sheets import column_key

BASELINE = "baseline"
MOST_SCENARIOS = 10_000
_NAME = "scenario"
_REMARKS = ("note", "notes", "comment", "comments", column_key(VERSION_COLUMN))
_NUMERIC = re.compile(r"[-+−.,]*\d")

Values = Mapping[str, float]


def scenario_studies(study: Study, scenarios: Any) -> dict[str, Study]:
    """The study under each scenario. With none, the study as it is.

    `scenarios` is a table, a mapping from names to values, or a list of values.
    """
    if scenarios is None:
        return {BASELINE: study}
    if tables.is_table(scenarios):
        scenarios = check.within(tables.source_name(scenarios), _read, study, scenarios)
    elif not isinstance(scenarios, Mapping):
        scenarios = {str(n): one for n, one in enumerate(check.items(scenarios, "scenarios"), 1)}
    if not scenarios:
        raise StudyError("There are no scenarios. Give at least one, or leave them out.")
    _check_count(len(scenarios))
    return {
        str(name): check.within(f"scenario '{name}'", _under, study, values)
        for name, values in scenarios.items()
    }


def scenario_grid(values: Mapping[str, Iterable[float]]) -> dict[str, dict[str, float]]:
    """Every combination of the values listed for each quantity, as in "ka = 0.5, CL = 0.1"."""
    lists = check.mapping(values, "values")
    axes = [[(name, value) for value in check.numbers(lists[name], name)] for name in lists]
    _check_count(prod(map(len, axes)))
    return {
        ", ".join(f"{name} = {value:.12g}" for name, value in point): dict(point)
        for point in product(*axes)
    }


def _check_count(count: int) -> None:
    limits.at_most(MOST_SCENARIOS, count, "scenarios", "Split them among batches.")


def _under(study: Study, values: Any) -> Study:
    if not isinstance(values, Mapping):
        raise StudyError(
            f'{check.shown(values)} is not a set of values. Write, for example, {{"CL": 0.2}}.'
        )
    return study.with_values(values)


def _read(study: Study, source: Any) -> dict[str, Values]:
    """A row for each scenario and a column for each quantity. An empty cell changes nothing."""
    known = {_NAME, *(column_key(quantity.name) for quantity in study.quantities)}
    table = tables.read_table(source, known.__contains__)
    _check_count(len(table))
    table.refuse_odd_rows()
    places = _columns(study, table, known)
    columns = {name: table.numbers(at).tolist() for name, at in places.items()}
    return {
        name: {key: column[row] for key, column in columns.items() if not isnan(column[row])}
        for row, name in enumerate(_names(table))
    }


def _names(table: tables.Table) -> list[str]:
    column = table.find(_NAME)
    if column is None:
        return [str(number) for number in range(1, len(table) + 1)]
    names, seen = table.labels(column).to_pylist(), {""}
    for row, name in enumerate(names):
        if name in seen:
            problem = f"'{name}' is used twice" if name else "the scenario has no name"
            raise StudyError(f"{table.place(row)}: {problem}. Give each row a name of its own.")
        seen.add(name)
    return names


def _columns(study: Study, table: tables.Table, known: set[str]) -> dict[str, int]:
    """A column of words is a remark. One with numbers must name a quantity."""
    columns: dict[str, int] = {}
    for at, heading in enumerate(table.header):
        numeric = any(map(_NUMERIC.match, table.texts(at).to_pylist()))
        if table.keys[at] in (_NAME, *_REMARKS) or not (numeric or table.keys[at] in known):
            continue
        name = check.within(f"column {at + 1}", _quantity_headed, study, heading)
        if columns.setdefault(name, at) != at:
            raise StudyError(f"Two columns give {name}. Keep one.")
    if not columns:
        raise StudyError("No column names a quantity. Head the table as in 'scenario,ka,CL'.")
    return columns


def _quantity_headed(study: Study, heading: str) -> str:
    """Case counts only where it tells quantities apart, and a typical value may carry a unit."""
    heading = unicodedata.normalize("NFKC", heading)
    names = [quantity.name for quantity in study.quantities]
    spellings = heading.casefold(), column_key(heading)
    alike = [name for name in names if name.casefold() in spellings]
    return alike[0] if len(alike) == 1 else study.quantity(heading).name
