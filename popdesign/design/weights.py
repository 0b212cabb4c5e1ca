"""The best shares of subjects over candidate schedules, and those shares in whole subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from popdesign.design.assessment import assess
from popdesign.design.earlier import prior_matrix
from popdesign.design.objective import Aim, Objective
from popdesign.design.optimum import Found
from popdesign.design.schedules import first_order_columns, naming
from popdesign.design.search.shares import Mixture
from popdesign.design.uncertainty import Doubts
from popdesign.fisher.bracket import best_estimate
from popdesign.fisher.evaluation import check_method, information
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy, exact_estimate
from popdesign.population.trial import Trial
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Table, attributes
from popdesign.runtime.threads import run_all
from popdesign.study import values as check
from popdesign.study.candidate_set import Candidates
from popdesign.study.candidates import as_candidates
from popdesign.study.designs import Design
from popdesign.study.search import robustness
from popdesign.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

_STREAM = 4003
_CLOSE = 0.95  # a sensitivity above this might be 1, once it is known to the tolerance
_COLUMNS = ["candidate", "weight", "subjects"]


@dataclass(eq=False, repr=False)
class Weights(Found):
    """`criterion` is that of the weights. No weights beat it by more than `efficiency_bound`."""

    rows: list[tuple[str, float, int]]
    criterion: float
    efficiency_bound: float
    rounding_efficiency: float

    @property
    def weights(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=_COLUMNS)

    def blocks(self) -> list[Block]:
        exact = ", up to numerical error" * (self.information.method == "exact")
        verdict = (
            f"The weights have the criterion {self.criterion:.5g}. By the equivalence theorem "
            f"their efficiency is at least {self.efficiency_bound:.4%}{exact}.\n"
            f"Whole subjects keep {self.rounding_efficiency:.2%} of that."
        )
        notes = "\n".join(self._information_notes)
        return [Table(_COLUMNS, self.rows), verdict, *super().blocks(), notes]

    def to_dict(self) -> dict[str, Any]:
        keys = "criterion", "efficiency_bound", "rounding_efficiency"
        weights = [dict(zip(_COLUMNS, row, strict=True)) for row in self.rows]
        return super().to_dict() | {"weights": weights} | attributes(self, *keys)


def _each_for_all(candidates: Candidates, subjects: int) -> Candidates:
    """Each candidate as it would be if it got every subject."""
    for row, design in candidates.designs.items():
        if len(design.arms) > 1:
            raise StudyError(
                f"candidate '{candidates.names[row]}' has {len(design.arms)} arms. Weights go to "
                "schedules of one arm: name that arm, or list each as a candidate of its own."
            )
    designs = {row: one.with_subjects([subjects]) for row, one in candidates.designs.items()}
    counts = [arm.subjects for arm in candidates.base.arms]
    counts[candidates.arm] = subjects
    return replace(candidates, base=candidates.base.with_subjects(counts), designs=designs)


def _exact_mixture(
    objective: Objective, candidates: Candidates, maximin: bool, accuracy: tuple[float, int, float]
) -> Mixture:
    """A first look at all, then the tolerance for each that has weight or might deserve some."""
    tolerance, seed, effort = accuracy

    def matrices(share: float, row: int) -> list[np.ndarray]:
        arms = candidates.design(row).arms
        trials = (Trial(scenario.study, arms) for scenario in objective.scenarios)
        found = (exact_estimate(trial, tolerance, seed, share * effort) for trial in trials)
        return naming(candidates, row, lambda: [best_estimate(one.bracket) for one in found])

    first = run_all(partial(matrices, 1e-9), range(len(candidates)), "First look at each candidate")
    stacks, settled = [np.array(stack) for stack in zip(*first, strict=True)], set[int]()
    while True:
        mixture = Mixture(objective, stacks, maximin)
        close = (mixture.weights > 0) | (mixture.sensitivities > _CLOSE)
        rows = sorted(set(np.flatnonzero(close).tolist()) - settled)
        if not rows:
            return mixture
        refined = run_all(partial(matrices, 0.01), rows, "Refining the contenders")
        for stack, found in zip(stacks, zip(*refined, strict=True), strict=True):
            stack[rows] = found
        settled.update(rows)


def _design(candidates: Candidates, counts: Sequence[tuple[int, int]]) -> Design:
    """An arm for each row that gets subjects, in place of the arm that the candidates vary."""
    place = candidates.arm
    arms = [
        replace(candidates.design(row).arms[place], name=candidates.names[row], subjects=count)
        for row, count in counts
        if count
    ]
    around = candidates.design(0).arms
    return Design((*around[:place], *arms, *around[place + 1 :]))


def optimal_weights(
    study: Study,
    candidates: Any = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    criterion: str = "D",
    subjects: int | None = None,
    prior: Any = None,
    scenarios: Any = None,
    uncertain: Any = None,
    draws: int | None = None,
    robust: str = "mean",
    effort: float = 1.0,
) -> Weights:
    """How to share `subjects`, by default those of the arm that varies, among the candidates."""
    check_method(method)
    check_accuracy(tolerance, effort)
    listed, maximin = as_candidates(study, candidates), robustness(robust) == "maximin"
    present = max(round(listed.base.arms[listed.arm].subjects), 1)
    total = present if subjects is None else check.counting_number(subjects, "subjects")
    listed = _each_for_all(listed, total)
    doubts = Doubts(prior, scenarios, uncertain, draws)
    objective = Objective(doubts.scenarios_of(study, listed.base, Aim(criterion), method, seed))
    if method == "exact":
        accuracy = tolerance, stream(seed, _STREAM), effort
        mixture = _exact_mixture(objective, listed, maximin, accuracy)
    else:
        studies = (scenario.study for scenario in objective.scenarios)
        stacks = [
            first_order_columns(s, listed, method, lambda p: p.matrices, seed) for s in studies
        ]
        mixture = Mixture(objective, stacks, maximin)
    counts, kept = mixture.rounded(total)
    rows = sorted(counts, key=lambda row: -mixture.weights[row])
    design = _design(listed, [(row, counts[row]) for row in rows])
    evaluate = partial(information, method=method, tolerance=tolerance, seed=seed, effort=effort)
    found = assess(mixture.objective, design, evaluate)
    return Weights(
        found.under(study, evaluate),
        prior_matrix(study, prior, method, seed),
        [(listed.names[row], float(mixture.weights[row]), counts[row]) for row in rows],
        found.criterion / kept if kept else mixture.criterion,
        mixture.bound,
        kept,
    )
