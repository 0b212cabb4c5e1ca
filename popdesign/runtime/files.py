"""Writing a file so that a reader sees all of it or none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from popdesign.runtime.errors import StudyError


def check_place(path: str | os.PathLike[str]) -> None:
    if Path(path).is_dir():
        raise StudyError(f"Cannot write {path}: it is a folder. Name a file.")
    if not Path(path).parent.is_dir():
        raise StudyError(f"Cannot write {path}: its folder does not exist. Make the folder first.")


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
