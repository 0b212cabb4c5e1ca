"""Wide and long tables of candidates."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.study.candidate_set import Candidates, Target, listed, with_times
from popdesign.study.designs import Arm, Design
from popdesign.study.tables import Table, joined

_WIDE_TIME = re.compile(r"(t|time|sample)[ _.]?\d+")
_LABELS = ("arm", "observation")
_SETTINGS = ("subjects", "dose")
_LAYOUTS = "Head the table 'candidate,t1,t2,...', or 'candidate,time' for a row to each sample."


def is_candidate_column(key: str) -> bool:
    return key in ("candidate", "time", *_LABELS, *_SETTINGS) or bool(_WIDE_TIME.fullmatch(key))


class _Columns(NamedTuple):
    """Where things are in a table. `labels` hold text; `settings` hold numbers."""

    name: int
    times: list[int]
    wide: bool
    labels: dict[str, int]
    settings: dict[str, int]

    @property
    def row_each(self) -> bool:
        """Whether each candidate has exactly one row."""
        return self.wide and not self.labels


def _columns(target: Target, table: Table) -> _Columns:
    name = table.require("candidate", _LAYOUTS)
    covariates = [n for arm in target.base.arms for n in target.study.covariates_of(arm)]
    labels = {key: at for key in _LABELS if (at := table.find(key)) is not None}
    found = {at: key for key in (*_SETTINGS, *covariates) if (at := table.find(key)) is not None}
    times = [i for i, key in enumerate(table.keys) if _WIDE_TIME.fullmatch(key) and i not in found]
    if times and table.find("time") is not None:
        raise StudyError(f"It has both a column 'time' and numbered times. {_LAYOUTS}")
    used = {name, *times, *found, *labels.values()}
    _refuse_misspelt(table, used, ["time", *_LABELS, *_SETTINGS, *covariates])
    settings = {key: at for at, key in found.items()}
    return _Columns(name, times or [table.require("time", _LAYOUTS)], bool(times), labels, settings)


def _refuse_misspelt(table: Table, used: set[int], known: list[str]) -> None:
    """Other columns are passed over, unless they look like a known one."""
    by_key = {name.casefold(): name for name in known}
    for at, key in enumerate(table.keys):
        near = get_close_matches(key, by_key, n=1, cutoff=0.8)
        if near and at not in used and key != "time":
            raise StudyError(
                f"The column '{table.header[at]}' is unknown. Did you mean '{by_key[near[0]]}'?"
            )


def from_table(target: Target, table: Table) -> Candidates:
    columns = _columns(target, table)
    names = table.labels(columns.name)
    times, problems = _times(table, columns)
    for row in np.flatnonzero(pc.equal(names, "")).tolist():
        problems[row] = f"{table.place(row)}: the candidate has no name. Give each row one."
    if columns.row_each and not columns.settings:
        return target.of_times(names, times, problems)
    encoded = names.dictionary_encode()
    owners = np.arange(len(table)) if columns.row_each else encoded.indices.to_numpy()
    names = names if columns.row_each else encoded.dictionary
    if not columns.labels and not columns.settings:
        pivoted, problems = _pivot(owners, times[:, 0], names), _by_owner(problems, owners)
        return target.of_times(names, pivoted, problems)
    cells: dict[str, Any] = {k: table.labels(at).to_pylist() for k, at in columns.labels.items()}
    for key, at in columns.settings.items():
        cells[key], bad = table.parsed(at)
        problems = bad | problems
    return _whole_designs(target, names, owners, _Rows(times, cells), _by_owner(problems, owners))


def _times(table: Table, columns: _Columns) -> tuple[np.ndarray, dict[int, str]]:
    """The times of each row. A wide row may run on past the last time in the header."""
    positions, problems = list(columns.times), table.summary_rows()
    if columns.wide and positions[-1] == len(table.header) - 1:
        positions += range(len(table.header), table.lengths.max())
    else:
        problems |= table.overlong_rows()
    limits.at_most(limits.SAMPLES, len(positions), "columns of times", "Take fewer samples.")
    times = np.empty((len(table), len(positions)))
    for index, at in enumerate(positions):
        times[:, index], bad = table.parsed(at)
        problems = bad | problems
    if not columns.wide:
        for row in np.flatnonzero(np.isnan(times[:, 0])).tolist():
            problems.setdefault(row, f"{table.place(row)}: the time is missing. Fill it in.")
    return times, problems


def _by_owner(problems: Mapping[int, str], owners: np.ndarray) -> dict[int, str]:
    return {int(owners[row]): problems[row] for row in sorted(problems, reverse=True)}


def _pivot(owners: np.ndarray, times: np.ndarray, names: Any) -> np.ndarray:
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
    largest = f"samples in candidate '{names[int(counts.argmax())]}'"
    limits.at_most(limits.SAMPLES, int(counts.max()), largest, "Take fewer.")
    slots = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    result = np.full((len(counts), counts.max()), np.nan)
    result[owners[order], slots] = times[order]
    return result


class _Rows(NamedTuple):
    times: np.ndarray
    cells: dict[str, Any]

    def grouped(self, rows: list[int], label: str) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for row in rows:
            groups.setdefault(self.cells[label][row] if label in self.cells else "", []).append(row)
        return groups

    def settings(self, rows: list[int]) -> dict[str, float]:
        """The one value that the rows of an arm give each setting, where they give any."""
        result = {}
        for key in (key for key in self.cells if key not in _LABELS):
            given = sorted(set(listed(self.cells[key][rows])))
            if len(given) > 1:
                raise StudyError(
                    f"{key} is both {given[0]:g} and {given[1]:g} in one arm. "
                    "Give it one value, or tell the arms apart in a column 'arm'."
                )
            result.update({key: given[0]} if given else {})
        return result


def _whole_designs(
    target: Target, names: Any, owners: np.ndarray, table: _Rows, problems: dict[int, str]
) -> Candidates:
    if "arm" not in table.cells:
        first = target.base.arms[target.arms()[0]]  # an unclear request fails once, not by row
        if "observation" not in table.cells:
            target.observed(first)
    designs = {}
    groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    for index, rows in enumerate(groups):
        try:
            if index not in problems:
                designs[index] = target.study.design(_design(target, table, rows.tolist()))
        except StudyError as error:
            problems[index] = f"candidate '{names[index]}': {error}"
    return target.of_designs(names, designs, problems)


def _design(target: Target, table: _Rows, rows: list[int]) -> Design:
    """Arms of the base design change in place. New arms replace the one they are modelled on."""
    base = target.base
    changed: dict[int, Arm] = {}
    added = []
    for label, own in table.grouped(rows, "arm").items():
        if label and label not in base.arm_names:
            added.append(_arm(target, replace(base.arms[target.arms()[0]], name=label), table, own))
        else:
            for index in [base.arm_index(label)] if label else target.arms():
                changed[index] = _arm(target, base.arms[index], table, own)
    replaced = set(target.arms()) - set(changed) if added else set()
    kept = [changed.get(i, arm) for i, arm in enumerate(base.arms) if i not in replaced]
    return Design((*kept, *added))


def _arm(target: Target, arm: Arm, table: _Rows, rows: list[int]) -> Arm:
    changes = {
        target.observed(arm, label): listed(table.times[own])
        for label, own in table.grouped(rows, "observation").items()
    }
    settings = table.settings(rows)
    subjects = settings.pop("subjects", arm.subjects)
    if "dose" in settings and "dose" not in target.study.covariates_of(arm):
        arm = _with_amount(arm, settings.pop("dose"))
    arm = replace(arm, subjects=subjects, covariates={**arm.covariates, **settings})
    return with_times(arm, changes, tuple(target.study.observations))


def _with_amount(arm: Arm, amount: float) -> Arm:
    amounts = {dose.amount for dose in arm.doses}
    if len(amounts) != 1:
        raise StudyError(
            f"The arm has {len(amounts)} different doses, so it is unclear which the column 'dose' "
            "sets. Write the amount as a covariate in the study, and give that a column."
        )
    return replace(arm, doses=tuple(replace(dose, amount=amount) for dose in arm.doses))


def whole_candidates(target: Target, blocks: Iterator[Table]) -> Iterator[Table]:
    """The same rows, cut only between candidates."""
    held: list[Table] = []
    seen = np.empty(0, np.uint64)
    for block in blocks:
        columns = _columns(target, block)
        if columns.row_each:
            yield block
            continue
        if held:
            first = block.labels(columns.name)[0]
            continues = np.asarray(pc.equal(held[0].labels(columns.name), first))
            cut = np.flatnonzero(~continues).max(initial=-1) + 1
            if cut:
                seen = _remember(seen, held[0].rows(slice(cut)), columns.name)
                yield held[0].rows(slice(cut))
            block = joined([held[0].rows(slice(cut, None)), block]) if continues[-1] else block
        held = [block]
    for block in held:
        _remember(seen, block, columns.name)
        yield block


def _remember(seen: np.ndarray, table: Table, column: int) -> np.ndarray:
    """The sorted hashes of the names so far. A name that returns would be split in two."""
    names = table.labels(column).unique().to_numpy(zero_copy_only=False)
    hashes = pd.util.hash_array(names, categorize=False)
    again = np.searchsorted(seen, hashes, "left") < np.searchsorted(seen, hashes, "right")
    if again.any():
        raise StudyError(
            f"The rows of candidate '{names[again][0]}' are far apart. Sort the table by candidate."
        )
    return np.sort(np.concatenate([seen, hashes]), kind="stable")


def refuse_repeated_names(candidates: Candidates) -> None:
    repeated = candidates.names[candidates.names.duplicated()]
    if len(repeated):
        raise StudyError(f"Two candidates are named '{repeated[0]}'. Rename one.")
