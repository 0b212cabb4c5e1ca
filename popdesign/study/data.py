"""Data sets in NONMEM's layout: reading them, writing them, and making one from a design."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.data_reader import data_from_table
from popdesign.study.data_writer import ALWAYS, WHEN_USED, subject_rows
from popdesign.study.designs import Arm, Design
from popdesign.study.files import FilePath, write_text
from popdesign.study.sources import Source
from popdesign.study.study import Study
from popdesign.study.subjects import Data, Subject
from popdesign.study.tables import source_name
from popdesign.study.timeline import timeline

__all__ = [
    "Data",
    "Subject",
    "data_frame",
    "data_text",
    "design_data",
    "read_data",
    "with_drawn_covariates",
    "write_data",
]


def read_data(study: Study, source: Any) -> Data:
    """The subjects of a CSV file, a workbook or a DataFrame. Data passes through unchanged."""
    if isinstance(source, Data):
        return source
    return check.within(source_name(source), data_from_table, study, source)


def data_frame(study: Study, data: Data) -> pd.DataFrame:
    """The rows of a data set, with NaN in empty cells, and only the columns that it uses."""
    frame = pd.DataFrame([row for subject in data for row in subject_rows(study, subject)])
    used = [name for name in WHEN_USED if name in frame]
    frame = frame.reindex(columns=list(dict.fromkeys([*ALWAYS, *used, *frame.columns])))
    for name in {"ID", "ARM"} & set(frame.columns):
        if frame[name].astype(str).str.fullmatch(r"[1-9]\d{0,17}").all():
            frame[name] = frame[name].astype(int)
    return frame


def data_text(study: Study, data: Data) -> str:
    """A data set as CSV, with `.` in empty cells."""
    return data_frame(study, data).to_csv(
        index=False,
        na_rep=".",
        lineterminator="\n",
        float_format=lambda value: repr(float(value)).removesuffix(".0"),
    )


def write_data(study: Study, data: Data, path: FilePath) -> None:
    write_text(data_text(study, data), path)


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
