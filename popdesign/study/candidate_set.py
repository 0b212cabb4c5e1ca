"""Candidate designs, held as columns so that a million of them cost no Python objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study.designs import Arm, Design
from popdesign.study.study import Study
from popdesign.study.times import TIME_TOLERANCE

ALL = "all"


@dataclass(frozen=True, eq=False, repr=False)
class Candidates:
    """Row `i` is `base` with `times[i]` as the times of one arm, unless it is in `designs`.

    `times` is [rows, longest], each row sorted and padded with NaN. `observation` is the one whose
    times change, or None for all of `observations`. A row in `problems` has no design.
    """

    base: Design
    arm: int
    observation: str | None
    observations: tuple[str, ...]
    names: Any
    times: np.ndarray
    designs: Mapping[int, Design] = field(default_factory=dict)
    problems: Mapping[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Any) -> Any:
        """The design of one row, or the Candidates of a slice, of indices or of a mask."""
        if isinstance(rows, int | np.integer):
            return self.design(int(rows))
        return replace(
            self,
            names=self.names[rows],
            times=self.times[rows],
            designs=self._renumbered(self.designs, rows),
            problems=self._renumbered(self.problems, rows),
        )

    def __iter__(self) -> Iterator[Design]:
        return map(self.design, range(len(self)))

    def __repr__(self) -> str:
        first = "; ".join(self.names[:3]) + ("; ..." if len(self) > 3 else "")
        return f"<{len(self):,} candidates: {first}>"

    def design(self, row: int) -> Design:
        row = range(len(self))[row]
        if row in self.problems:
            raise StudyError(self.problems[row])
        if row in self.designs:
            return self.designs[row]
        arms = list(self.base.arms)
        changes = {self.observation: listed(self.times[row])}
        arms[self.arm] = with_times(arms[self.arm], changes, self.observations)
        return replace(self.base, arms=tuple(arms))

    def _renumbered(self, by_row: Mapping[int, Any], rows: Any) -> dict[int, Any]:
        if not by_row:
            return {}
        kept = range(len(self))[rows] if isinstance(rows, slice) else np.arange(len(self))[rows]
        return {new: by_row[old] for new, old in enumerate(kept) if old in by_row}


def listed(times: np.ndarray) -> list[float]:
    return np.sort(times[~np.isnan(times)]).tolist()


def time_counts(times: np.ndarray) -> np.ndarray:
    """How many times each padded row has."""
    if np.isnan(times[:, -1]).any():
        return (~np.isnan(times)).sum(1)
    return np.full(len(times), times.shape[1])


def name_column(names: Any) -> Any:
    """Names as an array of text that pandas and Arrow both take without a copy."""
    return pd.arrays.ArrowStringArray(pa.array(names, pa.large_string()))


def with_times(
    arm: Arm, changes: Mapping[str | None, list[float]], observations: tuple[str, ...]
) -> Arm:
    """An arm with new times for some observations, or for all of them under the key None."""
    times: Any = changes.get(None, arm.times)
    if named := {name: new for name, new in changes.items() if name is not None}:
        times = {**(times if isinstance(times, Mapping) else dict.fromkeys(observations, times))}
        times.update(named)
    return replace(arm, times=times)


@dataclass(frozen=True)
class Target:
    """The design that candidates vary, and whose times they change, as far as that was said."""

    study: Study
    base: Design
    arm: str | int | None
    observation: str | None

    def arms(self) -> list[int]:
        if self.arm == ALL and ALL not in self.base.arm_names:
            return list(range(len(self.base.arms)))
        if self.arm is None and len(self.base.arms) > 1:
            raise StudyError(
                f"The design has {len(self.base.arms)} arms, so it is unclear whose times change. "
                f"Give arm (--arm) as one of {', '.join(self.base.arm_names)}, or '{ALL}'."
            )
        return [0 if self.arm is None else self.base.arm_index(self.arm)]

    def observed(self, arm: Arm, name: str | None = None) -> str | None:
        """The observation whose times change in an arm, or None where that is all of them."""
        name, known = name or self.observation, self.study.observations
        if name is None and isinstance(arm.times, Mapping) and len(known) > 1:
            raise StudyError(
                "Each observation has times of its own, so it is unclear whose change. "
                f"Give observation (--observation) as one of {', '.join(known)}, or '{ALL}'."
            )
        if name not in (None, ALL, *known):
            raise StudyError(f"'{name}' is not observed. {suggestion(str(name), known)}")
        return name if name in known and len(known) > 1 else None

    def of_designs(
        self, names: Any, designs: Mapping[int, Design], problems: Mapping[int, str]
    ) -> Candidates:
        """Candidates that are whole designs. `times` shows those of a design with one list."""
        plain = {row: _plain_times(design) for row, design in designs.items()}
        times = padded([plain.get(row, ()) for row in range(len(names))])
        observations = tuple(self.study.observations)
        return Candidates(
            self.base, 0, None, observations, name_column(names), times, designs, problems
        )

    def of_times(self, names: Any, times: np.ndarray, problems: Mapping[int, str]) -> Candidates:
        """Candidates that differ only in times. A row that the study refuses becomes a problem."""
        arms, times = self.arms(), np.sort(times, axis=1)
        width = max(int((~np.isnan(times)).any(axis=0).sum()), 1)
        candidates = Candidates(
            self.base,
            arms[0],
            self.observed(self.base.arms[arms[0]]),
            tuple(self.study.observations),
            name_column(names),
            np.ascontiguousarray(times[:, :width]),
        )
        rows = range(len(times)) if len(arms) > 1 else self._doubtful(candidates).tolist()
        designs, found = {}, dict(problems)
        for row in (row for row in rows if row not in problems):
            try:
                designs[row] = self._design(arms, listed(times[row]))
            except StudyError as error:
                found[row] = f"candidate '{candidates.names[row]}': {error}"
        return replace(candidates, designs=designs if len(arms) > 1 else {}, problems=found)

    def _design(self, changed: list[int], times: list[float]) -> Design:
        if not times:
            raise StudyError("It has no times. Give at least one.")
        observations = tuple(self.study.observations)
        arms = [
            with_times(arm, {self.observed(arm): times}, observations) if i in changed else arm
            for i, arm in enumerate(self.base.arms)
        ]
        return self.study.design(replace(self.base, arms=tuple(arms)))

    def _doubtful(self, candidates: Candidates) -> np.ndarray:
        """The rows that the study might refuse. Only these are built and checked one by one."""
        times, arm = candidates.times, self.base.arms[candidates.arm]
        earliest = arm.occasions[0].start if arm.occasions else 0.0
        doubtful = ~(times[:, 0] >= earliest) | (np.fmax.reduce(times, axis=1) >= 1e300)
        others = sum(len(arm.times_of(name)) for name in candidates.observations)
        room = max(limits.SAMPLES - others, 0) // len(candidates.observations)
        if room < times.shape[1]:
            doubtful |= ~np.isnan(times[:, room])
        if any(observation.autocorrelation for observation in self.study.observations.values()):
            doubtful |= (times[:, 1:] <= times[:, :-1] * (1 + TIME_TOLERANCE)).any(axis=1)
        return np.flatnonzero(doubtful)


def padded(rows: Any) -> np.ndarray:
    """Lists of any length as the rows of an array, padded with NaN."""
    times = np.full((len(rows), max(1, *map(len, rows), 0)), np.nan)
    for target, row in zip(times, rows, strict=True):
        target[: len(row)] = row
    return times


def _plain_times(design: Design) -> list[float]:
    times = design.arms[0].times
    plain = [time for time in times if isinstance(time, float)]
    return sorted(plain) if len(design.arms) == 1 and len(plain) == len(times) else []
