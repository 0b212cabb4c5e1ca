"""The studies over which a design should be robust: other models, or other parameter values."""

from typing import Any, NamedTuple

import numpy as np

from popdesign.design.earlier import prior_matrix
from popdesign.design.objective import Aim, Scenario
from popdesign.design.scenarios import scenario_studies
from popdesign.fisher.first_order import require_first_order
from popdesign.population.cases import from_packs
from popdesign.runtime import limits
from popdesign.runtime.draws import normal_draws, pack_numbers, stream, uniforms
from popdesign.runtime.errors import StudyError
from popdesign.runtime.packs import LANES
from popdesign.study import values as check
from popdesign.study.covariates import Drawn
from popdesign.study.designs import Design
from popdesign.study.quantities import Quantity
from popdesign.study.search import MOST_DRAWS, draw_count, uncertainties
from popdesign.study.sources import source_of
from popdesign.study.study import Study

_STREAM = 4001
_EXACT_DRAWS, _FIRST_ORDER_DRAWS = 8, 64


def _moved(study: Study, quantity: Quantity, changes: np.ndarray) -> np.ndarray:
    """Its value plus small changes; large ones bend so as to stay in its range."""
    value, kind = quantity.value, quantity.kind
    scale = study.parameters[quantity.owners[0]].distribution if kind == "value" else kind
    if scale in ("logitnormal", "autocorrelation"):
        return 1 / (1 + (1 / value - 1) * np.exp(-changes / (value * (1 - value))))
    if scale == "correlation":
        return np.tanh(np.arctanh(value) + changes / (1 - value**2))
    if scale in ("normal", "covariance") or value <= 0:
        return value + changes
    return value * np.exp(changes / value)


def _draws(slots: int, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Uniform and normal forms of the same points, each (slots, count)."""
    packs = uniforms(stream(seed, _STREAM), pack_numbers(1, 0, count + -count % LANES)[0], slots)
    return from_packs(packs, count).T, from_packs(normal_draws(packs), count).T


def _independent(study: Study, uncertain: Any, count: int, seed: int) -> dict[str, np.ndarray]:
    table, columns = uncertainties(uncertain, "values"), {}
    for (name, spread), *drawn in zip(table.items(), *_draws(len(table), count, seed), strict=True):
        quantity = study.quantity(name)
        if isinstance(spread, Drawn):
            columns[name] = source_of(name, spread).values(drawn[0])[:, 0]
        elif not quantity.value:
            raise StudyError(f"'{name}' is 0, so it has no RSE. Give it a distribution.")
        else:
            columns[name] = _moved(study, quantity, drawn[1] * abs(quantity.value) * spread / 100)
    return columns


def _correlated(study: Study, covariance: Any, count: int, seed: int) -> dict[str, np.ndarray]:
    try:
        root = np.linalg.cholesky(np.asarray_chkfinite(covariance, float))
    except ValueError:
        raise StudyError(
            "Its covariance matrix is not finite and positive definite. Give RSEs by name instead."
        ) from None
    changes = root @ _draws(len(root), count, seed)[1]
    pairs = zip(covariance.columns, changes, strict=True)
    return {name: _moved(study, study.quantity(name), change) for name, change in pairs}


def _listed(study: Study, scenarios: Any) -> list[Study]:
    """A list may hold other models, beside other values of this one."""
    if not isinstance(scenarios, list | tuple):
        return list(scenario_studies(study, scenarios).values())
    models = [one for one in scenarios if isinstance(one, Study)]
    for model in (one for one in models if list(one.observations) != list(study.observations)):
        raise StudyError(
            f"scenarios: a model observes {', '.join(model.observations)}, but the study observes "
            f"{', '.join(study.observations)}. Give each the same observations, in the same order."
        )
    values = [one for one in scenarios if not isinstance(one, Study)]
    return models + list(scenario_studies(study, values).values() if values or not models else ())


def _drawn(study: Study, uncertain: Any, count: int, seed: int) -> list[Study]:
    if getattr(uncertain, "study", None) == study:  # its own fit, whose draws are all valid
        return uncertain.studies(count, seed)
    uncertain = getattr(uncertain, "covariance", uncertain)  # of a fit
    draw = _correlated if hasattr(uncertain, "columns") else _independent
    columns = draw(study, uncertain, count, seed)
    rows = [{name: float(column[i]) for name, column in columns.items()} for i in range(count)]
    return [check.within(f"draw {i + 1}", study.with_values, row) for i, row in enumerate(rows)]


class Doubts(NamedTuple):
    """What is known beforehand, and what is not. Each may be None."""

    prior: Any
    scenarios: Any
    uncertain: Any
    draws: int | None

    def _studies(self, study: Study, method: str, seed: int) -> list[Study]:
        """The scenarios, or else the study; each replaced by draws of it, if some is uncertain."""
        studies = _listed(study, self.scenarios)
        if self.uncertain is None or (isinstance(self.uncertain, dict) and not self.uncertain):
            return studies
        usual = _EXACT_DRAWS if method == "exact" else _FIRST_ORDER_DRAWS
        count = usual if self.draws is None else draw_count(self.draws)
        limits.at_most(MOST_DRAWS, count * len(studies), "scenarios", "Take fewer.")
        drawn = (check.within("uncertain", _drawn, s, self.uncertain, count, seed) for s in studies)
        return [one for several in drawn for one in several]

    def scenarios_of(
        self, study: Study, design: Design, aim: Aim, method: str, seed: int
    ) -> list[Scenario]:
        studies = self._studies(study, method, seed)
        for one in studies if method != "exact" else ():
            require_first_order(one, method)
        return [
            Scenario(s, design, aim, prior_matrix(s, self.prior, method, seed)) for s in studies
        ]
