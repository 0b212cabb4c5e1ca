"""Subjects as rows in NONMEM's layout."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from popdesign.language.evaluate import evaluate
from popdesign.language.names import TIME
from popdesign.language.parser import parse_expression
from popdesign.runtime.errors import StudyError
from popdesign.study.data.rows import MODELLED_DURATION
from popdesign.study.data.subjects import Subject
from popdesign.study.designs import Arm, Dose
from popdesign.study.study import Study
from popdesign.study.timeline import Sample, Segment, Timeline, timeline
from popdesign.study.times import just_after, representatives

ALWAYS = ("ID", "TIME", "DV", "AMT", "EVID", "MDV")
WHEN_USED = ("CMT", "RATE", "DUR", "II", "ADDL", "SS", "DVID", "CENS", "OCC", "ARM")

# The order of rows at one time.
_CHANGE, _TROUGH, _NEW_OCCASION, _DOSE, _PEAK = range(5)

Cells = dict[str, Any]
_Entry = tuple[float, int, Cells]


def subject_rows(study: Study, subject: Subject) -> list[Cells]:
    """A subject's rows, each without the cells that it leaves empty."""
    course = timeline(study, subject.arm)
    entries = [
        *_changes(course),
        *_doses(study, subject.arm, course),
        *(_observation(study, subject, course, index) for index in range(len(course.samples))),
    ]
    same = representatives(time for time, _, _ in entries if time >= 0)
    entries.sort(key=lambda entry: (same.get(entry[0], entry[0]), entry[1]))
    rows, segment = [], course.segments[0]
    for time, _, cells in entries:
        segment = cells.pop("segment", segment)
        occasion = {"OCC": segment.occasion + 1} if course.occasion_count > 1 else {}
        arm = {"ARM": subject.arm.name} if subject.arm.name else {}
        when = {"ID": subject.id, "TIME": same.get(time, time)}
        rows.append({**segment.covariates, **when, **occasion, **arm, **cells})
    return rows


def _changes(course: Timeline) -> Iterator[_Entry]:
    for segment in course.segments[1:]:
        order = _NEW_OCCASION if segment.starts_occasion and not segment.reset else _CHANGE
        yield (
            segment.start,
            order,
            {"EVID": 3 if segment.reset else 2, "MDV": 1, "segment": segment},
        )


def _observation(study: Study, subject: Subject, course: Timeline, index: int) -> _Entry:
    sample = course.samples[index]
    cells: Cells = {"DV": subject.values[index], "EVID": 0, "MDV": 0}
    if len(study.observations) > 1:
        cells["DVID"] = list(study.observations).index(sample.observation) + 1
    if any(o.limited for o in study.observations.values()):
        cells["CENS"] = subject.censored[index]
    return sample.time, _PEAK if sample.after_dose else _TROUGH, cells


def _doses(study: Study, arm: Arm, course: Timeline) -> Iterator[_Entry]:
    # ADDL cannot say that a dose changes, outlives a reset, or precedes a sample at its own time.
    spelt_out = len(course.segments) > 1 or any(sample.after_dose for sample in course.samples)
    for dose in arm.doses:
        if _opens_with_trough(study, arm, dose, course.samples[0]):
            yield dose.time - (dose.every or 0), _DOSE, _dose_cells(study, _nth(dose, 0), course)
            dose = replace(dose, steady_state=False, count=dose.count or 1)
        timed = any(TIME in study.inputs_of(expression) for expression in dose.expressions)
        singly = [_nth(dose, n) for n in range(dose.count or 1)] if spelt_out or timed else [dose]
        yield from ((each.time, _DOSE, _dose_cells(study, each, course)) for each in singly)


def _opens_with_trough(study: Study, arm: Arm, dose: Dose, first: Sample) -> bool:
    """NONMEM sees nothing before an SS row, so steady state is then set one interval earlier."""
    opening = dose.steady_state and dose.time <= just_after(arm.dose_times[0])
    trough = math.isclose(first.time, dose.time) and not first.after_dose
    return opening and trough and not study.uses_time


def _nth(dose: Dose, index: int) -> Dose:
    time = dose.time + index * (dose.every or 0)
    return replace(dose, time=time, count=1, steady_state=dose.steady_state and not index)


def _dose_cells(study: Study, dose: Dose, course: Timeline) -> Cells:
    at = bisect_right(course.segments, just_after(dose.time), key=lambda segment: segment.start)
    amount = _number(study, dose.amount, dose.time, course.segments[at - 1])
    if amount is None:
        raise StudyError(
            f"The amount '{dose.amount}' depends on a parameter, so it has no one value to write. "
            f"Move that part to bioavailability({dose.into})."
        )
    state = list(study.equations.rates).index(dose.into) + 1
    cells: Cells = {"AMT": amount, "EVID": 1, "MDV": 1, "CMT": state}
    if dose.duration or dose.rate:
        duration = _number(study, dose.duration or 0.0, dose.time, course.segments[at - 1])
        cells |= _infusion(study, dose, amount, duration) if amount else {}
    if dose.steady_state:
        cells |= {"SS": 1, "II": dose.every}
    if dose.count and dose.count > 1:
        cells |= {"ADDL": dose.count - 1, "II": dose.every}
    return cells


def _infusion(study: Study, dose: Dose, amount: float, duration: float | None) -> Cells:
    if dose.rate:
        return {"RATE": dose.rate}
    if duration is None:
        return {"RATE": MODELLED_DURATION}
    if duration and dose.into in study.equations.bioavailability:  # a RATE would scale its length
        return {"RATE": MODELLED_DURATION, "DUR": duration}
    return {"RATE": amount / duration} if duration else {}


def _number(study: Study, given: float | str, time: float, segment: Segment) -> float | None:
    """The value of an amount or a duration, or None if it depends on a parameter."""
    if not isinstance(given, str):
        return given
    if any(name in study.parameters for name in study.inputs_of(given)):
        return None
    known = {**segment.covariates, TIME: time}
    value = float(evaluate(parse_expression(given), known, study.equations.variables))
    if not 0 <= value < np.inf:
        raise StudyError(f"'{given}' is {value:g} at time {time:g}. It must be 0 or more.")
    return value
