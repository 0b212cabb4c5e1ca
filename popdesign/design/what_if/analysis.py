"""Ranking the same candidates again under each change of assumption."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from popdesign.design.criteria import criterion_of
from popdesign.design.figures import Settings, figures_of
from popdesign.design.ranking import places_of, rank
from popdesign.design.schedules import first_order_columns
from popdesign.design.what_if.assumptions import (
    AS_PLANNED,
    KINDS,
    Case,
    Levels,
    Variation,
    variations_of,
)
from popdesign.design.what_if.result import Sensitivity, tabulated
from popdesign.design.what_if.visits import visit_losses
from popdesign.fisher.comparison import checked_thresholds
from popdesign.fisher.evaluation import check_method, first_order_methods
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy
from popdesign.population.trial import population_of
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.runtime.threads import run_all
from popdesign.study import values as check
from popdesign.study.candidate_set import Candidates
from popdesign.study.candidate_tables import refuse_repeated_names
from popdesign.study.candidates import DesignLike, as_candidates
from popdesign.study.study import Study

_SCENARIO_EFFORT = 0.05  # of the usual limit on work, since there are dozens of scenarios
_MOST_RANKED = 2_000_000  # candidates times scenarios
_HEAD = ("candidate", "method", "rank", "criterion", "efficiency", "d_criterion", "d_low", "d_high")
_SUMMARIES = ("d_relative", "typical_rse", "worst_rse")
_FLAGS = ("converged", "weak", "disagrees", "se_ratio", "flags")


def sensitivity(
    study: Study,
    candidates: Any = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    design: DesignLike = None,
    criterion: str = "D",
    vary: str | Sequence[str] = KINDS,
    follow: str | None = None,
    shortlist: int | None = None,
    ranking: pd.DataFrame | None = None,
    effort: float = 1.0,
    weak: float = 0.5,
    disagreement: float = 1.25,
    **levels: Any,
) -> Sensitivity:
    """How criterion, RSEs, flags and ranks move when one assumption at a time is wrong.

    The candidates are by default the study's named designs, or `design` alone. `follow` names the
    one whose losses are reported, by default the winner. With `shortlist`, exact information is
    spent only on that many leaders, and on as many by each first-order method in each scenario.
    An exact `ranking` of the same candidates, if there is one already, serves as the baseline.

    `levels` may set `factors` (of each typical value) or `values` (lists by quantity); `spreads`
    (factors of all SDs); `late` (shares of the time after dose) or `delays` (in units of time); and
    `lost` (chances of losing a sample).
    """
    check_method(method)
    check_accuracy(tolerance, effort)
    thresholds = checked_thresholds(weak, disagreement)
    settings = Settings(criterion, tolerance, effort * _SCENARIO_EFFORT, seed, thresholds)
    case = Case(study, candidates_or_design(study, candidates, design), settings)
    scenarios = variations_of(case, vary, check.build(Levels, levels), method)
    count = len(case.candidates) * len(scenarios)
    limits.at_most(_MOST_RANKED, count, "candidates times scenarios", "Screen them in a batch.")
    shortlist = check.optional(check.counting_number, shortlist, "shortlist")
    named = _known(case.candidates, follow)
    baseline = _ranked(case, method, named) if ranking is None else _beside(case, ranking)
    return _analysed(case, scenarios, baseline, named, shortlist)


def candidates_or_design(study: Study, candidates: Any, design: DesignLike) -> Candidates:
    """With no candidates, a design that is asked for stands alone."""
    if candidates is None and design is not None:
        candidates = {design if isinstance(design, str) else "design": design}
    listed = as_candidates(study, candidates, design)
    refuse_repeated_names(listed)
    return listed


def _known(candidates: Candidates, name: str | None) -> list[str]:
    if name is not None and not candidates.names.isin([name]).any():
        raise StudyError(
            f"follow: '{name}' is no candidate. {suggestion(name, candidates.names[:50])}"
        )
    return [] if name is None else [name]


def _analysed(
    case: Case,
    scenarios: list[Variation],
    baseline: pd.DataFrame,
    named: list[str],
    shortlist: int | None,
) -> Sensitivity:
    method = baseline["method"][0]
    order = baseline["candidate"][baseline["method"] == method].tolist()
    followed = (named or order)[0]
    if method != "exact" or (shortlist or len(order)) >= len(order):
        shortlist = None

    def outcome(scenario: Variation) -> pd.DataFrame | str:
        try:
            changed = scenario.change(case)
            if shortlist:
                changed = _shortlisted(changed, [followed, *order[:shortlist]], shortlist)
            return _ranked(changed, method, [followed])
        except StudyError as error:
            return str(error)

    outcomes = [baseline, *run_all(outcome, scenarios, "Scenarios")]
    lost = any(scenario.kind == "lost" for scenario in scenarios)
    visits = visit_losses(case, followed, method, lost)
    tables = tabulated([AS_PLANNED, *scenarios], outcomes)
    return Sensitivity(*tables, visits, method, followed, shortlist, case.settings.thresholds)


def _shortlisted(case: Case, kept: list[str], count: int) -> Case:
    study, candidates, settings = case
    measure = criterion_of(study, candidates.base, settings.criterion)
    chosen = np.array(candidates.names.isin(kept))
    for method in first_order_methods(study):
        values = first_order_columns(study, candidates, method, measure, settings.seed)
        chosen[np.argsort(-values, kind="stable")[:count]] = True
    return case._replace(candidates=candidates[chosen])


def _ranked(case: Case, method: str, settled: list[str]) -> pd.DataFrame:
    """Rows by `method`, best first."""
    if method == "exact":
        return _beside(case, _by_exact(case, settled))
    return _tidy(case.study, {method: _by_first_order(case, method)})


def _beside(case: Case, exact: pd.DataFrame) -> pd.DataFrame:
    """The rows of an exact ranking, then those by first order."""
    is_exact = isinstance(exact, pd.DataFrame) and "d_low" in exact
    if not is_exact or set(exact["candidate"]) != set(case.candidates.names):
        raise StudyError("ranking is not an exact ranking of these candidates. Leave it out.")
    methods = first_order_methods(case.study)
    return _tidy(case.study, {"exact": exact, **{m: _by_first_order(case, m) for m in methods}})


def _by_exact(case: Case, settled: list[str]) -> pd.DataFrame:
    study, candidates, settings = case
    return rank(
        study,
        candidates,
        "exact",
        settings.tolerance,
        settings.seed,
        criterion=settings.criterion,
        also=settled,
        effort=settings.effort,
        **settings.thresholds._asdict(),
    )


def _by_first_order(case: Case, method: str) -> pd.DataFrame:
    found = figures_of(case.study, case.candidates, method, case.settings)
    values = np.ascontiguousarray(found["criterion"])
    places = {"rank": places_of(values), "efficiency": values / (values.max() or np.nan)}
    table = pd.DataFrame({"candidate": case.candidates.names, **places, **found})
    return table.sort_values("rank", kind="stable")


def _tidy(study: Study, rankings: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """What exact information says of a first-order method goes on that method's rows."""
    population, parts = population_of(study), []
    exact = rankings["exact"].set_index("candidate") if "exact" in rankings else None
    for method, ranking in rankings.items():
        more: dict[str, Any] = {"method": method}
        if exact is not None and method != "exact":
            judged = exact.loc[ranking["candidate"]]
            more["se_ratio"] = judged[f"se_ratio_{method}"].to_numpy()
            more["disagrees"] = judged["flags"].str.contains(f"{method} disagrees").to_numpy()
        parts.append(ranking.assign(**more))
    table = pd.concat(parts, ignore_index=True)
    rses = [f"rse({name})" for name in population.names]
    table["d_relative"] = table["d_criterion"] * np.exp(2 * np.log(population.units).mean())
    table["worst_rse"] = table[rses].max(axis=1)
    table["typical_rse"] = table.filter([f"rse({name})" for name in study.parameters]).max(axis=1)

    return table.reindex(columns=[*_HEAD, *_SUMMARIES, *_FLAGS, *rses]).astype(
        {"disagrees": "boolean"}
    )
