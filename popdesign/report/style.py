"""What all plots share: colours, axes, and users' text shown as typed."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

# Okabe and Ito's colours, and a marker each, so that methods stay apart in grey print too.
METHOD_STYLES: dict[str, dict[str, Any]] = {
    "exact": {"color": "#0072b2", "marker": "o"},
    "fo": {"color": "#d55e00", "marker": "^"},
    "fo-block": {"color": "#009e73", "marker": "s"},
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#999933")
GREY, WARNING = "#6b7280", "#fbe9dd"
_LONGEST = 36


def plain(text: object) -> str:
    """Short enough for a label. Matplotlib would read what is between two $ as mathematics."""
    line = re.sub(r"[\x00-\x1f\x7f]", " ", str(text))
    return (line if len(line) <= _LONGEST else f"{line[: _LONGEST - 1]}…").replace("$", r"\$")


def prepared(ax: Axes | None) -> Axes:
    """The given axes or new ones, with a light frame."""
    if ax is None:
        from matplotlib.pyplot import subplots

        ax = subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def rows_named(ax: Axes, names: Iterable[object]) -> None:
    """A row for each name, from the top."""
    labels = list(map(plain, names))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(axis="y", color="#e5e7eb")


def logarithmic(ax: Axes, axis: Axis) -> None:
    """With plain numbers as labels. Call it once the data are drawn."""
    (ax.set_xscale if axis is ax.xaxis else ax.set_yscale)("log")
    low, high = sorted(axis.get_view_interval())
    steps = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 400 * low else (1,)
    if high > 2.5 * low:
        axis.set_major_locator(LogLocator(subs=steps, numticks=9))
    else:
        (ax.set_xscale if axis is ax.xaxis else ax.set_yscale)("linear")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.6g}"))
    axis.set_minor_formatter(NullFormatter())
    ax.minorticks_off()


def legend(ax: Axes, handles: Sequence[Any] | None = None) -> None:
    """Above the axes, where it hides nothing. Explicit handles keep names that start with _."""
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    if handles:
        ax.legend(
            handles,
            [str(handle.get_label()) for handle in handles],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=4,
            frameon=False,
            borderpad=0,
            handlelength=1.4,
            columnspacing=1.2,
        ).set_in_layout(False)  # a wide legend would squeeze the axes
        ax.set_title(" ", loc="left")
