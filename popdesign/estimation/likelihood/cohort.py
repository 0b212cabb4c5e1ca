"""The subjects of a data set, packed for kernels. Built once; only the parameters then vary."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from popdesign.fisher.edges import random_effects_jump
from popdesign.population.cases import Cases, from_packs, to_packs
from popdesign.population.trial import Course, Trial
from popdesign.runtime.threads import in_order
from popdesign.study.data.subjects import Data, Subject
from popdesign.study.observations import Observation
from popdesign.study.study import Study

T = TypeVar("T")
_GROUP = 64  # subjects, so that a large data set makes several jobs
_QUICK_WORK = 1e5  # packs times samples: done on the calling thread


class Group(NamedTuple):
    """Subjects who share a record. They may differ in times, covariates and missing samples."""

    course: Course
    cases: Cases
    outcomes: np.ndarray  # (packs, rows, LANES); a censored one lies past its limit
    places: np.ndarray  # of its subjects in the data set

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def cost(self) -> float:
        """Of one pack."""
        record = self.course.record
        model = self.course.trial.likelihood
        return (len(record.rows) + len(record.events)) * model.cost * (1 if model.linear else 20)

    def values_of(self, observation: str) -> np.ndarray:
        """Every value of one observation that was taken."""
        own = [sample.observation == observation for sample in self.course.timeline.samples]
        present = np.broadcast_to(self.cases.present, self.outcomes.shape)
        return from_packs(self.outcomes, self.size)[(from_packs(present, self.size) > 0) & own]


class Cohort:
    def __init__(self, trial: Trial, groups: Sequence[Group], ids: Sequence[str]) -> None:
        self.trial, self.groups, self.ids = trial, groups, ids
        self.study, self.population = trial.study, trial.population
        self._order = np.argsort(np.concatenate([group.places for group in groups]))
        self._cost = sum(group.cost * len(group.outcomes) for group in groups)

    def __len__(self) -> int:
        return len(self.ids)

    def joined(self, parts: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
        """One array for each group, as one whose subjects are in the data set's order."""
        return np.concatenate(parts, axis).take(self._order, axis)

    def each(self, job: Callable[[int], T], runs: float) -> list[T]:
        """The job for each group's number. `runs` is how often it solves each pack, roughly."""
        numbers = range(len(self.groups))
        return list((map if runs * self._cost < _QUICK_WORK else in_order)(job, numbers))

    @cached_property
    def jumps(self) -> bool:
        """Whether a posterior may have a cliff."""
        return any(random_effects_jump(group.course) for group in self.groups)

    @cached_property
    def _values(self) -> list[tuple[Observation, np.ndarray]]:
        return [
            (observation, np.concatenate([group.values_of(name) for group in self.groups]))
            for name, observation in self.study.observations.items()
        ]

    @property
    def observations(self) -> int:
        return sum(len(values) for _, values in self._values)

    @property
    def censored(self) -> int:
        return sum(int(_is_censored(*pair).sum()) for pair in self._values)

    @property
    def constant(self) -> float:
        """What NONMEM leaves out of -2 log L, when it is given log-normal values as logs."""
        total = 0.0
        for observation, values in self._values:
            if observation.continuous:
                kept = values[~_is_censored(observation, values)]
                kept = kept[kept != 0] if can_vanish(observation) else kept
                logs = np.log(kept).sum() if observation.distribution == "lognormal" else 0.0
                total += len(kept) * math.log(2 * math.pi) + 2 * float(logs)
        return total


def can_vanish(observation: Observation) -> bool:
    """Whether a prediction of zero is observed without error."""
    additive = observation.additive_sd or observation.additive_variance
    return observation.distribution == "lognormal" or (observation.continuous and not additive)


def _is_censored(observation: Observation, values: np.ndarray) -> np.ndarray:
    low = -math.inf if observation.lloq is None else observation.lloq
    high = math.inf if observation.uloq is None else observation.uloq
    return (values < low) | (values > high)


def _steady_columns(course: Course) -> np.ndarray:
    """The covariates that never change, which each lane can have for itself."""
    covariates = course.record.covariates[:, :-1]
    return (covariates == covariates[0]).all(0)


def _pattern(course: Course) -> Hashable:
    record = course.record
    rows = record.rows.copy()
    if record is course.flexible_record:
        rows["time"] = 0
    shared = np.where(np.append(_steady_columns(course), False), np.nan, record.covariates)
    return record.events.tobytes(), rows.tobytes(), shared.tobytes()


def _outcomes(subject: Subject) -> np.ndarray:
    values = subject.values
    return values - subject.censored * 1e-9 * np.where(values == 0, 1.0, np.abs(values))


def _group(trial: Trial, data: Data, places: list[int]) -> Group:
    first, records = trial.courses[places[0]], [trial.courses[i].record for i in places]
    columns = np.flatnonzero(_steady_columns(first))
    cases = first.typical._replace(
        times=to_packs(np.array([record.rows["time"] for record in records])),
        covariates=to_packs(np.array([record.covariates[0, columns] for record in records])),
        columns=np.array(columns, np.int64),
    )
    outcomes = to_packs(np.array([_outcomes(data.subjects[i]) for i in places]))
    return Group(first, cases, outcomes, np.array(places))


def cohort_of(study: Study, data: Data) -> Cohort:
    trial = Trial(study, [subject.arm for subject in data])
    alike: dict[Hashable, list[int]] = {}
    for place, course in enumerate(trial.courses):
        alike.setdefault(_pattern(course), []).append(place)
    groups = [
        _group(trial, data, places[first : first + _GROUP])
        for places in alike.values()
        for first in range(0, len(places), _GROUP)
    ]
    return Cohort(trial, groups, [subject.id for subject in data])
