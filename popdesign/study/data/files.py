"""Data sets to and from tables."""

from pathlib import Path
from typing import Any

import pandas as pd

from popdesign.study import values as check
from popdesign.study.data.reader import data_from_table
from popdesign.study.data.subjects import Data
from popdesign.study.data.writer import ALWAYS, WHEN_USED, subject_rows
from popdesign.study.files import FilePath, write_text
from popdesign.study.study import Study
from popdesign.study.tables import source_name
from popdesign.study.tables.results import write_results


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


def write_data(study: Study, data: Any, path: FilePath) -> None:
    """Write a data set as a workbook if the path ends in .xlsx, and otherwise as CSV."""
    data = read_data(study, data)
    if Path(path).suffix.lower() == ".xlsx":
        write_results(data_frame(study, data), path)
    else:
        write_text(data_text(study, data), path)
