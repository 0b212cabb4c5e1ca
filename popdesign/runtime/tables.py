"""Showing a result in a terminal and in a notebook."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of_columns(cls, columns: Any) -> "Table":
        """From a DataFrame, or from columns by name."""
        return cls(list(columns), list(zip(*(columns[name] for name in columns), strict=True)))


Block = str | Table


def table_of(rows: list[dict[str, Any]]) -> Block:
    return Table(list(rows[0]), [list(row.values()) for row in rows]) if rows else ""


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, tuple):
        return ", ".join(f"{item:g}" if isinstance(item, float) else str(item) for item in value)
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
    return str(value)


def _text_table(table: Table) -> str:
    columns = []
    for name, *values in zip(table.header, *table.rows, strict=True):
        cells = [name, *map(cell, values)]
        pad = str.ljust if any(isinstance(value, str | tuple) for value in values) else str.rjust
        width = max(map(len, cells))
        columns.append([pad(text, width) for text in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _html_table(table: Table) -> str:
    def row(tag: str, values: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell(v))}</{tag}>" for v in values) + "</tr>"

    return f"<table>{row('th', table.header)}{''.join(row('td', r) for r in table.rows)}</table>"


def as_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(b if isinstance(b, str) else _text_table(b) for b in blocks if b)


def attributes(result: object, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}


class Shown(ABC):
    """A result that prints itself."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Paragraphs and tables."""

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{'<br>'.join(map(escape, b.splitlines()))}</p>"
            if isinstance(b, str)
            else _html_table(b)
            for b in self.blocks()
        )
