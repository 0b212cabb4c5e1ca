"""What happens to a subject of an arm, in order of time."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from popdesign.study.covariates import Drawn, Steps
from popdesign.study.designs import Arm
from popdesign.study.sources import Source, source_of
from popdesign.study.times import distinct, just_after, just_before, representatives
from popdesign.study.values import FrozenMap

if TYPE_CHECKING:
    from popdesign.study.study import Study


@dataclass(frozen=True)
class Sample:
    """`after_dose` is true where the sample follows any dose given at its own time.

    `dose_number` counts the dose times that precede it. While that is 0, `time_after_dose` is
    None. The exception is the trough before a dose at steady state, which follows an unlisted
    dose by one interval: there `unlisted_dose` is true.
    """

    time: float
    observation: str
    after_dose: bool
    dose_number: int
    time_after_dose: float | None
    unlisted_dose: bool = False


@dataclass(frozen=True)
class Segment:
    """A stretch of time with one occasion (counted from 0) and constant covariates."""

    start: float
    occasion: int
    reset: bool
    starts_occasion: bool
    covariates: Mapping[str, float]


@dataclass(frozen=True)
class Timeline:
    samples: tuple[Sample, ...]
    segments: tuple[Segment, ...]
    occasion_count: int
    drawn: tuple[Source, ...]


def timeline(study: "Study", arm: Arm) -> Timeline:
    """The samples, segments and drawn covariates of an arm that `study.design` has checked."""
    needed = study.covariates_of(arm)
    drawn = _sources(arm, needed)
    segments = _segments(arm, needed, drawn)
    return Timeline(_samples(study, arm), segments, max(len(arm.occasions), 1), drawn)


def sampling_times(study: "Study", arm: Arm, observation: str) -> list[tuple[float, bool]]:
    """`Arm.times_of`, with the rules for static models and for times to an event."""
    if not arm.times and study.static:
        return [(0.0, False)]
    times = arm.times_of(observation)
    if times and study.observations[observation].is_event:
        return [max(times)]
    return times


def _samples(study: "Study", arm: Arm) -> tuple[Sample, ...]:
    names = list(study.observations)
    taken = [
        (time, after, index)
        for index, name in enumerate(names)
        for time, after in sampling_times(study, arm, name)
    ]
    same = representatives([time for time, _, _ in taken])
    ordered = sorted([(same[time], after, index) for time, after, index in taken])
    return tuple([_sample(arm, time, names[index], after) for time, after, index in ordered])


def _sample(arm: Arm, time: float, observation: str, after: bool) -> Sample:
    given = arm.dose_times
    count = (
        bisect_right(given, just_after(time)) if after else bisect_left(given, just_before(time))
    )
    elapsed = max(time - given[count - 1], 0.0) if count else None
    interval = None if after else _steady_interval(arm, time)
    if interval and (elapsed is None or elapsed > just_after(interval)):
        return Sample(time, observation, after, count, interval, unlisted_dose=True)
    return Sample(time, observation, after, count, elapsed)


def _steady_interval(arm: Arm, time: float) -> float | None:
    """The interval of a steady state that starts at this time."""
    intervals = [
        dose.every
        for dose in arm.doses
        if dose.steady_state and dose.every and just_before(time) <= dose.time <= just_after(time)
    ]
    return min(intervals, default=None)


def _sources(arm: Arm, needed: tuple[str, ...]) -> tuple[Source, ...]:
    sources = [
        source_of(name, covariate)
        for name in needed
        if isinstance(covariate := arm.covariates.get(name), Drawn)
    ]
    columns = population_columns(arm, needed)
    if arm.population and columns:
        sources.append(arm.population.source(columns))
    return tuple(sources)


def population_columns(arm: Arm, needed: tuple[str, ...]) -> tuple[str, ...]:
    """The covariates that come from the arm's population. What the arm itself states wins."""
    if arm.population is None:
        return ()
    stated = set(arm.covariates).union(*(occasion.covariates for occasion in arm.occasions))
    return tuple(name for name in needed if arm.population.column(name) and name not in stated)


def _segments(arm: Arm, needed: tuple[str, ...], drawn: tuple[Source, ...]) -> tuple[Segment, ...]:
    medians = {n: m for s in drawn for n, m in zip(s.names, s.medians, strict=True)}
    stepped = [steps for name in needed if isinstance(steps := arm.covariates.get(name), Steps)]
    changes = [occasion.start for occasion in arm.occasions[1:]]
    segments: list[Segment] = []
    for start in distinct([0.0, *changes, *(time for s in stepped for time in s.times[1:])]):
        index = bisect_right(changes, just_after(start))
        starts = not segments or segments[-1].occasion != index
        stated = {**arm.covariates, **medians}
        if arm.occasions:
            stated.update(arm.occasions[index].covariates)
        covariates = FrozenMap((name, _value_at(stated[name], start)) for name in needed)
        reset = starts and index > 0 and arm.occasions[index].reset
        segments.append(Segment(start, index, reset, starts, covariates))
    return tuple(segments)


def _value_at(covariate: float | Steps | Drawn, time: float) -> float:
    assert not isinstance(covariate, Drawn), "a drawn covariate is replaced by its median"
    return covariate.at(time) if isinstance(covariate, Steps) else covariate
