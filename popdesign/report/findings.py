"""Everything that a report is written from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from popdesign.design.figures import Settings
from popdesign.design.ranking import rank
from popdesign.design.what_if.analysis import sensitivity
from popdesign.design.what_if.result import Sensitivity
from popdesign.fisher.comparison import Comparison, compare
from popdesign.fisher.evaluation import METHODS
from popdesign.fisher.first_order import has_first_order
from popdesign.study.candidate_set import Candidates
from popdesign.study.designs import Design
from popdesign.study.study import Study

SCENARIO_METHODS = ("auto", "none", *METHODS)
SHORTLIST = 4
_COSTLY_EFFECTS = 4
_LOOSER = 4  # the tolerance in the scenarios of the sensitivity section, as a multiple


@dataclass(frozen=True)
class Findings:
    """Each result is worked out when a section first asks for it."""

    study: Study
    candidates: Candidates
    settings: Settings
    scenarios_by: str  # one of SCENARIO_METHODS

    @cached_property
    def ranking(self) -> pd.DataFrame | None:
        """None where there is only one design."""
        if len(self.candidates) == 1:
            return None
        criterion = self.settings.criterion
        return rank(self.study, self.candidates, criterion=criterion, top=2, **self._options)

    @cached_property
    def name(self) -> str:
        """Of the design that the report is about."""
        return (self.candidates.names if self.ranking is None else self.ranking["candidate"])[0]

    def row_of(self, name: str) -> int:
        return int((self.candidates.names == name).argmax())

    def design_of(self, name: str) -> Design:
        return self.candidates.design(self.row_of(name))

    @cached_property
    def design(self) -> Design:
        return self.design_of(self.name)

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.study, self.design, **self._options)

    @property
    def scenario_tolerance(self) -> float:
        return max(min(_LOOSER * self.settings.tolerance, 0.05), self.settings.tolerance)

    @property
    def _scenario_method(self) -> str:
        """Dozens of exact evaluations of a large nonlinear system would take many minutes."""
        if self.scenarios_by != "auto":
            return self.scenarios_by
        trial = self.comparison.exact.trial
        costly = not trial.likelihood.linear and trial.population.random >= _COSTLY_EFFECTS
        return "fo-block" if costly and has_first_order(self.study) else "exact"

    @cached_property
    def sensitivity(self) -> Sensitivity | None:
        method = self._scenario_method
        if method == "none":
            return None
        options: dict[str, Any] = self._options | {"tolerance": self.scenario_tolerance}
        return sensitivity(
            self.study,
            self.candidates,
            method,
            criterion=self.settings.criterion,
            follow=self.name,
            ranking=self.ranking if method == "exact" else None,
            shortlist=SHORTLIST if len(self.candidates) > 3 * SHORTLIST else None,
            **options,
        )

    @property
    def _options(self) -> dict[str, Any]:
        own = {key: getattr(self.settings, key) for key in ("tolerance", "seed", "effort")}
        return own | self.settings.thresholds._asdict()
