"""An arm's timeline as the record that kernels read."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from popdesign.model import layout
from popdesign.model.layout import LEAST_TIME, SAME_TIME, Record
from popdesign.model.structure import GIVEN_DURATION, GIVEN_RATE, Route, Structure
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Arm, Dose
from popdesign.study.study import Study
from popdesign.study.timeline import Timeline
from popdesign.study.times import representatives

_SHORTEST_RUN = 8  # of doses that are worth summing rather than giving one by one
_BEFORE_SAMPLES, _WITH_DOSES = -2.0, 0.0


class _Event(NamedTuple):
    time: float
    side: float  # becomes the key
    action: int
    index_: int = 0
    amount: float = 0.0
    duration: float = 0.0


def route_of(dose: Dose) -> Route:
    amount = dose.amount if isinstance(dose.amount, str) else "1"
    if isinstance(dose.duration, str):
        return Route(dose.into, amount, dose.duration)
    return Route(
        dose.into, amount, GIVEN_RATE if dose.rate else GIVEN_DURATION if dose.duration else None
    )


def _dose_event(dose: Dose, time: float, routes: Sequence[Route]) -> _Event:
    amount = 1.0 if isinstance(dose.amount, str) else dose.amount
    duration = 0.0 if isinstance(dose.duration, str) else dose.duration or dose.rate or 0.0
    return _Event(time, _WITH_DOSES, layout.DOSE, routes.index(route_of(dose)), amount, duration)


def _steady_states(arm: Arm, routes: Sequence[Route]) -> Iterator[list[_Event]]:
    """Doses at steady state that start together are repeated together."""
    steady = sorted((dose for dose in arm.doses if dose.steady_state), key=lambda dose: dose.time)
    for time, group in groupby(steady, key=lambda dose: dose.time):
        doses = list(group)
        intervals = sorted({dose.every or 0.0 for dose in doses})
        if len(intervals) > 1:
            raise StudyError(
                f"Doses at steady state at time {time:g} have the intervals {intervals}. "
                "Give them one interval, or list enough earlier doses with count."
            )
        head = _Event(time, _BEFORE_SAMPLES, layout.STEADY, len(doses), 0.0, intervals[0])
        yield [head, *(_dose_event(dose, time, routes) for dose in doses)]


def _events(arm: Arm, course: Timeline, routes: Sequence[Route]) -> list[_Event]:
    """At one time: new covariates, a reset, steady state, troughs, a new occasion, then doses."""
    steady, groups = list(_steady_states(arm, routes)), []
    for index, segment in enumerate(course.segments[1:], start=1):
        restarts = segment.reset or any(math.isclose(g[0].time, segment.start) for g in steady)
        side = _WITH_DOSES if segment.starts_occasion and not restarts else _BEFORE_SAMPLES
        groups.append([_Event(segment.start, side, layout.SEGMENT, index)])
        groups[-1] += [_Event(segment.start, side, layout.RESET)] * segment.reset
    groups += steady
    groups += [[_dose_event(dose, time, routes)] for dose in arm.doses for time in dose.times]
    same = representatives([group[0].time for group in groups])
    groups.sort(key=lambda group: (same[group[0].time], group[0].side))
    return [event for group in groups for event in group]


def _key(time: float, side: float) -> float:
    return time + side * (SAME_TIME * time + LEAST_TIME)


def _run_length(events: list[_Event], first: int, limit: float) -> int:
    """How many equal intervals between equal doses follow, before `limit`."""
    head, length = events[first], 0
    while first + length + 1 < len(events):
        following, interval = events[first + length + 1], events[first + 1].time - head.time
        even = math.isclose(following.time, head.time + (length + 1) * interval, rel_tol=1e-11)
        if following[1:] != head[1:] or not even or interval <= 0 or following.time > limit:
            break
        length += 1
    return length


def _with_runs_summed(events: list[_Event], sample_keys: list[float]) -> list[_Event]:
    summed, index = [], 0
    while index < len(events):
        event, taken = events[index], 1
        if event.action == layout.STEADY:
            taken += event.index_
        elif event.action == layout.DOSE:
            length = _run_length(events, index, sample_keys[bisect_left(sample_keys, event.time)])
            if length >= _SHORTEST_RUN:
                interval = (events[index + length].time - event.time) / length
                summed += [
                    _Event(event.time, event.side, layout.REPEAT, 1, length, interval),
                    event,
                ]
                index += length
                continue
        summed += events[index : index + taken]
        index += taken
    return summed


def build_record(
    study: Study, arm: Arm, course: Timeline, structure: Structure, sum_runs: bool
) -> Record:
    """With `sum_runs`, the record holds only for its own sampling times."""
    names = list(study.observations)
    restarts = [name in structure.hazards for name in names]
    rows = [
        (sample.time, 2.0 * sample.after_dose - 1, kind, restarts[kind])
        for sample in course.samples
        for kind in [names.index(sample.observation)]
    ]
    events = _events(arm, course, structure.routes)
    if sum_runs and len(events) > _SHORTEST_RUN:
        events = _with_runs_summed(events, [_key(*row[:2]) for row in rows] + [math.inf])
    keyed = [(event.time, _key(*event[:2]), *event[2:]) for event in events]
    covariates = [
        [*(segment.covariates.get(name, 0.0) for name in structure.covariates), segment.occasion]
        for segment in course.segments
    ]
    return Record(
        np.array([*keyed, (math.inf, math.inf, layout.END, 0, 0, 0)], layout.EVENT),
        np.array(rows, layout.ROW),
        np.array(covariates, float),
    )
