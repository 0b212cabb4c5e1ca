"""Ways to list candidate designs: subsets of times, tables, arrays and named designs."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study import candidate_tables, tables
from popdesign.study import values as check
from popdesign.study.candidate_set import Candidates, Target, padded
from popdesign.study.designs import Design
from popdesign.study.study import Study
from popdesign.study.times import distinct

__all__ = ["Candidates", "as_candidates", "read_candidates", "stream_candidates", "subsets"]

DesignLike = str | Design | None
ArmLike = str | int | None


def subsets(
    study: Study,
    design: DesignLike,
    times: Any,
    choose: int,
    arm: ArmLike = None,
    observation: str | None = None,
) -> Candidates:
    """Every way to choose `choose` of `times`, in dictionary order, each named by its times."""
    target = Target(study, study.design(design), arm, observation)
    pool = distinct(check.non_negative(time, "A time") for time in check.items(times, "times"))
    choose = check.counting_number(choose, "choose")
    if choose > len(pool):
        raise StudyError(f"choose = {choose}, but there are {len(pool)} different times. Lower it.")
    limits.at_most(limits.SAMPLES, choose, "samples a subject", "Choose fewer.")
    count, remedy = math.comb(len(pool), choose), "Offer fewer times, or use optimize."
    limits.at_most(limits.SUBSETS, count, "subsets", remedy)
    limits.at_most(limits.SUBSET_TIMES, count * choose, "times in all subsets", remedy)
    chosen = _combinations(len(pool), choose)
    labels = pa.array([f"{time:.12g}" for time in pool])
    names = pc.binary_join_element_wise(*(labels.take(column) for column in chosen.T), ", ")
    return _sound(target.of_times(names, np.array(pool)[chosen], {}))


def _combinations(size: int, choose: int) -> np.ndarray:
    """What itertools.combinations(range(size), choose) gives, with no tuple for each row."""
    rows = np.arange(size - choose + 1, dtype=np.int32)[:, None]
    for position in range(1, choose):
        counts = size - choose + position - rows[:, -1]
        rows = np.repeat(rows, counts, axis=0)
        steps = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        rows = np.column_stack([rows, (rows[:, -1] + 1 + steps).astype(np.int32)])
    return rows


def read_candidates(
    study: Study,
    source: Any,
    design: DesignLike = None,
    arm: ArmLike = None,
    observation: str | None = None,
) -> Candidates:
    """The candidates of a CSV file, a workbook or a DataFrame. A bad row is refused."""
    target = Target(study, study.design(design), arm, observation)
    return check.within(tables.source_name(source), _read, target, source)


def _read(target: Target, source: Any) -> Candidates:
    table = tables.read_table(source, candidate_tables.is_candidate_column)
    candidates = _sound(candidate_tables.from_table(target, table))
    candidate_tables.refuse_repeated_names(candidates)
    return candidates


def stream_candidates(
    study: Study,
    source: Any,
    rows_per_chunk: int = 50_000,
    design: DesignLike = None,
    arm: ArmLike = None,
    observation: str | None = None,
) -> Iterator[Candidates]:
    """A table of any length, at most `rows_per_chunk` candidates at a time.

    A bad row lands in `problems`. The same table is always cut in the same places.
    """
    target = Target(study, study.design(design), arm, observation)
    size = check.counting_number(rows_per_chunk, "rows_per_chunk")
    rows = size * math.ceil(tables.BLOCK_ROWS / size)
    try:
        blocks = tables.read_blocks(source, candidate_tables.is_candidate_column, rows)
        for table in candidate_tables.whole_candidates(target, blocks):
            candidates = candidate_tables.from_table(target, table)
            yield from (candidates[at : at + size] for at in range(0, len(candidates), size))
    except StudyError as error:
        raise StudyError(f"{tables.source_name(source)}: {error}") from None


def as_candidates(
    study: Study,
    candidates: Any = None,
    design: DesignLike = None,
    arm: ArmLike = None,
    observation: str | None = None,
    keep_bad: bool = False,
) -> Candidates:
    """Candidates from a table, from lists of times, or from designs; by default the study's.

    With `keep_bad`, a list of times that the study refuses lands in `problems`.
    """
    if isinstance(candidates, Candidates):
        study.design(candidates.base)
        return candidates
    if isinstance(candidates, str | os.PathLike) or hasattr(candidates, "iloc"):
        return read_candidates(study, candidates, design, arm, observation)
    names, listed = _named(study, candidates)
    if all(isinstance(item, str | Design) for item in listed):
        designs = dict(enumerate(map(study.design, listed)))
        return Target(study, designs[0], None, None).of_designs(names, designs, {})
    target = Target(study, study.design(design), arm, observation)
    found = target.of_times(names, _time_rows(listed), {})
    return found if keep_bad else _sound(found)


def _named(study: Study, candidates: Any) -> tuple[Any, Any]:
    """Names and items. What has no name of its own is numbered from 1."""
    if candidates is None:
        study.design()
        candidates = list(study.designs)
    listed: Any
    if isinstance(candidates, Mapping):
        names, listed = list(map(str, candidates)), list(candidates.values())
    elif isinstance(candidates, np.ndarray) and candidates.ndim == 2:
        names, listed = pc.cast(np.arange(1, len(candidates) + 1), pa.string()), candidates
    else:
        given = [candidates] if isinstance(candidates, Design) else candidates
        listed = list(check.items(given, "candidates"))
        names = [item if isinstance(item, str) else str(n) for n, item in enumerate(listed, 1)]
    if not len(listed):
        raise StudyError("There are no candidates. Give at least one.")
    return names, listed


def _time_rows(listed: Any) -> np.ndarray:
    try:
        if isinstance(listed, np.ndarray) and listed.size:
            return listed.astype(float, copy=False)
        return padded(listed)
    except (TypeError, ValueError, OverflowError):
        raise StudyError(
            f"candidates = {check.shown(listed)}. Give a list of times for each candidate, "
            "or only designs and their names."
        ) from None


def _sound(candidates: Candidates) -> Candidates:
    tables.refuse_first(dict(candidates.problems))
    return candidates
