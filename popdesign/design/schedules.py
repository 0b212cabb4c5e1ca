"""First-order information of many candidates, eight sampling schedules to a pack."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from popdesign.fisher.first_order import arm_terms, require_first_order, subject_terms
from popdesign.fisher.precision import Precision
from popdesign.population.cases import to_packs
from popdesign.population.trial import Course, Trial, prepare
from popdesign.runtime.errors import StudyError
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import run_all
from popdesign.study.candidate_set import Candidates, time_counts
from popdesign.study.study import Study

T = TypeVar("T")
_CHUNK_ENTRIES = 2**18  # of matrices, so that a chunk stays in the processor's cache
_WHOLE_DESIGNS = 64  # to a chunk
_REMEMBERED_ARMS = 2000


def naming(candidates: Candidates, row: int, work: Callable[[], T]) -> T:
    """The result of `work`, or its error with the candidate's name in front."""
    try:
        return work()
    except StudyError as error:
        raise type(error)(f"candidate '{candidates.names[row]}': {error}") from None


def _merged(
    course: Course, candidates: Candidates, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's samples in a timeline's order: their times, and codes of side and kind."""
    rows, names = course.record.rows, candidates.observations
    changing = [i for i, name in enumerate(names) if candidates.observation in (None, name)]
    kept = rows[~np.isin(rows["observation"], changing)]
    codes = np.append(
        np.repeat(changing, times.shape[1]), kept["observation"] + len(names) * (kept["side"] > 0)
    )
    times = np.hstack([*[times] * len(changing), np.tile(kept["time"], (len(times), 1))])
    order = np.lexsort((np.broadcast_to(codes, times.shape), times))
    return np.take_along_axis(times, order, 1), codes[order]


def _alike(
    study: Study, candidates: Candidates, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of rows whose samples differ in time alone, each with those times."""
    counts = time_counts(candidates.times)[rows]
    for count in np.flatnonzero(np.bincount(counts)):
        group = rows[counts == count]
        times = candidates.times.take(group, 0)[:, :count]
        if len(candidates.observations) == 1:
            yield group, times
            continue
        course = prepare(study, candidates.base).courses[candidates.arm]
        times, codes = _merged(course, candidates, times)
        patterns = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        for pattern in range(patterns.max() + 1):
            yield group[patterns == pattern], times[patterns == pattern]


class _Schedules:
    def __init__(self, study: Study, candidates: Candidates, method: str, seed: int) -> None:
        self.study, self.candidates, self.method, self.seed = study, candidates, method, seed
        self._known: dict[Hashable, np.ndarray] = {}

    def _of_arm(self, trial: Trial, index: int) -> np.ndarray:
        """Candidates often share all their arms but one."""
        course = trial.courses[index]
        key = trial.structure, index, course.arm
        if (terms := self._known.get(key)) is None:
            terms = course.arm.subjects * arm_terms(course, self.method, self.seed).mean(0).sum(0)
            if len(self._known) < _REMEMBERED_ARMS:
                self._known[key] = terms
        return terms

    def _whole(self, row: int) -> np.ndarray:
        trial = Trial(self.study, self.study.design(self.candidates.design(row)).arms)
        return np.sum([self._of_arm(trial, index) for index in range(len(trial.courses))], axis=0)

    def _one_by_one(self, rows: np.ndarray) -> Precision:
        matrices = [
            naming(self.candidates, row, partial(self._whole, row)) for row in rows.tolist()
        ]
        return Precision.of(np.array(matrices))

    def _together(self, trial: Trial, others: np.ndarray, times: np.ndarray) -> Precision:
        course = trial.courses[self.candidates.arm]
        cases = course.typical._replace(times=to_packs(times))
        packs = subject_terms(course, self.method, cases)[:, 0]
        packs *= course.arm.subjects
        if len(trial.courses) > 1:
            packs += others[..., None]
        return Precision(packs, len(times))

    def _group_jobs(
        self, rows: np.ndarray, times: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Callable[[], Precision]]]:
        trial = Trial(self.study, self.candidates.design(int(rows[0])).arms)
        size = len(trial.population.names)
        fixed = (index for index in range(len(trial.courses)) if index != self.candidates.arm)
        others = sum((self._of_arm(trial, index) for index in fixed), np.zeros((size, size)))
        step = max(_CHUNK_ENTRIES // size**2 // LANES, 1) * LANES
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            yield rows[part], partial(self._together, trial, others, times[part])

    def jobs(self) -> Iterator[tuple[np.ndarray, Callable[[], Precision]]]:
        candidates = self.candidates
        whole = np.zeros(len(candidates), bool)
        whole[[*candidates.designs, *candidates.problems]] = True
        if (
            not whole.all()
            and prepare(self.study, candidates.base).courses[candidates.arm].circumstances
        ):
            whole[:] = True
        singly = np.flatnonzero(whole)
        for first in range(0, len(singly), _WHOLE_DESIGNS):
            rows = singly[first : first + _WHOLE_DESIGNS]
            yield rows, partial(self._one_by_one, rows)
        for rows, times in _alike(self.study, candidates, np.flatnonzero(~whole)):
            yield from self._group_jobs(rows, times)

    def evaluate(self, rows: np.ndarray, work: Callable[[], Precision]) -> Precision:
        try:
            return work()
        except StudyError:
            return self._one_by_one(rows)  # finds the candidate at fault, and names it


def first_order_columns(
    study: Study,
    candidates: Candidates,
    method: str,
    extract: Callable[[Precision], np.ndarray],
    seed: int = 0,
) -> np.ndarray:
    """What `extract` takes from each candidate's information, in the candidates' order."""
    require_first_order(study, method)
    schedules = _Schedules(study, candidates, method, seed)
    jobs = list(schedules.jobs())
    parts = run_all(lambda job: extract(schedules.evaluate(*job)), jobs, f"Candidates by {method}")
    rows, columns = np.concatenate([rows for rows, _ in jobs]), np.concatenate(parts)
    return columns if (rows[1:] > rows[:-1]).all() else columns.take(np.argsort(rows), 0)
