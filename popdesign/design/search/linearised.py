"""First-order information of one arm at many points, eight to a pack."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from popdesign.design.search.space import Space
from popdesign.fisher.first_order import circumstances, subject_terms
from popdesign.population.cases import Cases, from_packs, to_packs
from popdesign.population.trial import Course, Trial
from popdesign.runtime.errors import ModelError
from popdesign.study.study import Study


def _representatives(course: Course, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Samples present, drawn covariates and weights, of at most so many kinds of subject."""
    cases, weights = circumstances(course)
    sampled, weights = len(weights) > 1, weights.mean(0)
    kept = np.arange(len(weights))
    if len(weights) > most and sampled:
        kept, weights = kept[:most], np.full(len(weights), 1 / most)  # a Sobol set in itself
    elif len(weights) > most:
        turns = (np.arange(most) * 0.6180339887498949 + 0.5) % 1
        picks = np.searchsorted(
            np.cumsum(weights), (np.arange(most) + turns) / most * weights.sum()
        )
        kept, counts = np.unique(picks, return_counts=True)
        weights = np.bincount(kept, counts / most, len(weights))
    present, covariates = (
        from_packs(np.broadcast_to(part, (cases.packs, *part.shape[1:])), len(weights))[kept]
        for part in (cases.present, cases.covariates)
    )
    return present, covariates, weights[kept]


def _grouped(keys: np.ndarray) -> Iterator[np.ndarray]:
    """The numbers of the rows that are equal."""
    groups: dict[bytes, list[int]] = {}
    for row, key in enumerate(map(bytes, np.ascontiguousarray(keys))):
        groups.setdefault(key, []).append(row)
    return map(np.array, groups.values())


def linearised_trial(study: Study, space: Space) -> Trial:
    """Dropout is left out: its chances move with the times, so each arm weighs them itself."""
    pairs = zip(space.example.arms, space.example.arm_names, strict=True)
    return Trial(study, [replace(arm, name=name, dropout_rate=0.0) for arm, name in pairs])


class LinearisedArm:
    """`cost` is roughly the microseconds that one point takes."""

    def __init__(self, space: Space, trial: Trial, index: int, method: str, kinds: int) -> None:
        self.failures, self._method, self._course = 0, method, trial.courses[index]
        self._dropout = space.base.arms[index].dropout_rate
        own = [(column, s) for column, s in enumerate(space.settings) if index in s.arms]
        self._regimen = {column: s for column, s in own if s.dose is not None}
        names = trial.structure.covariates
        used = {c: names.index(s.key) for c, s in own if s.dose is None and s.key in names}
        self._covariates, places = list(used), list(used.values())
        self._places = np.append(self._course.typical.columns, places).astype(np.int64)
        self._lay_out_rows(space, index)
        self._varied_course = lru_cache(256)(self._new_course)
        averaged = self._course.circumstances or self._dropout
        self._kinds = _representatives(self._course, kinds) if averaged else None
        rows, events = len(self._codes), len(self._course.flexible_record.events)
        cases = (len(self._kinds[2]) if self._kinds else 1) * (rows + 1 if self._dropout else 1)
        solving = 0.1 * trial.moments.cost * (1 if trial.moments.linear else 10)
        self.cost = cases * (solving * (rows + events) + rows * trial.population.random**2 / 300)

    def _lay_out_rows(self, space: Space, index: int) -> None:
        """A row's time is a column of the point plus an offset. Column -1 is a column of zeros."""
        count = len(space.observations)
        rows = [
            (column, schedule.origin(index), space.observations.index(name))
            for schedule in space.schedules
            if index in schedule.plan.arms
            for column in range(schedule.columns.start, schedule.columns.stop)
            for name in schedule.plan.observations
        ]
        varied = {code for _, _, code in rows}
        for time, side, code, _ in self._course.flexible_record.rows.tolist():
            rows += [(-1, time, code + count * (side > 0))] * (code not in varied)
        self._columns, self._offsets, self._codes = map(np.array, zip(*rows, strict=True))
        self._observations, self._mixed = count, len(set(self._codes)) > 1

    def _new_course(self, regimen: tuple[float, ...], codes: tuple[int, ...]) -> Course:
        """With other doses, or with the observations in another order."""
        if not codes:
            arm = self._course.arm
            for setting, value in zip(self._regimen.values(), regimen, strict=True):
                arm = setting.applied(arm, value)
            return Course(self._course.trial, arm) if regimen else self._course
        course = copy(self._varied_course(regimen, ()))
        rows = course.flexible_record.rows.copy()
        after, rows["observation"] = np.divmod(codes, self._observations)
        rows["side"] = 2 * after - 1
        course.flexible_record = course.flexible_record._replace(rows=rows)
        return course

    def _terms(self, course: Course, cases: Cases, count: int) -> np.ndarray:
        cases = cases._replace(columns=self._places)
        return from_packs(subject_terms(course, self._method, cases)[:, 0], count)

    def _averaged(self, course: Course, times: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        assert self._kinds
        (present, drawn, weights), (count, rows) = self._kinds, times.shape
        stays = np.tri(rows + 1, rows, -1)[0 if self._dropout else -1 :]
        chances = -np.diff(np.exp(-self._dropout * times), prepend=1.0, append=0.0)[
            :, -len(stays) :
        ]
        point, kind, stay = np.indices((count, len(weights), len(stays))).reshape(3, -1)
        cases = course.typical._replace(
            times=to_packs(times[point]),
            present=to_packs(present[kind] * stays[stay]),
            covariates=to_packs(np.hstack([drawn[kind], covariates[point]])),
        )
        terms = self._terms(course, cases, len(point))
        shares = (weights[kind] * chances[point, stay]).reshape(count, -1)
        return np.einsum("nc,ncij->nij", shares, terms.reshape(count, -1, *terms.shape[1:]))

    def _alike(self, course: Course, times: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        try:
            if self._kinds:
                return self._averaged(course, times, covariates)
            cases = course.typical._replace(times=to_packs(times))
            if self._covariates:
                cases = cases._replace(covariates=to_packs(covariates))
            return self._terms(course, cases, len(times))
        except ModelError:
            if len(times) == 1:
                self.failures += 1
                return np.full((1, *[len(course.trial.population.names)] * 2), np.nan)
            halves = zip(np.array_split(times, 2), np.array_split(covariates, 2), strict=True)
            return np.concatenate([self._alike(course, *half) for half in halves])

    def matrices(self, points: np.ndarray) -> np.ndarray:
        """One subject's information at each point; NaN where the model fails."""
        times = np.hstack([points, np.zeros((len(points), 1))])[:, self._columns] + self._offsets
        covariates, regimens = points[:, self._covariates], points[:, list(self._regimen)]
        if not (self._mixed or self._regimen):
            return self._alike(self._course, np.sort(times), covariates)
        order = np.lexsort((np.broadcast_to(self._codes, times.shape), times))
        times, codes = np.take_along_axis(times, order, 1), self._codes[order]
        found = np.empty((len(points), *[len(self._course.trial.population.names)] * 2))
        for rows in _grouped(np.hstack([regimens, codes])):
            course = self._varied_course(*(tuple(a[rows[0]].tolist()) for a in (regimens, codes)))
            found[rows] = self._alike(course, times[rows], covariates[rows])
        return found
