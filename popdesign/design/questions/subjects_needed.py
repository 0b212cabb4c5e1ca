"""How many subjects a required precision takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from popdesign.design.assessment import judged, requirement_rows
from popdesign.design.earlier import prior_matrix
from popdesign.design.objective import Aim, Objective, Scenario
from popdesign.design.optimum import Found
from popdesign.design.questions.sizing import least_multiple, subjects_in_words, whole_subjects
from popdesign.design.search.sizes import MOST_SUBJECTS
from popdesign.fisher.evaluation import information
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.fisher.result import Information
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, attributes, table_of
from popdesign.study.designs import Design
from popdesign.study.search.requirements import requirement_texts
from popdesign.study.study import Study


@dataclass(eq=False, repr=False)
class SampleSize(Found):
    requirements: list[dict[str, Any]]

    @property
    def by_arm(self) -> tuple[int, ...]:
        return tuple(int(arm.subjects) for arm in self.design.arms)

    @property
    def subjects(self) -> int:
        return sum(self.by_arm)

    def blocks(self) -> list[Block]:
        verdict = f"By {self.information.method}, it takes {subjects_in_words(self.by_arm)}."
        return [
            *super().blocks(),
            table_of(self.requirements),
            "\n".join([*self._information_notes, verdict]),
        ]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | attributes(self, "subjects", "by_arm", "requirements")


def _needed(scenario: Scenario, found: Information) -> tuple[int, ...]:
    def margins(multiple: float) -> np.ndarray:
        return scenario.figures(multiple * found.array[None]).margins[0]

    multiple = least_multiple(found.design, lambda multiple: bool(margins(multiple).min() >= 0))
    subjects = whole_subjects(found.design, multiple)
    if subjects is None:
        worst = scenario.limits[margins(1.0).argmin()]
        raise StudyError(
            f"require: by {found.method}, not even {MOST_SUBJECTS:,} subjects in an arm give "
            f"{worst.label} <= {worst.limit:g}. Evaluate the design to see what it can estimate."
        )
    return subjects


def sample_size(
    study: Study,
    design: str | Design | None = None,
    require: Any = (),
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    prior: Any = None,
    effort: float = 1.0,
) -> SampleSize:
    """The design with the fewest subjects that give `require`, such as "rse(CL) <= 15"."""
    texts, chosen = requirement_texts(require), study.design(design)
    if not texts:
        raise StudyError('require is empty. Give a precision, as in "rse(CL) <= 15".')
    scenario = Scenario(study, chosen, Aim(require=texts), prior_matrix(study, prior, method, seed))
    objective = Objective([scenario])
    found = information(study, chosen, method, tolerance, seed, effort=effort)
    for _ in range(4):  # rounding shifts the arms' shares, and with them the numerical error
        resized = found.design.with_subjects(_needed(scenario, found))
        found = information(study, resized, method, tolerance, seed, effort=effort)
        if (verdict := judged(objective, [found])).meets:
            break
    return SampleSize(found, scenario.prior, requirement_rows(objective, verdict))
