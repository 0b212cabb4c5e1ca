"""Library models: study files put together from a route, compartments, elimination and response."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study.values import text

KINDS = ("routes", "compartments", "eliminations", "responses")
_DEFAULTS = {"routes": "bolus", "compartments": "1cpt", "eliminations": "linear"}

Part = dict[str, Any]


@cache
def _parts(kind: str) -> dict[str, Part]:
    return tomllib.loads(_resource(f"{kind}.toml"))


def _resource(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def library_parts() -> dict[str, dict[str, str]]:
    """For each kind of part, the names that can be chosen and what they stand for."""
    return {
        kind: {name: part["title"] for name, part in _parts(kind).items() if "title" in part}
        for kind in KINDS
    }


def new_study_text(name: str) -> str:
    """A commented study file for the library model `name`, ready to evaluate."""
    chosen = _choose(text(name, "name"))
    parts = [part for kind, word in chosen.items() for part in _lineage(kind, word)]
    titles = ", ".join(_parts(kind)[word]["title"] for kind, word in chosen.items())
    return Template(_resource("template.txt")).substitute(
        title=titles[0].upper() + titles[1:],
        model=_model(parts, _lineage("responses", chosen.get("responses"))),
        parameters=_joined(parts, "parameters", "\n"),
        observations=_joined(parts, "observations", "\n\n"),
        doses=_joined(parts, "doses", ""),
        times=_times(parts),
    )


def _choose(name: str) -> dict[str, str]:
    """The part of each kind that a name asks for. Kinetic parts that it leaves out are default."""
    kind_of = {word: kind for kind, words in library_parts().items() for word in words}
    word_pattern = "|".join([*sorted(kind_of, key=len, reverse=True), "[^_+]+"])
    chosen: dict[str, str] = {}
    for word in re.findall(word_pattern, re.sub(r"[-\s]", "_", name.lower())) or [name]:
        if word not in kind_of:
            raise StudyError(
                f"There is no library model '{name}'. {suggestion(word, kind_of)} "
                "`popdesign new` lists the parts of a name."
            )
        if chosen.setdefault(kind_of[word], word) != word:
            raise StudyError(f"'{name}' has both {chosen[kind_of[word]]} and {word}. Keep one.")
    return _DEFAULTS | chosen


def _lineage(kind: str, name: str | None) -> list[Part]:
    """A part, after those that it builds on."""
    if name is None:
        return []
    part = _parts(kind)[name]
    return [*_lineage(kind, part.get("extends")), part]


def _joined(parts: list[Part], key: str, separator: str) -> str:
    return separator.join(part[key].strip() for part in parts if key in part)


def _model(parts: list[Part], response: list[Part]) -> str:
    """States come in NONMEM's order: absorption, central, then the rest."""
    route, *disposition = parts[: len(parts) - len(response)]
    terms = re.sub(r"^\+ |(?<=^-) ", "", _joined(parts, "central", " "))
    central = {"model": f"d/dt(central) = {terms}"}
    kinetics = _joined([route, central, *disposition], "model", "\n")
    return "\n\n".join(filter(None, [kinetics, _joined(response, "model", "\n")]))


def _times(parts: list[Part]) -> str:
    times = {name: listed for part in parts for name, listed in part.get("times", {}).items()}
    if len(times) == 1:
        return f"times = {times.popitem()[1]}"
    return "\n".join(f"times.{name} = {listed}" for name, listed in times.items())
