"""What a batch has finished so far, kept in a folder beside its output so that it can resume."""

import json
import os
import shutil
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from filelock import FileLock, Timeout

from popdesign.runtime.errors import StudyError
from popdesign.study.files import write_text
from popdesign.study.tables.results import FORMAT_VERSION

_FRAME = struct.Struct("<QI")  # a part's length and checksum
_RESTART = "give --restart (restart=True in Python) to discard its rows"


class Journal:
    """Parts are appended in order. One that a kill left torn fails its checksum and is cut off."""

    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self.folder, self._file, self._inputs = folder, file, folder / "inputs.json"

    def begin(self, inputs: Mapping[str, object], restart: bool) -> None:
        """Keeps the parts only if they came from the same inputs."""
        for draft in self.folder.glob(".*"):  # of the output, left by a kill
            draft.unlink()
        stated = {"format version": FORMAT_VERSION, **inputs}
        if restart or self.empty or not self._inputs.exists():
            self._file.truncate(0)
            write_text(json.dumps(stated, indent=1), self._inputs)
        elif changed := [key for key, value in stated.items() if self._stored().get(key) != value]:
            raise StudyError(
                f"{self.folder} holds an unfinished batch, which cannot resume because its inputs "
                f"changed: {', '.join(changed)}. Restore them, choose another output, or "
                f"{_RESTART}."
            )

    def _stored(self) -> dict[str, object]:
        try:
            return dict(json.loads(self._inputs.read_bytes()))
        except (ValueError, TypeError):
            raise StudyError(f"{self._inputs} is damaged. To go on, {_RESTART}.") from None

    @property
    def empty(self) -> bool:
        return not self._size()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def replay(self) -> Iterator[pa.Table]:
        sound = self._file.seek(0)
        while len(frame := self._file.read(_FRAME.size)) == _FRAME.size:
            length, checksum = _FRAME.unpack(frame)
            payload = self._file.read(length) if length <= self._size() else b""
            if not payload or zlib.crc32(payload) != checksum:
                break
            sound = self._file.tell()
            yield pa.ipc.open_stream(payload).read_all()
        self._file.truncate(self._file.seek(sound))

    def append(self, part: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, part.schema) as writer:
            writer.write_table(part)
        payload = sink.getvalue()
        self._file.write(_FRAME.pack(len(payload), zlib.crc32(payload)))
        self._file.write(payload)
        self._file.flush()

    def discard(self) -> None:
        self._file.truncate(0)


@contextmanager
def journal_for(output: Path) -> Iterator[Journal]:
    """Held by one batch at a time. Its folder is removed if it ends up with no parts."""
    folder, unused = output.with_name(f"{output.name}.partial"), False
    try:
        folder.mkdir(exist_ok=True)
        with FileLock(folder / "lock", timeout=0), (folder / "parts").open("a+b") as file:
            journal = Journal(folder, file)
            try:
                yield journal
            finally:
                unused = journal.empty
    except Timeout:
        raise StudyError(
            f"Another batch is writing {output}. Wait for it, or choose another output."
        ) from None
    except OSError as error:
        raise StudyError(
            f"Cannot write {folder}: {error.strerror or error}. Choose a place you can write to."
        ) from None
    finally:
        if unused:
            shutil.rmtree(folder, ignore_errors=True)
