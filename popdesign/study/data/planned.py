"""The data set that a design plans: its subjects, with no values yet."""

import math
from collections.abc import Iterator, Sequence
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


def design_data(study: Study, design: str | Design | None = None, seed: int = 0) -> Data:
    """A design's subjects, with covariates drawn and no values. Each arm is named by its number."""
    arms = study.design(design).arms
    rows = sum(arm.subjects * (len(timeline(study, arm).samples) + len(arm.doses)) for arm in arms)
    limits.at_most(limits.WRITTEN_ROWS, math.ceil(min(rows, 1e18)), "rows", "Use fewer subjects.")
    subjects: list[Subject] = []
    for number, arm in enumerate(arms, start=1):
        generator = np.random.default_rng([int(check.non_negative(seed, "seed")), number])
        count = len(timeline(study, arm).samples)
        values, censored = np.full(count, np.nan), np.zeros(count, np.int8)
        for own in _individuals(study, replace(arm, name=str(number)), generator):
            subjects.append(Subject(str(len(subjects) + 1), own, values, censored))
    return Data(tuple(subjects))


def _individuals(study: Study, arm: Arm, generator: np.random.Generator) -> Iterator[Arm]:
    if arm.subjects % 1:
        raise StudyError(f"arm {arm.name}: subjects = {arm.subjects:g} is not whole. Round it.")
    sources = timeline(study, arm).drawn
    for uniforms in generator.random((int(arm.subjects), len(sources))):
        yield with_drawn_covariates(arm, sources, uniforms)


def with_drawn_covariates(arm: Arm, sources: Sequence[Source], uniforms: np.ndarray) -> Arm:
    """The arm of one subject, given one uniform number for each of its timeline's sources."""
    covariates = dict(arm.covariates)
    for source, uniform in zip(sources, uniforms, strict=True):
        covariates.update(zip(source.names, source.values(np.array([uniform]))[0], strict=True))
    return replace(arm, subjects=1, covariates=covariates, population=None)
