"""Observed data: subjects, each with an arm of its own and the values that were observed."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popdesign.study.designs import Arm

BELOW_LIMIT, ABOVE_LIMIT = 1, -1  # as in the CENS column


@dataclass(frozen=True, eq=False)
class Subject:
    """`values` and `censored` follow `timeline(study, arm).samples`.

    A censored value is the limit itself. The sample of a time to event is at the event (value 1)
    or at the end of follow-up (value 0).
    """

    id: str
    arm: Arm
    values: np.ndarray
    censored: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A data set. Two are equal when their subjects' courses and values are, in the same order."""

    subjects: tuple[Subject, ...]

    def __len__(self) -> int:
        return len(self.subjects)

    def __iter__(self) -> Iterator[Subject]:
        return iter(self.subjects)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Data: {len(self):,} subjects, {self.observation_count:,} observations>"

    @property
    def observation_count(self) -> int:
        return sum(len(subject.values) for subject in self.subjects)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the file's format, locale, IDs and unused columns."""
        digest = hashlib.sha256()
        for subject in self.subjects:
            content = subject.arm, subject.values.tolist(), subject.censored.tolist()
            digest.update(repr(content).encode())
        return digest.hexdigest()[:32]
