"""Plots of one design's precision by each method."""

import numpy as np
from matplotlib.axes import Axes

from popdesign.fisher.comparison import Comparison
from popdesign.report.style import (
    GREY,
    METHOD_STYLES,
    WARNING,
    legend,
    logarithmic,
    prepared,
    rows_named,
)

_MOST_DIRECTIONS = 6
_SHOWN_LOADING = 0.1


def plot_rse(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each quantity's RSE by each method, and the bound that no analysis can beat."""
    ax, table = prepared(ax), comparison.rse
    finite, rows = table.where(np.isfinite(table)), np.arange(len(table))
    for method, shift in zip(comparison.results, (0, -0.2, 0.2), strict=False):
        ax.plot(finite[method], rows + shift, ls="", label=method, **METHOD_STYLES[method])
    ax.plot(finite["complete"], rows, "|", color=GREY, ms=12, mew=1.5, label="complete data")
    for row in np.flatnonzero(finite["exact"].isna()).tolist():
        reason = (
            "no RSE for a value of 0" if np.isnan(table["exact"].iloc[row]) else "not estimable"
        )
        ax.text(1, row, reason, transform=ax.get_yaxis_transform(), ha="right", va="center")
    if finite.notna().any(axis=None):
        logarithmic(ax, ax.xaxis)
    rows_named(ax, table.index)
    ax.set_xlabel("RSE (%)")
    legend(ax)
    return ax


def plot_spectrum(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each method's unit-free eigenvalues, from the weakest. Zeros lie on the floor."""
    ax, spectra = prepared(ax), comparison.eigenvalues
    weak = comparison.thresholds.weak**-2
    floor = np.min(spectra.to_numpy(), where=spectra.to_numpy() > 0, initial=weak) / 3
    for method, values in spectra.items():
        style = METHOD_STYLES[method]
        ax.plot(values.where(values > 0), lw=1, label=method, **style)
        ax.plot(values[values == 0] + floor, ls="", mfc="white", clip_on=False, **style)
    ax.axhspan(floor, weak, color=WARNING, lw=0, zorder=0, label="weak")
    logarithmic(ax, ax.yaxis)
    ax.set_ylim(bottom=floor)
    ax.set_xticks(spectra.index[:: len(spectra) // 14 + 1])
    ax.set(xlabel="direction, from the weakest", ylabel="eigenvalue (1 / relative SE²)")
    legend(ax)
    return ax


def plot_loadings(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """What the weakest directions of exact information are made of. Weak ones are starred."""
    ax, found = prepared(ax), comparison.eigenvectors
    weak = [d.se_exact > comparison.thresholds.weak for d in found]
    found = found[: min(max(sum(weak), 3), _MOST_DIRECTIONS)]
    loadings = np.array([direction.loadings for direction in found]).T
    edges = [np.arange(size + 1) - 0.5 for size in loadings.shape[::-1]]
    ax.pcolormesh(*edges, loadings, cmap="RdBu", vmin=-1.4, vmax=1.4, ec="white", lw=1)
    for row, column in np.argwhere(np.abs(loadings) >= _SHOWN_LOADING):
        value = loadings[row, column]
        shade = "white" if abs(value) > 0.8 else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=shade)
    labels = [f"{n + 1}{'*' * weak[n]}\n{_share(d.se_exact)}" for n, d in enumerate(found)]
    ax.set_xticks(range(len(found)), labels)
    rows_named(ax, comparison.exact.names)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.set_xlabel("direction and its relative SE")
    return ax


def _share(se: float) -> str:
    return f"{se:.0%}" if se < 10 else "∞" if se == np.inf else ">999%"
