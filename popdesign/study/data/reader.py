"""The rows of each subject, as an arm and its observed values."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.covariates import Covariate, Steps
from popdesign.study.data.rows import Measurement, Row, data_rows, is_data_column
from popdesign.study.data.subjects import Data, Subject
from popdesign.study.designs import Arm, Design, Dose, Occasion
from popdesign.study.study import Study
from popdesign.study.tables import read_table
from popdesign.study.timeline import timeline
from popdesign.study.times import TIME_TOLERANCE, just_after, just_before, time_item


class _Taken(NamedTuple):
    time: float
    after_dose: bool
    measurement: Measurement
    place: str


def data_from_table(study: Study, source: Any) -> Data:
    rows = data_rows(study, read_table(source, is_data_column))
    subjects = [
        check.within(f"ID {own[0].subject}", _subject, study, own)
        for own in _by_subject(rows)
        if any(row.measurement for row in own)
    ]
    if not subjects:
        raise StudyError(
            "No row is an observation. Those have a DV, with EVID and MDV 0 or absent."
        )
    return Data(tuple(subjects))


def _by_subject(rows: Iterable[Row]) -> Iterator[list[Row]]:
    seen = set()
    for subject, group in groupby(rows, key=lambda row: row.subject):
        own = list(group)
        if subject in seen:
            raise StudyError(
                f"{own[0].place}: ID {subject} comes back after other subjects. "
                "Sort the rows by ID, or give this subject an ID of its own."
            )
        seen.add(subject)
        yield own


def _subject(study: Study, rows: list[Row]) -> Subject:
    rows = list(_on_one_clock(study, _in_turn(rows) if study.static else rows))
    taken = _taken(study, rows)
    arm = Arm(
        subjects=1,
        times={
            name: tuple(time_item(t.time, t.after_dose) for t in own) for name, own in taken.items()
        },
        doses=tuple(_doses(rows))[::-1],
        occasions=_occasions(study, rows),
    )
    covariates = {name: _covariate(name, rows) for name in study.covariates_of(arm)}
    arm = study.design(Design((replace(arm, covariates=covariates),))).arms[0]
    queues = {name: iter(own) for name, own in taken.items()}
    aligned = [next(queues[sample.observation]) for sample in timeline(study, arm).samples]
    values = np.array([item.measurement.value for item in aligned])
    censored = np.array([item.measurement.censored for item in aligned], np.int8)
    values.flags.writeable = censored.flags.writeable = False
    return Subject(rows[0].subject, arm, values, censored)


def _in_turn(rows: list[Row]) -> list[Row]:
    """Rows with no times of their own are numbered, so that each can have its own covariates."""
    if len({row.time for row in rows}) > 1:
        return rows
    return [row._replace(time=row.time + index) for index, row in enumerate(rows)]


def _on_one_clock(study: Study, rows: list[Row]) -> Iterator[Row]:
    """A clock that starts below 0, or restarts at a reset, is moved on so that it only advances."""
    offset, latest = 0.0, -math.inf
    hazards = [o.is_event for o in study.observations.values()]
    for row in rows:
        early = row.time + offset < (0 if row is rows[0] else just_before(latest))
        if early and not row.resets and row is not rows[0]:
            raise StudyError(
                f"{row.place}: TIME = {row.time:g} is earlier than the row above. "
                "Sort the rows by TIME, or restart the clock with EVID 3 or 4."
            )
        if early or (row.resets and row.time + offset <= just_after(latest)):
            if study.uses_time or any(hazards):
                raise StudyError(
                    f"{row.place}: TIME = {row.time:g} is negative or restarts the clock, but the "
                    "model uses it. Count time from 0, and put a reset later than the row above it."
                )
            offset = (0 if row is rows[0] else math.floor(latest) + 1) - row.time
        time = row.time + offset
        latest = latest if abs(time - latest) <= TIME_TOLERANCE * time else time
        yield row._replace(time=latest)


def _taken(study: Study, rows: list[Row]) -> dict[str, list[_Taken]]:
    """Each observation's samples. One follows a dose at its own time if its row does."""
    taken: dict[str, list[_Taken]] = {name: [] for name in study.observations}
    dosed = math.nan
    for row in rows:
        dosed = row.time if row.dose else dosed
        if row.measurement:
            item = _Taken(row.time, row.time == dosed, row.measurement, row.place)
            taken[row.measurement.observation].append(item)
    for name, own in taken.items():
        if study.observations[name].is_event:
            taken[name] = _end_of_follow_up(own)
    return {name: own for name, own in taken.items() if own}


def _end_of_follow_up(taken: list[_Taken]) -> list[_Taken]:
    for item in taken[:-1]:
        if item.measurement.value:
            raise StudyError(
                f"{item.place}: follow-up goes on after this event, but only the time to a first "
                f"event is modelled. Remove the later rows of '{item.measurement.observation}'."
            )
    return taken[-1:]


def _doses(rows: list[Row]) -> Iterator[Dose]:
    """The doses, last first. A reset cancels the additional doses that are still to come."""
    reset = math.inf
    for row in reversed(rows):
        if row.dose:
            count, every = row.dose.count, row.dose.every
            if count and every and row.time + (count - 1) * every >= just_before(reset):
                count = max(math.ceil((just_before(reset) - row.time) / every), 1)
            yield replace(row.dose, time=row.time, count=count)
        reset = row.time if row.resets else reset


def _occasions(study: Study, rows: list[Row]) -> tuple[Occasion, ...]:
    varies = any(parameter.between_occasions for parameter in study.parameters.values())
    occasions, labels = [Occasion(0.0)], [row.occasion for row in rows if row.occasion][:1]
    for above, row in pairwise(rows):
        label = row.occasion if row.occasion and row.occasion != labels[-1] else None
        if varies and labels and (label in labels or (row.resets and not label)):
            raise StudyError(
                f"{row.place}: OCC = {row.occasion} resumes an earlier occasion. "
                "Give each period, and each reset, an OCC of its own."
            )
        labels += [label] if label else []
        if (label or row.resets) and row.time > occasions[-1].start:
            occasions.append(Occasion(_occasion_start(above, row), reset=row.resets))
    return tuple(occasions) if len(occasions) > 1 else ()


def _occasion_start(above: Row, row: Row) -> float:
    """A trough on a boundary belongs to the earlier occasion, so one that opens an occasion must
    lie just inside it."""
    opens_with_dose = row.dose or row.resets or row.time == above.time
    return row.time if opens_with_dose else row.time * (1 - 10 * TIME_TOLERANCE)


def _covariate(name: str, rows: list[Row]) -> Covariate:
    """Each value holds from its row until the next value."""
    by_time: dict[float, float] = {}
    # At a dose or a new occasion, the rows before it may still carry the old value.
    breaks = {
        row.time for above, row in pairwise(rows) if row.dose or row.occasion != above.occasion
    }
    for row in (row for row in rows if name in row.covariates):
        value = row.covariates[name]
        if by_time.get(row.time, value) != value and row.time not in breaks:
            raise StudyError(
                f"{row.place}: {name} has two values at TIME = {row.time:g}. Give each row a TIME "
                "of its own."
            )
        by_time[row.time] = value
    if not by_time:
        raise StudyError(f"The covariate '{name}' has no value. Give it one, in a column '{name}'.")
    steps = [next(run) for _, run in groupby(by_time.items(), key=lambda step: step[1])]
    times, values = zip(*steps, strict=True)
    return Steps(times, values) if len(steps) > 1 else values[0]
