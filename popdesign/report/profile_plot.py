"""The plot of predicted profiles."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popdesign.design.profiles import profiles
from popdesign.report.style import COLOURS, GREY, legend, plain, prepared, rows_named
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.study import Study

MOST_ARMS = len(COLOURS)
_MEANINGS = {
    "bernoulli": "chance of {}",
    "binomial": "{}: mean successes",
    "ordinal": "{}: mean category",
    "poisson": "{}: mean count",
    "negative_binomial": "{}: mean count",
    "time_to_event": "{}: chance of no event yet",
}


def plot_profiles(
    study: Study,
    design: str | Design | None = None,
    ax: Axes | None = None,
    *,
    observation: str | None = None,
    seed: int = 0,
) -> Axes:
    """An observation's median and 90% bands in each arm, with the sampling times marked.

    By default it is the first observation that the design samples. Of many arms, eight are shown.
    """
    table = shown_profiles(study, study.design(design), seed)
    sampled = list(table["observation"].unique())
    name = check.choice(observation or sampled[0], "observation", sampled)
    return draw_profiles(study, table, name, ax)


def shown_profiles(study: Study, design: Design, seed: int) -> pd.DataFrame:
    chosen = np.unique(np.linspace(0, len(design.arms) - 1, MOST_ARMS).round().astype(int))
    arms = [replace(design.arms[at], name=_label(design, at)) for at in chosen]
    return profiles(study, Design(tuple(arms)), seed)


def _label(design: Design, at: int) -> str:
    """An arm without a name is known by its number and a covariate that sets it apart."""
    own = design.arms[at]
    differing = [
        f" ({name} = {value:g})"
        for name, value in own.covariates.items()
        if isinstance(value, float)
        and any(arm.covariates.get(name) != value for arm in design.arms)
    ]
    return own.name or f"arm {at + 1}{''.join(differing[:1])}"


def draw_profiles(study: Study, table: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    ax = prepared(ax)
    colours = dict(zip(table["arm"].unique(), COLOURS, strict=False))
    rows, observation = table[table["observation"] == name], study.observations[name]
    meaning = _MEANINGS.get(observation.distribution, "{}").format(plain(name))
    if study.static:
        _intervals(ax, rows.drop_duplicates("arm"), colours)
        ax.set_xlabel(meaning)
    else:
        arms = list(rows.groupby("arm", sort=False))
        lines = [_curve(ax, own, colours[arm], len(arms)) for arm, own in arms]
        legend(ax, lines if len(colours) > 1 else [])
        ax.set(xlabel="time" if study.equations.rates else "t", ylabel=meaning)
    for limit in (observation.lloq, observation.uloq):
        if limit is not None:
            (ax.axvline if study.static else ax.axhline)(limit, color=GREY, ls="--", lw=1)
    return ax


def _curve(ax: Axes, rows: pd.DataFrame, colour: str, arms: int) -> Any:
    time, taken = rows["time"], rows[rows["sampled"]]
    shade = {"color": colour, "alpha": 0.18 / arms**0.5, "lw": 0}
    ax.fill_between(time, rows["observed_low"], rows["observed_high"], **shade)  # type: ignore[arg-type]
    ax.fill_between(time, rows["low"], rows["high"], **shade)  # type: ignore[arg-type]
    ax.plot(taken["time"], taken["median"], "o", color=colour, mec="white", ms=6.5, zorder=3)
    return ax.plot(time, rows["median"], color=colour, label=plain(rows["arm"].iloc[0]))[0]


def _intervals(ax: Axes, rows: pd.DataFrame, colours: dict[str, str]) -> None:
    """A model without time has one interval for each arm."""
    places, shades = range(len(rows)), [colours[arm] for arm in rows["arm"]]
    for low, high in (("observed_low", "observed_high"), ("low", "high")):
        ax.hlines(places, rows[low], rows[high], colors=shades, alpha=0.25, lw=10)
    ax.scatter(rows["median"], places, c=shades, edgecolors="white", s=50, zorder=3)
    rows_named(ax, rows["arm"])
