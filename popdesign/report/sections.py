"""The body of a report. Each function makes one section from the findings, or None."""

import math
import re
from functools import partial

import pandas as pd

from popdesign.design.what_if.result import Sensitivity
from popdesign.fisher.directions import combination
from popdesign.report.arms import arms_table
from popdesign.report.choice_plots import plot_first_order, plot_ranks, plot_sensitivity
from popdesign.report.findings import Findings
from popdesign.report.page import Part, Picture, Section
from popdesign.report.precision_plots import plot_loadings, plot_rse, plot_spectrum
from popdesign.report.profile_plot import MOST_ARMS, draw_profiles, shown_profiles
from popdesign.report.ranking import ranking_sentences, shown_rows
from popdesign.report.verdict import size_of
from popdesign.runtime.tables import Table, cell
from popdesign.runtime.words import MOST_LISTED
from popdesign.study.study import Study

_MOST_DIRECTIONS = 8


def _height(rows: int, each: float = 0.24) -> float:
    """Of a picture with a line for each row."""
    return 1.0 + each * rows


def design(findings: Findings) -> Section:
    study, arms = findings.study, len(findings.design.arms)
    table = shown_profiles(study, findings.design, findings.settings.seed)
    counts = f"Of {arms:,} arms, {min(arms, MOST_LISTED)} are listed and {MOST_ARMS} are drawn."
    pictures = [_profile(study, table, name) for name in table["observation"].unique()]
    parts: list[Part] = [arms_table(study, findings.design), counts * (arms > MOST_ARMS), *pictures]
    return Section("The design and its predictions", parts)


def _profile(study: Study, table: pd.DataFrame, name: str) -> Picture:
    observation, rows = study.observations[name], table[table["observation"] == name]
    caption = (
        f"Predicted {name}: the median subject, and a band that holds 90% of subjects."
        + " The lighter band adds residual error." * observation.continuous
        + " Dots mark the sampling times." * (not study.static)
        + " Dashes mark limits of quantification." * observation.limited
        + " In the gaps, the model fails for some subjects." * bool(rows["median"].isna().any())
    )
    height = _height(rows["arm"].nunique()) if study.static else 2.5
    return Picture(caption, [partial(draw_profiles, study, table, name)], height)


def _derived(findings: Findings) -> Part:
    results = findings.comparison.results
    alike = zip(*(result.derived_rows for result in results.values()), strict=True)
    rows = [(*each[0][:3], *(round(row[3], 1) for row in each)) for each in alike]
    header = ["derived quantity", "value", "SE, exact", *(f"RSE %, {m}" for m in results)]
    return Table(header, rows) if rows else ""


def precision(findings: Findings) -> Section:
    comparison = findings.comparison
    exact, table = comparison.exact, comparison.rse.round(1)
    columns = [exact.names, exact.trial.population.values, exact.se, *(table[key] for key in table)]
    header = ["quantity", "value", "SE, exact", *(f"RSE %, {key}" for key in table)]
    caption = (
        "Relative standard errors (RSE). “Complete data” is what seeing every subject's own "
        "parameters would give: no analysis can do better."
    )
    return Section(
        "Precision by each method",
        [
            "exact is the information of the true likelihood. fo and fo-block linearise the model: "
            "fo is NONMEM's default, and fo-block that of PopED and PFIM."
            * (len(comparison.results) > 1),
            Picture(caption, [partial(plot_rse, comparison)], _height(len(table), 0.27)),
            Table(header, list(zip(*columns, strict=True))),
            _derived(findings),
            ". ".join(result.headline() for result in comparison.results.values()) + ".",
            "\n".join(comparison.notes),
        ],
    )


