"""Simulated trials: as cohorts to refit, and as data sets in NONMEM's layout."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from popdesign.estimation.likelihood.cohort import Cohort, Group
from popdesign.population.cases import from_packs
from popdesign.population.simulation import simulate_subjects
from popdesign.population.trial import Course, Trial, prepare
from popdesign.runtime.draws import stream
from popdesign.runtime.packs import LANES
from popdesign.study import values as check
from popdesign.study.data.files import data_frame
from popdesign.study.data.planned import check_writable
from popdesign.study.data.subjects import ABOVE_LIMIT, BELOW_LIMIT, Data, Subject
from popdesign.study.designs import Arm, Design
from popdesign.study.observations import Observation
from popdesign.study.study import Study
from popdesign.study.timeline import Sample, timeline
from popdesign.study.times import TimesAt, time_item


def simulated_cohort(trial: Trial, seed: int, number: int) -> Cohort:
    """Trial `number` of this seed. Every subject is independent of every other."""
    groups, count = [], 0
    for index, course in enumerate(trial.courses):
        size = int(course.arm.subjects)
        packs = np.array([(0, first) for first in range(0, size, LANES)])
        cases, outcomes = simulate_subjects(course, stream(seed, index, number), packs, plain=True)
        cases = cases._replace(inputs=course.typical.inputs)
        groups.append(Group(course, cases, outcomes, count + np.arange(size)))
        count += size
    return Cohort(trial, groups, [str(place + 1) for place in range(count)])


def _own_times(taken: list[Sample]) -> dict[str, tuple[float | TimesAt, ...]]:
    times: dict[str, tuple[float | TimesAt, ...]] = {}
    for sample in taken:
        item = time_item(sample.time, sample.after_dose)
        times[sample.observation] = (*times.get(sample.observation, ()), item)
    return times


def _own_arm(course: Course, taken: list[Sample], drawn: np.ndarray) -> Arm:
    names = [name for source in course.timeline.drawn for name in source.names]
    return replace(
        course.arm,
        name=str(course.trial.courses.index(course) + 1),
        subjects=1,
        times=_own_times(taken),
        covariates={**course.arm.covariates, **dict(zip(names, drawn.tolist(), strict=True))},
        population=None,
        missed=0.0,
        dropout_rate=0.0,
    )


def _reported(study: Study, observation: str, value: float) -> tuple[float, int]:
    """Past a limit of quantification, only the limit and the side are reported."""
    lloq, uloq = study.observations[observation].lloq, study.observations[observation].uloq
    if lloq is not None and value < lloq:
        return lloq, BELOW_LIMIT
    return (uloq, ABOVE_LIMIT) if uloq is not None and value > uloq else (value, 0)


def _can_report_zero(observation: Observation) -> bool:
    """A log-normal value is 0 only for certain, as before the first dose, and tells nothing."""
    return observation.distribution != "lognormal" or observation.lloq is not None


def _subject(study: Study, label: str, arm: Arm, seen: list[tuple[Sample, float]]) -> Subject:
    """An event moves its sample among the others, so values follow the arm's own timeline."""
    queues = {
        name: iter([value for sample, value in seen if sample.observation == name])
        for name in study.observations
    }
    names = [sample.observation for sample in timeline(study, arm).samples]
    values, censored = zip(*(_reported(study, n, next(queues[n])) for n in names), strict=True)
    return Subject(label, arm, np.array(values), np.array(censored, np.int8))


def _subjects(study: Study, group: Group) -> Iterator[Subject]:
    """One who gave no sample is left out."""
    course, cases, packs = group.course, group.cases, len(group.outcomes)
    parts = cases.times, cases.present, cases.covariates, group.outcomes
    tables = (from_packs(np.broadcast_to(p, (packs, *p.shape[1:])), group.size) for p in parts)
    for place, times, present, drawn, values in zip(group.places, *tables, strict=True):
        seen = [
            (replace(sample, time=float(times[j])), float(values[j]))
            for j, sample in enumerate(course.timeline.samples)
            if present[j]
            and (values[j] or _can_report_zero(study.observations[sample.observation]))
        ]
        if seen:
            arm = _own_arm(course, [sample for sample, _ in seen], drawn)
            yield _subject(study, str(place + 1), arm, seen)


def simulated_data(
    study: Study, design: str | Design | None = None, seed: int = 0, trial: int = 0
) -> Data:
    chosen, number = study.design(design), check.whole_number(trial, "trial")
    check_writable(study, chosen)
    groups = simulated_cohort(prepare(study, chosen), seed, number).groups
    return Data(tuple(subject for group in groups for subject in _subjects(study, group)))


def simulate(
    study: Study, design: str | Design | None = None, seed: int = 0, *, trial: int = 0
) -> pd.DataFrame:
    """One trial of a design, in NONMEM's layout. It is the one that `validate` numbers `trial`."""
    return data_frame(study, simulated_data(study, design, seed, trial))
