"""Candidate designs in order of merit."""

import struct
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from popdesign.design.earlier import prior_matrix
from popdesign.design.flags import flag_columns
from popdesign.design.objective import Aim, Scenario
from popdesign.design.race import Runner, race
from popdesign.design.robust_ranking import Merits, exact_merits, first_order_merits
from popdesign.design.schedules import first_order_columns
from popdesign.design.uncertainty import Doubts
from popdesign.fisher.comparison import checked_thresholds
from popdesign.fisher.directions import Thresholds
from popdesign.fisher.evaluation import check_method, first_order_methods
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy
from popdesign.fisher.precision import Precision
from popdesign.population.prior import Population
from popdesign.population.trial import population_of
from popdesign.study import values as check
from popdesign.study.candidate_set import Candidates, time_counts
from popdesign.study.candidates import as_candidates
from popdesign.study.search import robustness
from popdesign.study.study import Study

_EQUAL = 1e-9  # relative: first-order values that differ by rounding alone


def places_of(values: np.ndarray) -> np.ndarray:
    """Each one's rank from 1, equal values sharing the better one."""
    order = np.argsort(-values)
    ordered = values[order]
    falls = np.append(True, ordered[1:] < ordered[:-1] * (1 - _EQUAL))
    places = np.empty(len(values), np.int64)
    places[order] = np.maximum.accumulate(np.where(falls, np.arange(1, len(values) + 1), 0))
    return places


def _exact_places(runners: list[Runner], order: np.ndarray, tolerance: float) -> np.ndarray:
    """A candidate shares the rank of the one above while their group's best is not surely ahead."""
    places, head = np.empty(len(order), np.int64), 0
    for position, row in enumerate(order):
        best, own = runners[order[head]].score, runners[row].score
        if best.lead_over(own) > 0 and own.value < best.value * (1 - tolerance):
            head = position
        places[row] = head + 1
    return places


def _times(times: np.ndarray) -> np.ndarray:
    rows = struct.iter_unpack(f"{times.shape[1]}d", times.data)  # the quickest way to tuples
    schedules = np.fromiter(rows, object, len(times))
    counts = time_counts(times)
    for row in np.flatnonzero(counts < times.shape[1]).tolist():
        schedules[row] = schedules[row][: counts[row]]
    return schedules


def _table(
    candidates: Candidates,
    population: Population,
    figures: np.ndarray,
    order: np.ndarray,
    more: Mapping[str, Any],
) -> pd.DataFrame:
    """`figures` has a row for each candidate: its criterion, its D-criterion, then its SEs."""
    figures = figures.take(order, 0).T
    columns = {
        "candidate": candidates.names[order],
        "times": _times(candidates.times.take(order, 0)),
        "criterion": figures[0],
        "d_criterion": figures[1],
        "efficiency": figures[0] / (figures[0, 0] or np.nan),
        **{name: np.asarray(column)[order] for name, column in more.items()},
    }
    rses = population.relative(figures[2:].T).T
    columns |= {f"rse({name})": rse for name, rse in zip(population.names, rses, strict=True)}
    return pd.DataFrame(columns, copy=False)


def _by_first_order(
    study: Study, candidates: Candidates, method: str, criterion: Scenario, seed: int
) -> pd.DataFrame:
    def figures(precision: Precision) -> np.ndarray:
        total = criterion.counted(precision)
        return np.column_stack([criterion.measure(total), total.d_criterion, total.se])

    found = first_order_columns(study, candidates, method, figures, seed)
    places = places_of(np.ascontiguousarray(found[:, 0]))
    order = np.sort(places * len(places) + np.arange(len(places))) % len(places)  # stable, quick
    return _table(candidates, population_of(study), found, order, {"rank": places})


