"""Simulating and refitting a design many times, to see whether its predicted precision holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from popdesign.estimation.estimators import METHODS, Settings
from popdesign.estimation.likelihood.approximations import require_defined
from popdesign.estimation.trials.refits import Refit, Refitter
from popdesign.estimation.trials.result import NestedTest, Validation
from popdesign.estimation.trials.simulation import simulated_cohort
from popdesign.estimation.uncertainty import KINDS
from popdesign.fisher.evaluation import first_order_methods, information
from popdesign.population.trial import prepare
from popdesign.runtime import limits
from popdesign.runtime.cluster import ordered_map
from popdesign.runtime.errors import StudyError
from popdesign.runtime.threads import report_progress
from popdesign.study import values as check
from popdesign.study.data.planned import check_writable
from popdesign.study.designs import Design
from popdesign.study.study import Study

_ITERATIONS = 150
_MOST_TRIALS = 1_000_000
_TOLERANCE = 0.05  # of a refit's objective: it adds about 1% to a spread, at worst


def _estimated_name(study: Study, name: str, place: str) -> str:
    quantity = check.within(place, study.quantity, name)
    if quantity.fixed or quantity.absent:
        raise StudyError(f"{place}: '{name}' is not estimated. Name a quantity that is.")
    return quantity.name


def _targets(study: Study, precision: Mapping[str, float]) -> dict[str, float]:
    targets = check.table(precision, "precision", lambda rse: check.positive(rse, "The RSE"))
    for name in targets:
        if check.within("precision", study.quantity, name).value == 0:
            raise StudyError(f"precision: '{name}' is 0, so it has no RSE. Name another quantity.")
    return {_estimated_name(study, name, "precision"): rse for name, rse in targets.items()}


def _nested(study: Study, null: Mapping[str, float], alpha: float) -> NestedTest:
    given = check.table(null, "null", lambda value: check.number(value, "The value"))
    values = {_estimated_name(study, name, "null"): value for name, value in given.items()}
    changed = check.within("null", study.with_values, values)
    restricted = replace(changed, fixed=(*study.fixed, *values))
    if all(quantity.fixed for quantity in restricted.quantities):
        raise StudyError("null: it fixes every quantity. Leave at least one to estimate.")
    return NestedTest(restricted, values, check.chance(alpha, "alpha"))


def _refits(refitter: Refitter, trials: int, scheduler: Any) -> list[Refit]:
    refits = []
    for refit in ordered_map(refitter, range(trials), scheduler):
        refits.append(refit)
        report_progress("Refitting simulated trials", len(refits), trials)
    return refits


def validate(
    study: Study,
    design: str | Design | None = None,
    trials: int = 200,
    method: str = "exact",
    *,
    precision: Mapping[str, float] | None = None,
    null: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    se: str = "hessian",
    seed: int = 0,
    effort: float = 1.0,
    scheduler: Any = None,
) -> Validation:
    """Simulate trials of a design, and refit each by `method`, starting at the true values.

    `precision` gives the RSEs, in percent, that a trial should report. `null` gives the values
    that make a nested model, to be tested by its likelihood ratio at the level `alpha`.
    `scheduler` is the address of a Dask scheduler, or a Dask client.
    """
    check.choice(method, "method", METHODS)
    check.choice(se, "se", KINDS)
    check.positive(effort, "effort")
    if (trials := check.counting_number(trials, "trials")) < 2:
        raise StudyError("trials = 1 shows no spread. Ask for 2 or more; 200 give SEs to 10%.")
    limits.at_most(_MOST_TRIALS, trials, "trials", "Ask for fewer.")
    targets, test = _targets(study, precision or {}), _nested(study, null, alpha) if null else None
    chosen = study.design(design)
    check_writable(study, chosen)
    require_defined(simulated_cohort(prepare(study, chosen), seed, 0), method)
    methods = ("exact", *first_order_methods(study))
    predictions = {name: information(study, chosen, name, seed=seed) for name in methods}
    settings = Settings(method, _TOLERANCE, seed, effort, _ITERATIONS, near_start=True)
    refitter = Refitter(study, chosen, settings, se, test.study if test else None)
    refits = _refits(refitter, trials, scheduler)
    return Validation(method, seed, predictions, refits, targets, test)
