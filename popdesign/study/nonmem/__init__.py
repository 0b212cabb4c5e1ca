"""NONMEM control streams as studies. pharmpy, an optional extra, parses the records."""

from importlib.util import find_spec
from pathlib import Path

from popdesign.runtime.errors import StudyError
from popdesign.study.files import FilePath, dumps
from popdesign.study.study import Study
from popdesign.study.values import within


def import_nonmem(path: FilePath) -> Study:
    """The study of a control stream, at the final estimates if an .ext file lies beside it."""
    return _imported(path)[0]


def nonmem_study_text(path: FilePath) -> str:
    """The same as a study file, headed by comments on what was assumed."""
    study, notes = _imported(path)
    comments = ["".join(filter(str.isprintable, f"# {note}")) for note in notes]
    return "\n".join([*comments, "", dumps(study)])


def _imported(path: FilePath) -> tuple[Study, list[str]]:
    if find_spec("pharmpy") is None:
        raise StudyError(
            'Importing needs pharmpy. In popdesign\'s folder, run: pip install ".[nonmem]"'
        )
    from popdesign.study.nonmem.translation import translate

    return within(str(path), translate, Path(path))
