"""Criterion, RSEs and flags of each candidate on its own, whatever the others are."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from popdesign.design.criteria import criterion_of
from popdesign.design.flags import flags_of
from popdesign.design.race import Runner
from popdesign.design.schedules import first_order_columns
from popdesign.fisher.directions import Thresholds
from popdesign.fisher.evaluation import first_order_methods
from popdesign.fisher.first_order import design_terms
from popdesign.fisher.precision import Precision
from popdesign.population.trial import Trial, population_of
from popdesign.runtime.threads import in_order
from popdesign.study.candidate_set import Candidates
from popdesign.study.study import Study

Columns = dict[str, Any]
_FIRST_ORDER_FLAGS = np.array(["", "weak", "weak; singular"], object)


@dataclass(frozen=True)
class Settings:
    criterion: str
    tolerance: float
    effort: float
    seed: int
    thresholds: Thresholds


def figures_of(study: Study, candidates: Candidates, method: str, settings: Settings) -> Columns:
    if method == "exact":
        rows = list(in_order(partial(_exact, study, candidates, settings), range(len(candidates))))
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return _first_order(study, candidates, method, settings)


def _rses(study: Study, se: np.ndarray) -> Columns:
    population = population_of(study)
    return dict(
        zip(map("rse({})".format, population.names), population.relative(se).T, strict=True)
    )


def _first_order(study: Study, candidates: Candidates, method: str, settings: Settings) -> Columns:
    measure = criterion_of(study, candidates.base, settings.criterion)
    least = np.diag((settings.thresholds.weak * population_of(study).units) ** -2.0)

    def figures(precision: Precision) -> np.ndarray:
        # A direction is weak just where taking away the least information leaves none: a test
        # that costs far less than eigenvalues do.
        weak = Precision.of(precision.matrices - least).log_determinant == -np.inf
        return np.column_stack([measure(precision), precision.d_criterion, weak, precision.se])

    found = first_order_columns(study, candidates, method, figures, settings.seed)
    weak, singular = found[:, 2] > 0, found[:, 1] == 0
    return {
        "criterion": found[:, 0],
        "d_criterion": found[:, 1],
        "converged": np.ones(len(found), bool),
        "weak": weak,
        "flags": _FIRST_ORDER_FLAGS[np.where(singular, 2, weak)],
        **_rses(study, found[:, 3:]),
    }


def _exact(study: Study, candidates: Candidates, settings: Settings, row: int) -> Columns:
    trial = Trial(study, study.design(candidates.design(row)).arms)
    measure = criterion_of(study, candidates.base, settings.criterion)
    runner = Runner(lambda: trial, measure, settings.seed)
    while not runner.settled(settings.tolerance):
        runner.refine(settings.tolerance, settings.effort)
    methods = first_order_methods(study)
    matrices = {m: design_terms(trial, m, settings.seed).mean(0).sum(0) for m in methods}
    score, errors = runner.score, runner.errors
    return {
        "criterion": score.value,
        "d_criterion": score.d_criterion,
        "d_low": score.d_criterion * errors.low,
        "d_high": score.d_criterion * errors.high,
        "converged": errors.within(settings.tolerance),
        **flags_of(runner, matrices, trial.population, settings.thresholds),
        **_rses(study, score.se),
    }
