"""Variations on one record, eight to a pack: other times, covariates, samples or parameters."""

from typing import NamedTuple

import numpy as np

from popdesign.model.frame import inputs, rows, segments
from popdesign.model.layout import PRESENT, TIME, Solver
from popdesign.runtime.jit import step
from popdesign.runtime.packs import LANES, as_packs, copy


class Cases(NamedTuple):
    """Each array is (packs, items, LANES). One with a single pack serves all."""

    times: np.ndarray
    present: np.ndarray  # 1 where the sample is taken
    covariates: np.ndarray
    inputs: np.ndarray
    columns: np.ndarray  # the record's columns that `covariates` replace

    @property
    def packs(self) -> int:
        return max(map(len, self[:4]))


def to_packs(values: np.ndarray) -> np.ndarray:
    """(cases, items) to (packs, items, LANES), repeating the last case to fill up."""
    count, items = values.shape
    if count == 1:
        return in_every_lane(values[0])
    if count % LANES:
        values = values[np.minimum(np.arange(count + -count % LANES), count - 1)]
    packs = values.reshape(len(values) // LANES, LANES, items)
    return np.array(packs.transpose(0, 2, 1), float, order="C")


def from_packs(packs: np.ndarray, count: int) -> np.ndarray:
    """(packs, ..., LANES) to (cases, ...)."""
    if count == 1:
        return packs[:1, ..., 0]
    lanes_second = packs.transpose(0, -1, *range(1, packs.ndim - 1))
    return lanes_second.reshape(len(packs) * LANES, *packs.shape[1:-1])[:count]


def in_every_lane(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, float)[None, :, None].repeat(LANES, 2)


@step
def load_case(solver: Solver, cases: Cases, pack: int) -> None:
    times = as_packs(cases.times)[min(pack, len(cases.times) - 1)]
    present = as_packs(cases.present)[min(pack, len(cases.present) - 1)]
    table = rows(solver)
    for j in range(len(table)):
        table[j, TIME], table[j, PRESENT] = times[j], present[j]
    covariates = as_packs(cases.covariates)[min(pack, len(cases.covariates) - 1)]
    for segment in range(solver.segment_count):
        for k in range(len(cases.columns)):
            segments(solver)[segment, cases.columns[k]] = covariates[k]
    copy(as_packs(cases.inputs)[min(pack, len(cases.inputs) - 1)], inputs(solver))
