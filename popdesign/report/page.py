"""Sections of text, tables and pictures as one HTML page that needs no other file."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from importlib.resources import files
from numbers import Number
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from popdesign.runtime.tables import Table, cell

_WIDTH = 7.4  # inches: a printed page's
_SETTINGS = {"svg.fonttype": "none", "font.size": 9, "axes.edgecolor": "#6b7280"}


class Picture(NamedTuple):
    """Each of `panels` draws on its own axes, side by side. `height` is in inches."""

    caption: str
    panels: Sequence[Callable[[Axes], object]]
    height: float = 3.0
    shared_rows: bool = False


class Code(NamedTuple):
    """Shown as typed. With a `summary`, it is folded away under that, and is not printed."""

    text: str
    summary: str = ""


class Point(NamedTuple):
    """One answer of the verdict. `tone` is "good", "warning" or "plain"."""

    question: str
    answer: str
    tone: str = "plain"


Part = str | Table | Picture | Code | Point


class Section(NamedTuple):
    """A text part is a paragraph for each of its lines. All text is escaped."""

    title: str
    parts: Sequence[Part]


def _svg(picture: Picture) -> Markup:
    """Text stays text, which a browser draws in any script; and nothing varies from run to run."""
    text, settings = io.StringIO(), _SETTINGS | {"svg.hashsalt": picture.caption}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((_WIDTH, picture.height), layout=ConstrainedLayoutEngine(wspace=0.06))
        axes = figure.subplots(1, len(picture.panels), sharey=picture.shared_rows, squeeze=False)
        for draw, ax in zip(picture.panels, axes[0], strict=True):
            draw(ax)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=metadata)
    opening, _, rest = text.getvalue().partition("<svg")[2].partition(">")
    box = re.findall(r' viewBox="[^"]*"', opening)[0]
    return Markup(f"<svg{box}>" + _compact(rest))


def _compact(svg: str) -> str:
    """Without the ids that every figure repeats, and with coordinates to a hundredth of a point."""
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    svg = re.sub(
        r"<[^>]+>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", " ".join(tag[0].split())), svg
    )
    return re.sub(r">\s+<", "><", svg)


def _numeric(table: Table) -> list[bool]:
    return [
        all(value is None or isinstance(value, Number) for value in values)
        for _, *values in zip(table.header, *table.rows, strict=True)
    ]


def _cell(value: Any) -> str:
    return "∞" if value == float("inf") else cell(value)


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"svg": _svg, "cell": _cell, "numeric": _numeric}
    environment.filters["kind"] = lambda part: type(part).__name__
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title, subtitle=subtitle, sections=sections
    )