def _by_exact(
    study: Study,
    candidates: Candidates,
    criterion: Scenario,
    accuracy: tuple[float, float],
    seed: int,
    settled: tuple[int, Collection[str]],
    limits: Thresholds,
) -> pd.DataFrame:
    population = population_of(study)
    methods = first_order_methods(study)
    matrices = {
        m: first_order_columns(study, candidates, m, lambda p: p.matrices, seed) for m in methods
    }
    values = {method: criterion(Precision.of(stack)) for method, stack in matrices.items()}
    picks = {method: int(column.argmax()) for method, column in values.items() if column.any()}
    top, named = settled
    also = [*picks.values(), *np.flatnonzero(candidates.names.isin(named)).tolist()]
    runners = race(study, candidates, criterion, accuracy, seed, top, also)

    figures = np.array([[r.score.value, r.score.d_criterion, *r.score.se] for r in runners])
    if criterion.prior is not None:
        total = criterion.precision(np.array([runner.score.matrix for runner in runners]))
        figures[:, 1], figures[:, 2:] = total.d_criterion, total.se
    order = np.argsort(-figures[:, 0], kind="stable")
    places = _exact_places(runners, order, accuracy[0])
    more = {
        "rank": places,
        "tied": np.bincount(places)[places] > 1,
        "d_low": figures[:, 1] * [runner.errors.low for runner in runners],
        "d_high": figures[:, 1] * [runner.errors.high for runner in runners],
        "converged": [runner.errors.within(accuracy[0]) for runner in runners],
        **{f"rank_{method}": places_of(column) for method, column in values.items()},
        "picked_by": [
            ", ".join(m for m in picks if picks[m] == row) for row in range(len(runners))
        ],
        **flag_columns(runners, matrices, population, limits),
    }
    table = _table(candidates, population, figures, order, more)
    best = figures[order[0], 0] or np.nan
    table.attrs["picks"] = {
        method: {
            "candidate": candidates.names[row],
            "loss": float(1 - figures[row, 0] / best),
            "rank": int(places[row]),
        }
        for method, row in picks.items()
    }
    return table


def _robustly(
    table: pd.DataFrame, candidates: Candidates, merits: Merits, robust: str, tolerance: float
) -> pd.DataFrame:
    """The study's own table, in the order of the robust criterion."""
    rows = table["candidate"].map({name: row for row, name in enumerate(candidates.names)})
    merits = Merits(*(column[rows.to_numpy(int)] for column in merits))
    values = merits.by(robust)
    places = np.where(values >= values.max() * (1 - tolerance), 1, places_of(values))
    table = table.filter(regex="^(?!rank_|picked_by|tied|converged)").assign(
        criterion=values, efficiency=values / (values.max() or np.nan), rank=places
    )
    table = table.assign(least_efficiency=merits.least_efficiency, converged=merits.converged)
    table.attrs.clear()
    return table.sort_values("criterion", ascending=False, kind="stable", ignore_index=True)


def rank(
    study: Study,
    candidates: Any = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    criterion: str = "D",
    prior: Any = None,
    scenarios: Any = None,
    uncertain: Any = None,
    draws: int | None = None,
    robust: str = "mean",
    top: int = 1,
    also: Collection[str] = (),
    weak: float = 0.5,
    disagreement: float = 1.25,
    effort: float = 1.0,
) -> pd.DataFrame:
    """A row for each candidate, best first; by default the study's named designs.

    Under "exact", the tolerance is met for every candidate that could be among the `top`, for those
    named in `also`, and for each first-order method's pick. `attrs["picks"]` says what those picks
    would really lose. With `scenarios` or `uncertain`, the order is that of the `robust` criterion.
    """
    check_method(method)
    check_accuracy(tolerance, effort)
    limits, listed = checked_thresholds(weak, disagreement), as_candidates(study, candidates)
    aim, accuracy, robust = Aim(criterion), (tolerance, effort), robustness(robust)
    own = Scenario(study, listed.base, aim, prior_matrix(study, prior, method, seed))
    settled = check.counting_number(top, "top"), check.items(also, "also")
    if method == "exact":
        table = _by_exact(study, listed, own, accuracy, seed, settled, limits)
    else:
        table = _by_first_order(study, listed, method, own, seed)
    if scenarios is None and uncertain is None:
        return table
    cases = Doubts(prior, scenarios, uncertain, draws).scenarios_of(
        study, listed.base, aim, method, seed
    )
    if method == "exact":
        merits = exact_merits(cases, listed, accuracy, seed, robust, settled[0])
        return _robustly(table, listed, merits, robust, tolerance)
    return _robustly(table, listed, first_order_merits(cases, listed, method, seed), robust, _EQUAL)
