"""The disk cache of compiled code and tables.

An entry is one checksummed file, published by rename. A damaged, half-written or unwritable
entry is therefore only a miss.
"""

import hashlib
import os
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from popdesign.runtime.errors import StudyError
from popdesign.runtime.files import atomic_path

T = TypeVar("T")
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (popdesign\.(?!study|language)[\w.]+) import", re.MULTILINE)
_CHECKSUM_BYTES = 32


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
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None


def write(key: str, payload: bytes) -> None:
    """Store a pickle, where the folder allows it."""
    with suppress(OSError, StudyError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_path(folder() / key) as draft:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)


def cached(key: str, build: Callable[[], T]) -> T:
    value = read(key)
    if value is None:
        value = build()
        write(key, pickle.dumps(value))
    return value
