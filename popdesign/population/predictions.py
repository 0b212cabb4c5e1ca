"""Each sample's conditional mean and SD, with derivatives, for any number of subjects."""

from typing import NamedTuple

import numpy as np

from popdesign.model.frame import bind, controls, rows, run
from popdesign.model.layout import FAILED_AT, FAILURE, Record, Solver
from popdesign.population.cases import Cases, from_packs, load_case
from popdesign.population.readouts import GRADIENTS, MEAN, SD
from popdesign.population.trial import Course
from popdesign.runtime.jit import kernel
from popdesign.runtime.packs import LANES, as_packs, copy


class Predictions(NamedTuple):
    """Subjects first, then samples. A log-normal observation is on the log scale."""

    mean: np.ndarray
    sd: np.ndarray
    gradient: np.ndarray  # of the mean, by the latent variables and then the direct inputs
    failure: np.ndarray  # the solver's reason, or 0
    failed_at: np.ndarray


@kernel
def _predict(
    solver: Solver, record: Record, cases: Cases, table: np.ndarray, status: np.ndarray
) -> None:
    bind(solver, record)
    found, failures = as_packs(table), as_packs(status)
    for pack in range(len(found)):
        load_case(solver, cases, pack)
        run(solver, 0)
        for j in range(found.shape[1]):
            copy(rows(solver)[j, MEAN:], found[pack, j])
        failures[pack, 0], failures[pack, 1] = (
            controls(solver)[FAILURE],
            controls(solver)[FAILED_AT],
        )


def predict(
    course: Course, cases: Cases, count: int | None = None, tolerance: float | None = None
) -> Predictions:
    """For the first `count` cases, which must have every sample present."""
    trial = course.trial
    width = GRADIENTS - MEAN + trial.population.differentiated
    table = np.empty((cases.packs, len(course.record.rows), width, LANES))
    status = np.empty((cases.packs, 2, LANES))
    same_times = cases.times is course.typical.times
    record = course.record if same_times else course.flexible_record
    solver = course.solver(trial.moments)
    if tolerance:
        solver["tolerance"] = tolerance
    _predict(solver, record, cases, table, status)
    table, status = (from_packs(part, count or cases.packs * LANES) for part in (table, status))
    return Predictions(
        table[..., 0], table[..., SD - MEAN], table[..., GRADIENTS - MEAN :], *status.T
    )
