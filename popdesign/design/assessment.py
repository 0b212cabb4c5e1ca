"""A design judged afresh in every scenario."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from popdesign.design.objective import Objective
from popdesign.fisher.derived import standard_errors
from popdesign.fisher.result import Information
from popdesign.study.designs import Design
from popdesign.study.study import Study

Evaluate = Callable[[Study, Design], Information]


class Assessment(NamedTuple):
    """A design judged afresh, by `information` in each scenario."""

    design: Design
    informations: list[Information]
    criterion: float
    margin: float  # below 0 if a required precision is missed

    @property
    def meets(self) -> bool:
        return self.margin >= -1e-12

    def under(self, study: Study, evaluate: Evaluate) -> Information:
        """Its information under a study that may not be among the scenarios."""
        known = [found for found in self.informations if found.study is study]
        return known[0] if known else evaluate(study, self.design)


def assess(objective: Objective, design: Design, evaluate: Evaluate) -> Assessment:
    return judged(objective, [evaluate(one.study, design) for one in objective.scenarios])


def judged(objective: Objective, found: list[Information]) -> Assessment:
    parts, margins = objective.figures([one.array[None] for one in found])
    margin = float(margins.min(initial=np.inf))
    return Assessment(found[0].design, found, math.exp(parts.min()), margin)


def requirement_rows(objective: Objective, assessment: Assessment) -> list[dict[str, Any]]:
    """Each required precision, and the worst that the design gives in any scenario."""
    rows: dict[tuple[str, float], dict[str, Any]] = {}
    for scenario, found in zip(objective.scenarios, assessment.informations, strict=True):
        targets = [limit.target for limit in scenario.limits]
        errors = standard_errors(scenario.precision(found.array[None]), targets)[0].tolist()
        for limit, se in zip(scenario.limits, errors, strict=True):
            first = {"requirement": limit.label, "limit": limit.limit, "reached": 0.0}
            row = rows.setdefault((limit.label, limit.limit), first)
            row["reached"] = max(row["reached"], limit.limit * se / limit.se)
            row["met"] = row["reached"] <= limit.limit * (1 + 1e-12)
    return list(rows.values())
