"""The disk cache of compiled code and tables.

An entry is one checksummed file, published by rename. A damaged, half-written or unwritable
entry is therefore only a miss, and any process may delete any entry at any time.
"""

import hashlib
import itertools
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from popdesign.runtime.errors import StudyError
from popdesign.runtime.files import atomic_path

T = TypeVar("T")
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (popdesign\.(?!study|language)[\w.]+) import", re.MULTILINE)
_CHECKSUM_BYTES = 32
_LONGEST_WAIT = 180  # seconds
_ENTRY = re.compile(r"(\.[0-9a-f]{12}\.)?[0-9a-f]{32}")  # or a draft that a killed process left
_LARGEST_FOLDER = 500_000_000  # bytes
_WRITES_BETWEEN_TRIMS = 200
_writes = itertools.count()


def folder() -> Path:
    if chosen := os.environ.get("POPDESIGN_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("popdesign", appauthor=False)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _source(module: str) -> str:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""


@cache
def source_digest(module: str) -> str:
    """Covers a module and all the numerical code it imports, which Numba's own cache does not."""
    text = _source(module)
    return digest(text, [source_digest(name) for name in _IMPORT.findall(text)])


def read(key: str) -> Any:
    """The stored value, or None."""
    try:
        stored = (folder() / key).read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(folder() / key)  # marks it as in use
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None


def _trim() -> None:
    """Deletes the entries that were used longest ago, until the rest are within the bound."""
    entries, size = [], 0
    for entry in os.scandir(folder()):
        if _ENTRY.fullmatch(entry.name):
            with suppress(OSError):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
    for _, own, name in sorted(entries, reverse=True):
        if (size := size + own) > _LARGEST_FOLDER:
            (folder() / name).unlink(missing_ok=True)
            (folder() / "locks" / name).unlink(missing_ok=True)


def write(key: str, payload: bytes) -> None:
    """Store a pickle, where the folder allows it."""
    with suppress(OSError, StudyError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_path(folder() / key) as draft:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        if next(_writes) % _WRITES_BETWEEN_TRIMS == 0:
            _trim()


@contextmanager
def turn_to_build(key: str) -> Iterator[None]:
    """Waits for another process that is building this entry. Its death ends the wait.

    The lock only saves work, so a folder that allows none, or a long wait, does not stop anyone.
    """
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError):  # which a timeout is too
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(FileLock(folder() / "locks" / key, timeout=_LONGEST_WAIT))
        yield


def cached(key: str, build: Callable[[], T]) -> T:
    if (value := read(key)) is None:
        with turn_to_build(key):
            if (value := read(key)) is None:
                value = build()
                write(key, pickle.dumps(value))
    return value
