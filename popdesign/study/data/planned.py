"""The data set that a design plans: its subjects, with no values yet."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.data.subjects import Data, Subject
from popdesign.study.designs import Arm, Design
from popdesign.study.sources import Source
from popdesign.study.study import Study
from popdesign.study.timeline import timeline


def check_writable(study: Study, design: Design) -> None:
    """Refuses a design whose subjects cannot each be given rows of their own."""
    for name, arm in zip(design.arm_names, design.arms, strict=True):
        if arm.subjects % 1:
            raise StudyError(f"arm {name}: subjects = {arm.subjects:g} is not whole. Round it.")
    rows = sum(a.subjects * (len(timeline(study, a).samples) + len(a.doses)) for a in design.arms)
    limits.at_most(limits.WRITTEN_ROWS, math.ceil(min(rows, 1e18)), "rows", "Use fewer subjects.")


def design_data(study: Study, design: str | Design | None = None, seed: int = 0) -> Data:
    """A design's subjects, with covariates drawn and no values. Each arm is named by its number."""
    chosen, seed = study.design(design), check.whole_number(seed, "seed")
    check_writable(study, chosen)
    subjects: list[Subject] = []
    for number, arm in enumerate(chosen.arms, start=1):
        course, generator = timeline(study, arm), np.random.default_rng([seed, number])
        count = len(course.samples)
        values, censored = np.full(count, np.nan), np.zeros(count, np.int8)
        for uniforms in generator.random((int(arm.subjects), len(course.drawn))):
            own = _one_subject(arm, str(number), course.drawn, uniforms)
            subjects.append(Subject(str(len(subjects) + 1), own, values, censored))
    return Data(tuple(subjects))


def _one_subject(arm: Arm, name: str, sources: Sequence[Source], uniforms: np.ndarray) -> Arm:
    """Its covariates are drawn, with one uniform number for each source."""
    covariates = dict(arm.covariates)
    for source, uniform in zip(sources, uniforms, strict=True):
        covariates.update(zip(source.names, source.values(np.array([uniform]))[0], strict=True))
    return replace(arm, name=name, subjects=1, covariates=covariates, population=None)
