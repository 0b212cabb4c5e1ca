"""The objective, -2 log likelihood, of a data set at given values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from popdesign.estimation.likelihood.approximations import (
    APPROXIMATIONS,
    Approximation,
    require_defined,
)
from popdesign.estimation.likelihood.cohort import Cohort, cohort_of
from popdesign.estimation.likelihood.coordinates import typical_point
from popdesign.estimation.likelihood.impossible import refuse_impossible
from popdesign.estimation.likelihood.integration import Integral, by_lattices, by_rule
from popdesign.population.rules import default_nodes, named_rule
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, attributes
from popdesign.study import values as check
from popdesign.study.data.files import read_data
from popdesign.study.data.subjects import Data
from popdesign.study.study import Study

METHODS = ("exact", *APPROXIMATIONS)
CONVENTIONS = {"full": "all constants included", "nonmem": "without the 2π constant, as in NONMEM"}
DEFAULT_TOLERANCE = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Objective(Shown, float):  # type: ignore[misc]
    """A number that knows what it is of. `constant` is what NONMEM's convention leaves out.

    `error` is the 95% half-width of integration: 0 for an approximation, NaN for a named rule.
    """

    value: float
    method: str
    convention: str = "full"
    observations: int = 0
    constant: float = 0.0
    error: float = 0.0
    converged: bool = True
    study: Study | None = None
    data: Data | None = None
    by_subject: Mapping[str, float] = field(default_factory=dict)  # all constants included

    def __new__(cls, value: float, *_details: Any, **_named: Any) -> "Objective":
        return float.__new__(cls, value)

    @classmethod
    def reported(cls, value: float, method: str, convention: str, observations: int) -> "Objective":
        """Another program's value, for this many normal observations."""
        count = check.counting_number(observations, "observations")
        check.choice(convention, "convention", CONVENTIONS)
        constant = count * math.log(2 * math.pi)
        return cls(check.number(value, "value"), method, convention, count, constant)

    def under(self, convention: str) -> "Objective":
        """The same objective in another convention."""
        check.choice(convention, "convention", CONVENTIONS)
        shift = (convention == "full") - (self.convention == "full")
        return replace(self, value=self.value + shift * self.constant, convention=convention)

    @property
    def log_likelihood(self) -> float:
        return -0.5 * self.under("full").value

    def headline(self) -> str:
        error = f" ± {self.error:.2g}" if self.error > 1e-9 else ""
        return (
            f"Objective (-2 log L) by {self.method}: {self.value:.4f}{error}, "
            f"{CONVENTIONS[self.convention]}"
        )

    @property
    def notes(self) -> list[str]:
        if math.isnan(self.error):
            return ["A named rule does not know its error. Compare it with the default rule."]
        unmet = "The objective's tolerance was not met, so mind its error. Raise `effort` to go on."
        return [] if self.converged else [unmet]

    def blocks(self) -> list[Block]:
        return ["\n".join([self.headline(), *self.notes])]

    def to_dict(self) -> dict[str, Any]:
        keys = "value", "method", "convention", "constant", "error", "converged", "observations"
        return attributes(self, *keys, "by_subject", "notes")


def _by_named_rule(cohort: Cohort, rule: str, nodes: int | None, seed: int) -> Integral:
    count = default_nodes(rule) if nodes is None else nodes
    return by_rule(cohort, named_rule(rule, count, cohort.population.random, stream(seed)))


def objective(
    study: Study,
    data: Any,
    method: str = "exact",
    *,
    values: Mapping[str, float] | None = None,
    convention: str = "full",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    effort: float = 1.0,
    rule: str = "auto",
    nodes: int | None = None,
) -> Objective:
    """-2 log L of a data set (a path or a DataFrame) at the study's values, changed by `values`.

    `tolerance` is the absolute error allowed in "exact", which may also use a named `rule`.
    """
    check.choice(method, "method", METHODS)
    check.choice(convention, "convention", CONVENTIONS)
    check.positive(tolerance, "tolerance")
    check.positive(effort, "effort")
    stream(seed)  # refuses a bad one
    if (rule != "auto" and method != "exact") or (rule == "auto" and nodes is not None):
        raise StudyError("rule needs method 'exact', and nodes needs a named rule. Remove them.")
    study = study if values is None else study.with_values(values)
    data = read_data(study, data)
    cohort = cohort_of(study, data)
    require_defined(cohort, method)
    if method != "exact":
        found = Integral(Approximation(cohort, method).at(typical_point(cohort.population)), 0.0)
    elif rule == "auto":
        found = by_lattices(cohort, tolerance, seed, effort)
    else:
        found = _by_named_rule(cohort, rule, nodes, seed)
    refuse_impossible(cohort, found.objectives, method)
    return Objective(
        float(found.objectives.sum()),
        method,
        "full",
        cohort.observations,
        cohort.constant,
        found.error,
        found.error <= tolerance,
        study,
        data,
        dict(zip(cohort.ids, found.objectives.tolist(), strict=True)),
    ).under(convention)
