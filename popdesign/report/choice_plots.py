"""Plots of the choice among candidates, and of how far it depends on the assumptions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from popdesign.design.what_if.result import Sensitivity
from popdesign.fisher.first_order import FIRST_ORDER
from popdesign.report.style import (
    COLOURS,
    GREY,
    METHOD_STYLES,
    WARNING,
    legend,
    logarithmic,
    prepared,
    rows_named,
)
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check

_MOST_POINTS = 1000
_MEASURES = {
    "loss": "loss against the scenario's winner (%)",
    "d_relative": "unit-free D-criterion (% of planned)",
    "typical_rse": "largest RSE of a typical value (%)",
    "worst_rse": "largest RSE (%)",
}


def plot_ranks(ranking: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each candidate's first-order ranks against its exact one. Rings mark first order's picks."""
    methods = [method for method in FIRST_ORDER if f"rank_{method}" in ranking]
    if not methods:
        raise StudyError(
            "The ranking has no first-order ranks. Rank a continuous outcome by exact."
        )
    ax, count = prepared(ax), len(ranking)
    places = np.arange(1, count + 1)
    drawn = (places <= _MOST_POINTS / 2) | (places % -(-count // _MOST_POINTS) == 0)
    ax.plot([1, count], [1, count], color=GREY, lw=1, zorder=1)
    for method in methods:
        ranks, style = ranking[f"rank_{method}"].to_numpy(), METHOD_STYLES[method]
        size = 4 if count > 30 else 10 if method == "fo" else 5
        ax.plot(
            places[drawn], ranks[drawn], ls="", ms=size, mew=0, alpha=0.75, label=method, **style
        )
        pick = ranks.argmin()
        ax.plot(places[pick], 1, "o", ms=15, mfc="none", mec=style["color"], clip_on=False)
    for axis in (ax.xaxis, ax.yaxis):
        if count > 30:
            logarithmic(ax, axis)
        else:
            axis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="place by exact information", ylabel="rank by first order")
    legend(ax)
    return ax


def plot_sensitivity(result: Sensitivity, ax: Axes | None = None, measure: str = "loss") -> Axes:
    """The followed candidate's "loss", "d_relative", "typical_rse" or "worst_rse" by scenario."""
    check.choice(measure, "measure", _MEASURES)
    ax, winners = prepared(ax), result.assumed
    values = winners[measure].where(np.isfinite(winners[measure]))
    if not measure.endswith("rse"):
        values = 100 * values / (1 if measure == "loss" else values.iloc[0] or np.nan)
    planned = 0 if measure == "loss" else np.nan_to_num(values.iloc[0])
    colours = np.where(winners["stays"] | (measure != "loss"), *COLOURS[:2]).tolist()
    ax.barh(range(len(values)), values.fillna(planned) - planned, 0.6, planned, color=colours)
    ax.axvline(planned, color=GREY, lw=1)
    ax.use_sticky_edges = False
    if measure == "loss":
        ax.set_xlim(0, max(1, 1.05 * values.fillna(0).max()))
    rows_named(ax, winners["scenario"])
    ax.set_xlabel(_MEASURES[measure])
    return ax


def plot_first_order(
    result: Sensitivity, ax: Axes | None = None, kind: str = "variability"
) -> Axes:
    """How far first order's SEs are off as the "variability" or the "residual" error grows."""
    check.choice(kind, "kind", ("variability", "residual"))
    rows = result.first_order[result.first_order["kind"].isin([kind, "baseline"])]
    if not (rows["kind"] == kind).any():
        raise StudyError(f"First order was not set against exact information as the {kind} varied.")
    ax, rows = prepared(ax), rows.fillna({"level": 1.0}).sort_values("level")
    for method in FIRST_ORDER:
        own = rows[rows["method"] == method]
        ratios = own["se_ratio"].where((own["se_ratio"] > 0) & (own["se_ratio"] < np.inf))
        ax.plot(own["level"], np.maximum(ratios, 1 / ratios), label=method, **METHOD_STYLES[method])
    ax.axhline(result.thresholds.disagreement, color=GREY, lw=1, ls="--")
    ax.axhline(1, lw=0)
    logarithmic(ax, ax.yaxis)
    top = ax.get_ylim()[1]
    ax.axhspan(result.thresholds.disagreement, top, color=WARNING, lw=0, zorder=0, label="unsafe")
    ax.set_ylim(top=top)
    ax.set_xticks(levels := rows["level"].unique(), [f"{level:g}" for level in levels])
    what = "SDs of random effects" if kind == "variability" else "residual SDs"
    ax.set(xlabel=f"factor on all {what}", ylabel="worst factor of error in an SE")
    legend(ax)
    return ax
