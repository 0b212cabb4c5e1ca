"""Candidates read once and set aside on disk, to be gone through for each scenario and method."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from popdesign.runtime.threads import report_progress
from popdesign.study.candidate_set import Candidates
from popdesign.study.candidates import ArmLike, DesignLike, as_candidates, stream_candidates
from popdesign.study.study import Study
from popdesign.study.tables import is_table

_CHUNK_ROWS = 2**15


def chunks_of(
    study: Study, source: Any, design: DesignLike, arm: ArmLike, observation: str | None
) -> Iterator[Candidates]:
    """Candidates from any source, with the bad ones kept as problems."""
    if is_table(source):
        yield from stream_candidates(study, source, _CHUNK_ROWS, design, arm, observation)
        return
    listed = as_candidates(study, source, design, arm, observation, keep_bad=True)
    yield from (listed[at : at + _CHUNK_ROWS] for at in range(0, len(listed), _CHUNK_ROWS))


class Spool:
    """Reading everything first finds a bad table early, and gives the count and a fingerprint."""

    def __init__(self, chunks: Iterable[Candidates], file: IO[bytes]) -> None:
        self._file, self._offsets, self.count = file, [], 0
        content = hashlib.sha256()
        for chunk in chunks:
            self._offsets.append(file.tell())
            pickle.dump(chunk, file)
            self.count += len(chunk)
            content.update(fingerprint(chunk).encode())
            report_progress(f"Read {self.count:,} candidates so far", 0, 1)
        self.fingerprint = content.hexdigest()

    def slices(self, rows: int) -> Iterator[Candidates]:
        for offset in self._offsets:
            self._file.seek(offset)
            chunk = pickle.load(self._file)
            yield from (chunk[at : at + rows] for at in range(0, len(chunk), rows))


def fingerprint(candidates: Candidates) -> str:
    """Of what they mean, so that saving the same table again changes nothing."""
    return hashlib.sha256(b"".join(_content(candidates))).hexdigest()


def _content(chunk: Candidates) -> Iterator[bytes]:
    yield repr((chunk.base, chunk.arm, chunk.observation, chunk.designs, chunk.problems)).encode()
    arms = (arm for design in (chunk.base, *chunk.designs.values()) for arm in design.arms)
    yield repr([*dict.fromkeys(arm.population.table for arm in arms if arm.population)]).encode()
    yield repr(pa.array(chunk.names).to_pylist()).encode()
    yield chunk.times.tobytes()
