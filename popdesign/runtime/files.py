"""Writing a file so that a reader sees all of it or none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from popdesign.runtime.errors import StudyError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary neighbour of `path`, which replaces it when the block ends without error."""
    target = Path(path)
    draft = target.with_name(f".{os.urandom(6).hex()}.{target.name}")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        raise StudyError(
            f"Cannot write {target}: {error.strerror or error}. Choose a place you can write to."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()
