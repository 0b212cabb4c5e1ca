"""Simulated trials in a report: their plot, and the section that holds it."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from popdesign.estimation.trials.result import Validation
from popdesign.estimation.trials.validation import validate
from popdesign.report.findings import Findings
from popdesign.report.page import Code, Picture, Section
from popdesign.report.style import GREY, METHOD_STYLES, legend, logarithmic, prepared, rows_named


def plot_validation(validation: Validation, ax: Axes | None = None) -> Axes:
    """Each predicted SE as a multiple of the refits' SD, whose sampling error is the band."""
    ax, table = prepared(ax), validation.summary
    ratios = table.div(table["empirical_se"].where(table["empirical_se"] > 0), axis=0)
    ratios, rows = ratios.where(np.isfinite(ratios)), np.arange(len(table))
    low, width = ratios["se_low"], ratios["se_high"] - ratios["se_low"]
    band = ax.barh(rows, width, 0.8, low, color="#e5e7eb", label="refits (95%)")
    marks = [
        ax.plot(ratios[f"se_{name}"], rows + shift, ls="", label=name, **METHOD_STYLES[name])[0]
        for name, shift in zip(validation.predictions, (0, -0.2, 0.2), strict=False)
    ]
    ax.axvline(1, color=GREY, lw=0.8, zorder=1)
    ax.use_sticky_edges = False
    logarithmic(ax, ax.xaxis)
    rows_named(ax, table.index)
    ax.grid(False)
    ax.set_xlabel("predicted SE / empirical SE")
    legend(ax, [*marks, band])
    return ax


def _words(found: Validation) -> list[str]:
    words = ["--validate", str(found.trials)]
    given = {"--precision": found.targets, "--null": found.test.values if found.test else {}}
    for option, values in given.items():
        words += [word for name, value in values.items() for word in (option, f"{name}={value}")]
    return words


def _section(trials: int, options: dict[str, Any], findings: Findings) -> Section:
    seed = findings.settings.seed
    found = validate(findings.study, findings.design, trials, seed=seed, **options)
    caption = (
        "Each method's predicted standard error against the spread of the refitted estimates. A "
        "mark left of the band promises more precision than the trials gave."
    )
    height = min(1.0 + 0.27 * len(found.summary), 9.0)
    return Section(
        "Simulated trials",
        [
            f"{found.headline()}. Each fit started at the true values; the seed is {seed}.",
            "\n".join(found.findings),
            Picture(caption, [partial(plot_validation, found)], height),
            found.table(),
            "Coverage is the share of trials whose estimate was within 1.96 of its own SEs of the "
            "true value. For this section, add to the command below:",
            Code(shlex.join(_words(found))),
        ],
    )


def validation_section(trials: int, **options: Any) -> Callable[[Findings], Section]:
    """For `write_report`'s `extra`: validates the report's design. Options are `validate`'s."""
    return partial(_section, trials, options)
