"""What a design loses if one of its sampling times is lost for every subject."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popdesign.design.figures import figures_of
from popdesign.design.what_if.assumptions import Case, retimed, unmoved
from popdesign.runtime.errors import StudyError
from popdesign.runtime.threads import run_all
from popdesign.study.designs import Design
from popdesign.study.study import Study
from popdesign.study.timeline import timeline
from popdesign.study.times import distinct, just_after, just_before

_MOST_VISITS = 30  # with more, no one of them matters much
_COLUMNS = ["time", "criterion", "loss", "worst_rse", "converged"]


def _visits(study: Study, design: Design) -> tuple[float, ...]:
    events = [name for name, o in study.observations.items() if o.is_event]
    samples = (sample for arm in design.arms for sample in timeline(study, arm).samples)
    return distinct(sample.time for sample in samples if sample.observation not in events)


def _without(study: Study, design: Design, visit: float) -> Design:
    def move(time: float, after: bool) -> list[Any]:
        return [] if just_before(visit) <= time <= just_after(visit) else unmoved(time, after)

    arms = (retimed(study, arm, move) for arm in design.arms)
    return Design(tuple(arm for arm in arms if timeline(study, arm).samples))


def visit_losses(case: Case, candidate: str, method: str, wanted: bool) -> pd.DataFrame:
    """A row for each time. It is empty for a design with one time, or with very many."""
    study, candidates, settings = case
    alone = candidates[np.array(candidates.names == candidate, bool)]
    visits = _visits(study, alone.design(0))
    if not wanted or not 1 < len(visits) <= _MOST_VISITS:
        return pd.DataFrame(columns=_COLUMNS)

    def figures(design: Design) -> dict[str, Any]:
        try:
            found = figures_of(study, replace(alone, designs={0: design}), method, settings)
        except StudyError:
            return {}
        return {key: column[0] for key, column in found.items()}

    designs = [alone.design(0), *(_without(study, alone.design(0), visit) for visit in visits)]
    table = pd.DataFrame(run_all(figures, designs, "Losing each sampling time"))
    table["loss"] = 1 - table["criterion"] / (table["criterion"][0] or np.nan)
    table["worst_rse"] = table.filter(like="rse(").max(axis=1)
    return table[1:].assign(time=visits)[_COLUMNS].reset_index(drop=True)
