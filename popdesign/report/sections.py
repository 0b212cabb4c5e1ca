"""The body of a report. Each function makes one section from the findings, or None."""

from functools import partial

from popdesign.design.spectra import eigenvalues
from popdesign.fisher.directions import combination
from popdesign.fisher.notes import restated
from popdesign.report.choice_plots import plot_first_order, plot_ranks, plot_sensitivity
from popdesign.report.findings import Findings
from popdesign.report.page import Part, Picture, Section
from popdesign.report.precision_plots import plot_loadings, plot_rse, plot_spectrum
from popdesign.report.profile_plot import MOST_ARMS, draw_profiles, shown_profiles
from popdesign.report.ranking import ranking_sentences, shown_rows
from popdesign.report.verdict import size_of
from popdesign.runtime.tables import Table, cell

_MOST_ARMS_LISTED = 24
_MOST_DIRECTIONS = 8


def _height(rows: int, each: float = 0.24) -> float:
    """Of a picture with a line for each row, up to what a page holds."""
    return min(1.0 + each * rows, 9.0)


def design(findings: Findings) -> Section:
    study, exact = findings.study, findings.comparison.exact
    table, arms = (
        shown_profiles(study, findings.design, findings.settings.seed),
        restated(exact.trial),
    )
    parts: list[Part] = [*arms[:_MOST_ARMS_LISTED]]
    if len(arms) > MOST_ARMS:
        parts.append(f"There are {len(arms):,} arms, of which {MOST_ARMS} are drawn.")
    for name, rows in table.groupby("observation", sort=False):
        observation = study.observations[name]
        caption = [
            f"Predicted {name}: the median subject, and a band that holds 90% of subjects.",
            "The lighter band adds residual error." * observation.continuous,
            "Dots mark the sampling times." * (not study.static),
            "Dashes mark limits of quantification."
            * ({observation.lloq, observation.uloq} != {None}),
            "In the gaps, the model fails for some subjects." * bool(rows["median"].isna().any()),
        ]
        height = _height(rows["arm"].nunique()) if study.static else 2.9
        panel = partial(draw_profiles, study, table, name)
        parts.append(Picture(" ".join(filter(None, caption)), [panel], height))
    return Section("The design and its predictions", parts)


def precision(findings: Findings) -> Section:
    comparison = findings.comparison
    exact, table = comparison.exact, comparison.rse.round(1)
    columns = [exact.names, exact.trial.population.values, exact.se, *(table[key] for key in table)]
    header = ["quantity", "value", "SE, exact", *(f"RSE %, {key}" for key in table)]
    caption = (
        "Relative standard errors (RSE). “Complete data” is what seeing every subject's own "
        "parameters would give: no analysis can do better."
    )
    notes = (note for result in comparison.results.values() for note in result.notes)
    return Section(
        "Precision by each method",
        [
            "exact is the information of the true likelihood. fo and fo-block linearise the model: "
            "fo is NONMEM's default, and fo-block that of PopED and PFIM."
            * (len(comparison.results) > 1),
            Picture(caption, [partial(plot_rse, comparison)], _height(len(table), 0.27)),
            Table(header, list(zip(*columns, strict=True))),
            ". ".join(result.headline() for result in comparison.results.values()) + ".",
            "\n".join(dict.fromkeys(notes)),
        ],
    )


def directions(findings: Findings) -> Section:
    comparison = findings.comparison
    names, limits = comparison.exact.names, comparison.thresholds
    caption = (
        "Left: the eigenvalues of each method's information, with every quantity on a relative "
        f"scale. Weak means a relative SE above {limits.weak:.0%}"
        f"{'; hollow marks are zeros' * bool((eigenvalues(comparison) == 0).any(axis=None))}. "
        "Right: the loadings of the weakest exact directions; * marks a weak one."
    )
    panels = [partial(plot, comparison) for plot in (plot_spectrum, plot_loadings)]
    differing = [d for d in comparison.found if d.disagrees and d.kind == "contrast"]
    rows = [
        (d.method, combination(names, d.loadings), *(round(100 * se, 1) for se in d[2:4]))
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
        "flags": shown["flags"],
    }
    caption = (
        "Each candidate's rank by first order against its place by exact information. On the line "
        "they agree. Rings mark what each first-order method would have picked."
    )
    left = len(ranked) - len(shown)
    return Section(
        "Ranking",
        [
            " ".join(ranking_sentences(ranked, "exact")),
            Table(list(columns), list(zip(*columns.values(), strict=True))),
            f"{left:,} more candidates are not shown." if left else "",
            Picture(caption, [partial(plot_ranks, ranked)]) if "rank_fo" in ranked else "",
        ],
    )


def sensitivity(findings: Findings) -> Section | None:
    result = findings.sensitivity
    if result is None:
        return None
    rivals = findings.ranking is not None and result.worst_loss > 0
    first = "d_relative" if result.winners["d_relative"].iloc[0] > 0 else "loss"
    measures = dict.fromkeys([first, "loss" if rivals else "worst_rse"])
    panels = [partial(plot_sensitivity, result, measure=measure) for measure in measures]
    caption = f"“{result.candidate}” when one assumption at a time is changed." + (
        " Orange marks the scenarios in which another candidate is clearly better." * rivals
    )
    parts: list[Part] = [
        f"Each scenario changes one assumption, and is computed to a tolerance of "
        f"{100 * findings.scenario_tolerance:.2g}%.",
        " ".join([*result.standing(), *result.precision()]),
        Picture(caption, panels, _height(len(result.winners), 0.17), shared_rows=True),
    ]
    kinds = [k for k in ("variability", "residual") if (result.first_order["kind"] == k).any()]
    if kinds:
        caption = "Where first order stops being safe, in the direction where it is most wrong."
        parts.append(Picture(caption, [partial(plot_first_order, result, kind=k) for k in kinds]))
    parts += [" ".join(result.safety()), result.summary(), "\n".join(result.caveats())]
    return Section("Sensitivity", parts)
