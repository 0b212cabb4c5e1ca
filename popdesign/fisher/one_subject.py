"""The marginal density and score of one observed vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from popdesign.fisher.bracket import half_width
from popdesign.fisher.first_order import REPLICATES
from popdesign.population.cases import in_every_lane
from popdesign.population.efforts import effort_of
from popdesign.population.marginal import integrate
from popdesign.population.rules import default_nodes, named_rule
from popdesign.population.trial import prepare
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, Table
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

_STAGE = 5


@dataclass(frozen=True, repr=False)
class Marginal(Shown):
    """`error` is the 95% half-width of `log_density`; a named rule does not know its own."""

    log_density: float
    score: "pd.Series"
    error: float

    @property
    def density(self) -> float:
        return math.exp(self.log_density)

    def blocks(self) -> list[Block]:
        scores = Table(["quantity", "score"], list(self.score.items()))
        return [f"Marginal density {self.density:.6g} (log {self.log_density:.6g})", scores]


def _values(observed: Sequence[float]) -> np.ndarray:
    try:
        return np.array(observed, float, ndmin=1)
    except (TypeError, ValueError):
        raise StudyError(f"observed = {check.shown(observed)}. Give a list of numbers.") from None


def marginal(
    study: Study,
    design: str | Design | None,
    observed: Sequence[float],
    *,
    arm: str | int = 0,
    rule: str = "auto",
    nodes: int | None = None,
    seed: int = 0,
) -> Marginal:
    """`observed` has a value for each of the arm's samples, in order of time; NaN if missing."""
    import pandas as pd

    chosen = study.design(design)
    trial = prepare(study, chosen)
    course, values = trial.courses[chosen.arm_index(arm)], _values(observed)
    if values.shape != course.record.rows.shape:
        raise StudyError(
            f"observed has {values.size} values, but a subject of this arm gives "
            f"{len(course.record.rows)} samples. Give one for each, in order of time."
        )
    if course.timeline.drawn:
        raise StudyError("The arm draws its covariates. Give a design with this subject's own.")
    check.text(rule, "rule")
    random, key = trial.population.random, stream(seed)
    how = (
        effort_of(random, _STAGE)
        if rule == "auto"
        else named_rule(rule, nodes or default_nodes(rule), random, key)
    )
    cases = course.typical._replace(present=in_every_lane(~np.isnan(values)))
    found = integrate(
        course, cases, in_every_lane(values), REPLICATES if rule == "auto" else 1, how, key
    )
    top = max(found.log_density.max(), -1e300)
    ratios = np.exp(found.log_density - top)
    if not ratios.any():
        raise StudyError(f"observed: the model gives {values.tolist()} no chance at any node.")
    score = pd.Series(ratios @ found.scores / ratios.sum(), trial.population.names, name="score")
    error = float(half_width(ratios) / ratios.mean()) if rule == "auto" else math.nan
    return Marginal(float(top + np.log(ratios.mean())), score, error)