def directions(findings: Findings) -> Section:
    comparison = findings.comparison
    names, limits = comparison.exact.names, comparison.thresholds
    caption = (
        "Left: the eigenvalues of each method's information, with every quantity on a relative "
        f"scale. Weak means a relative SE above {limits.weak:.0%}"
        f"{'; hollow marks are zeros' * bool((comparison.eigenvalues == 0).any(axis=None))}. "
        "Right: the loadings of the weakest exact directions; * marks a weak one."
    )
    panels = [partial(plot, comparison) for plot in (plot_spectrum, plot_loadings)]
    differing = [d for d in comparison.found if d.disagrees and d.kind == "contrast"]
    rows = [
        (
            d.method,
            combination(names, d.loadings),
            round(100 * d.se_exact, 1),
            round(100 * d.se_first_order, 1),
        )
        for d in differing[:_MOST_DIRECTIONS]
    ]
    header = ["method", "disagrees along", "relative SE %, exact", "by the method"]
    return Section(
        "Weak directions",
        [
            Picture(caption, panels, max(_height(len(names), 0.22), 3.0)),
            Table(header, rows) if rows else "",
            "\n".join(comparison.sentences),
        ],
    )


def _brief(flags: str) -> str:
    flags = re.sub(r"^weak: [^;]*", "weak", flags)
    return flags.replace("fo disagrees; fo-block disagrees", "both disagree")


def ranking(findings: Findings) -> Section | None:
    ranked = findings.ranking
    if ranked is None:
        return None
    shown = shown_rows(ranked, 10)
    sizes = [size_of(findings.study, findings.design_of(name)) for name in shown["candidate"]]
    spans = zip(shown["d_low"], shown["d_high"], strict=True)
    columns = {
        "rank": shown["rank"],
        "candidate": shown["candidate"],
        **({"samples": [samples for _, samples in sizes]} if len(set(sizes)) > 1 else {}),
        "efficiency %": (100 * shown["efficiency"]).round(1),
        "D-criterion, 95% interval": [f"{cell(low)}\xa0to\xa0{cell(high)}" for low, high in spans],
        **{f"rank by {key[5:]}": shown[key] for key in shown if key.startswith("rank_")},
        "flags": list(map(_brief, shown["flags"])),
    }
    caption = (
        "Each candidate's rank by first order against its place by exact information. On the line "
        "they agree. Rings mark what each first-order method would have picked."
    )
    left, comparable = len(ranked) - len(shown), "rank_fo" in ranked and ranked["criterion"].any()
    return Section(
        "Ranking",
        [
            "\n".join(ranking_sentences(ranked, "exact")),
            Table.of_columns(columns),
            f"{left:,} more candidates are not shown." if left else "",
            Picture(caption, [partial(plot_ranks, ranked)]) if comparable else "",
        ],
    )


def _changes(result: Sensitivity) -> Part:
    """The first two of these measures that have something to show."""
    planned = result.winners.iloc[0]
    sizes = planned["d_relative"], result.worst_loss, planned["typical_rse"], planned["worst_rse"]
    measures = zip(("d_relative", "loss", "typical_rse", "worst_rse"), sizes, strict=True)
    shown = [measure for measure, size in measures if 0 < size < math.inf][:2]
    caption = f"“{result.candidate}” when one assumption at a time is changed."
    caption += " Orange marks where another candidate is clearly better." * ("loss" in shown)
    panels = [partial(plot_sensitivity, result, measure=measure) for measure in shown]
    height = _height(len(result.assumed), 0.16)
    return Picture(caption, panels, height, shared_rows=True) if shown else ""


def _limits(result: Sensitivity) -> Part:
    kinds = [k for k in ("variability", "residual") if (result.first_order["kind"] == k).any()]
    caption = "Where first order stops being safe, in the direction where it is most wrong."
    panels = [partial(plot_first_order, result, kind=kind) for kind in kinds]
    return Picture(caption, panels, 2.8) if kinds else ""


def sensitivity(findings: Findings) -> Section | None:
    result = findings.sensitivity
    if result is None:
        return None
    how = f"to a tolerance of {100 * findings.scenario_tolerance:.2g}%"
    if result.method != "exact":
        how = f"by the approximation {result.method}. The option --sensitivity exact avoids that"
    return Section(
        "Sensitivity",
        [
            f"Each scenario changes one assumption, and is computed {how}.",
            " ".join([*result.standing(), *result.precision(), *result.details()]),
            _changes(result),
            _limits(result),
            " ".join(result.safety()),
            result.summary(),
            "\n".join(result.caveats()),
        ],
    )
