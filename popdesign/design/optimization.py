"""The best design that a search space holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from popdesign.design.assessment import Assessment, assess, judged, requirement_rows
from popdesign.design.earlier import prior_matrix
from popdesign.design.objective import Aim, Objective, logarithm
from popdesign.design.optimum import Optimum, Rival
from popdesign.design.search.allocation import prices
from popdesign.design.search.contest import Contest
from popdesign.design.search.layouts import Layouts, NoDesignError
from popdesign.design.search.searcher import Searcher
from popdesign.design.search.settings import Settings
from popdesign.design.search.space import Schedule
from popdesign.design.uncertainty import Doubts
from popdesign.fisher.evaluation import check_method
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy
from popdesign.fisher.first_order import has_first_order
from popdesign.runtime import limits
from popdesign.runtime.tables import cell
from popdesign.runtime.threads import report_progress
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.search import Search
from popdesign.study.search.names import check_search
from popdesign.study.study import Study

_MOST_STARTS = 1000
_CROWDED = 100  # instants


def _stated_search(study: Study, design: Design, changes: dict[str, Any]) -> Search:
    """The design's own, with the caller's keys in place of its."""
    search = (design.search or Search()).changed(changes)
    check_search(study, design, search)
    return search


def _with_references(objective: Objective, layouts: Layouts, settings: Settings) -> Objective:
    """Maximin efficiency needs the best that could be done were each scenario known to hold."""
    best, settings = [], settings._replace(starts=max(settings.starts // 2, 1))
    for scenario in objective.scenarios:
        alone = Objective([scenario])
        best.append(
            assess(alone, Searcher(layouts, alone, settings).winner().design, settings.evaluate)
        )
        report_progress("The best design of each scenario", len(best), len(objective.scenarios))
    if not all(one.criterion for one in best):
        raise _nothing_estimable(layouts.search, settings.method)
    return replace(objective, references=logarithm(np.array([one.criterion for one in best])))


def _nothing_estimable(search: Search, method: str) -> NoDesignError:
    return NoDesignError(
        f"By {method}, no design that was found in the search space can estimate all that "
        f"criterion {search.criterion or 'D'} asks for. Allow more samples or more arms, fix what "
        "cannot be estimated, or choose quantities as in Ds(CL, V)."
    )


def _out_of_reach(objective: Objective, best: Assessment, search: Search) -> NoDesignError:
    missed = [row for row in requirement_rows(objective, best) if not row["met"]]
    gives = ", ".join(
        f"{r['requirement']} = {cell(r['reached'])} against {r['limit']:g}" for r in missed
    )
    keys = ("samples", "subjects", "total_subjects", "total_samples", "budget")
    stated = " or ".join(key for key in keys if getattr(search, key)) or "samples or subjects"
    subjects = sum(arm.subjects for arm in best.design.arms)
    return NoDesignError(
        f"require cannot be met: the closest design found, with {subjects:,.10g} subjects, gives "
        f"{gives}. Loosen it, or raise {stated}."
    )


def _confirmed(
    objective: Objective, contest: Contest, layouts: Layouts, settings: Settings
) -> Assessment:
    """The winner on fresh draws. If it falls just short there, a safer design takes its place."""
    evaluate = settings.evaluate_finely if len(objective.scenarios) == 1 else settings.evaluate
    best = assess(objective, contest.design, evaluate)
    for _ in range(3):
        if best.meets or contest.best.margin < 0:
            break
        contest.demand(-best.margin)
        best = assess(objective, contest.design, evaluate)
    if not best.meets and contest.best.margin < 0:
        raise _out_of_reach(objective, best, layouts.search)
    return best


def _totals(layouts: Layouts, design: Design) -> dict[str, float]:
    subjects = [arm.subjects for arm in design.arms]
    found = prices(layouts.study, design, layouts.search)
    return {name: float(price @ subjects) for name, price in found.items() if price.any()}


def _beats(layouts: Layouts, one: Assessment, other: Assessment) -> bool:
    def merit(entry: Assessment) -> tuple[bool, float, float]:
        price = _totals(layouts, entry.design).get(layouts.search.minimize or "", 0.0)
        return entry.meets, -round(price, 9), entry.criterion

    return merit(one) > merit(other)


def _rivals(
    searcher: Searcher, objective: Objective, best: Assessment, settings: Settings
) -> dict[str, Rival]:
    if not all(has_first_order(scenario.study) for scenario in objective.scenarios):
        return {}
    rivals = {}
    for method, guide in searcher.guides.items():
        design = guide.winner().design
        found = best if design == best.design else assess(objective, design, settings.evaluate)
        loss = 1 - found.criterion / best.criterion if best.criterion else 0.0
        converged = all(one.converged for one in found.informations)
        rivals[method] = Rival(design, found.criterion, loss, found.meets, converged)
    return rivals


def _crowding(schedule: Schedule, point: np.ndarray) -> Iterator[str]:
    """Where only the least gap that the search allows keeps samples apart."""
    free, times = schedule.availability, np.sort(point[schedule.columns])
    if free.sampling.grid or free.sampling.min_spacing:
        return
    after_doses = np.subtract.outer(times, free.doses)
    if ((after_doses > 0) & (after_doses < 2 * free.instant)).any():
        yield "A sample is taken the instant after a dose. Set min_spacing to keep it away."
    gap = np.diff(times).min(initial=np.inf)
    if free.spacing and gap < _CROWDED * free.instant:
        yield f"Two samples are only {gap:.2g} apart. Set min_spacing to a gap that can be kept."


def _notes(contest: Contest, best: Assessment) -> Iterator[str]:
    explorer = contest.explorer
    if explorer.cut_short:
        yield "The search stopped at its limit on work. Raise `effort` to refine the design."
    if explorer.working.failures:
        yield "The model gave no number for some of the designs tried, which were ruled out."
    if not best.meets:
        yield "A required precision is missed by no more than numerical error. Lower the tolerance."
    for schedule in explorer.space.schedules if best.design == contest.design else ():
        yield from _crowding(schedule, contest.best.point)


def _criterion_name(search: Search, objective: Objective) -> str:
    count, name = len(objective.scenarios), search.criterion or "D"
    if objective.references is not None:
        return f"{name} (least efficiency in {count} scenarios)"
    return name if count == 1 else f"{name} (geometric mean of {count} scenarios)"


def optimize(
    study: Study,
    design: str | Design | None = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    prior: Any = None,
    scenarios: Any = None,
    uncertain: Any = None,
    starts: int = 8,
    effort: float = 1.0,
    **search: Any,
) -> Optimum:
    """The best design in a search space, which the design's `search` table and the keywords state.

    With no space stated, the sampling times move between 0 and the last of them. `scenarios` are
    other models or values to be robust over, and `uncertain` gives RSEs, distributions or a fit.
    """
    check_method(method)
    check_accuracy(tolerance, effort)
    limits.at_most(_MOST_STARTS, check.counting_number(starts, "starts"), "starts", "Use fewer.")
    chosen, settings = study.design(design), Settings(method, tolerance, seed, effort, int(starts))
    space = check.within("search", _stated_search, study, chosen, search)
    layouts = Layouts(study, chosen, space)
    doubts = Doubts(
        prior, scenarios, space.uncertain if uncertain is None else uncertain, space.draws
    )
    aim = Aim(space.criterion or "D", space.require or ())
    objective = Objective(doubts.scenarios_of(study, chosen, aim, method, seed))
    layouts.refuse_impossible()
    start = assess(objective, Design(chosen.arms), settings.evaluate)
    if space.robust == "maximin":
        objective = _with_references(objective, layouts, settings)
        start = judged(objective, start.informations)
    searcher = Searcher(layouts, objective, settings)
    contest = searcher.winner()
    best = _confirmed(objective, contest, layouts, settings)
    if layouts.allow_design and _beats(layouts, start, best):
        best = start
    if not best.criterion and not space.require:
        raise _nothing_estimable(space, method)
    return Optimum(
        best.under(study, settings.evaluate),
        prior_matrix(study, prior, method, seed),
        _criterion_name(space, objective),
        best.criterion,
        start.criterion,
        layouts.allow_design,
        _totals(layouts, best.design),
        requirement_rows(objective, best),
        _rivals(searcher, objective, best, settings),
        list(dict.fromkeys(_notes(contest, best))),
    )
