"""Study files: TOML text to a Study, and back."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError
from popdesign.runtime.files import atomic_path
from popdesign.study import values as check
from popdesign.study.study import Study

FilePath = str | os.PathLike[str]

_TOML_SLIPS = (
    (r"-?\.", "A number needs a digit on each side of its point, as in 0.5 or 2.0."),
    (r"(TRUE|True|FALSE|False)\b", "Write true and false in lower case."),
    (r"c\(", "Write a list in square brackets, as in [0.5, 1, 2]."),
    (r"[^\S \t\r]", "There is a special space there, as in pasted text. Type a plain one."),
    (r"[“”„‘’]", 'Type straight quotes, as in "depot".'),
)


def load(path: FilePath) -> Study:
    """Read a study file. The tables that it names are found relative to it."""
    return check.within(str(path), lambda: loads(read_text(path), Path(path).parent))


def loads(text: str, folder: FilePath = ".") -> Study:
    """Read the text of a study file. The tables that it names are found relative to `folder`."""
    check.text(text, "text")
    limits.at_most(limits.STUDY_FILE_BYTES, len(text), "characters", "Split the study.")
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise StudyError(f"This is not valid TOML: {error}.{_toml_advice(text, error)}") from None
    except RecursionError:
        raise StudyError("Its lists or tables are nested too deeply. Flatten them.") from None
    for arm in _arm_tables(document):
        _locate_population(arm, Path(folder))
    return check.build(Study, document)


def dumps(study: Study) -> str:
    """The text of a study file that loads as an equal study, with no need of any other file."""
    from popdesign.study.layout import study_text  # its TOML writer is slow to import

    return study_text(study)


def save(study: Study, path: FilePath) -> None:
    write_text(dumps(study), path)


def read_text(path: FilePath, errors: str = "strict") -> str:
    try:
        size = Path(path).stat().st_size
        limits.at_most(limits.STUDY_FILE_BYTES, size, "bytes", "Is it the right file?")
        return Path(path).read_text(encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise StudyError(f"Cannot read it: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise StudyError("It is not UTF-8 text. Save it with the UTF-8 encoding.") from None


def write_text(text: str, path: FilePath) -> None:
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _toml_advice(text: str, error: ValueError) -> str:
    """For pasted text, and the slips of those who know R or NONMEM but not TOML."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    if not place:
        return ""
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    return next((f" {advice}" for start, advice in _TOML_SLIPS if re.match(start, rest)), "")


def _arm_tables(document: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The tables that may hold an arm's keys. Whatever is malformed is left for Study to name."""
    designs = document.get("designs")
    for design in designs.values() if isinstance(designs, dict) else ():
        arms = design.get("arms") if isinstance(design, dict) else design
        tables = [design, *(arms if isinstance(arms, list) else ())]
        yield from (table for table in tables if isinstance(table, dict))


def _locate_population(arm: dict[str, Any], folder: Path) -> None:
    if isinstance(arm.get("population"), str):
        arm["population"] = {"file": arm["population"]}
    population = arm.get("population")
    if isinstance(population, dict) and isinstance(population.get("file"), str):
        population["file"] = folder / population["file"]
