"""Refusing an argument of the wrong type at the door of a public function."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from popdesign.runtime.errors import StudyError
from popdesign.study.files import FilePath
from popdesign.study.values import shown

_SOURCES = {
    "Study": "a study, from popdesign.load(path) or as the .study of a result",
    "Comparison": "the result of popdesign.compare",
    "Sensitivity": "the result of popdesign.sensitivity",
    "Validation": "the result of popdesign.validate",
    "DataFrame": "a pandas DataFrame",
}


def _wanted(annotation: Any) -> tuple[Any, str] | None:
    """The types that it allows and how to come by one, if this is where they are checked."""
    if annotation == FilePath:
        return (str, os.PathLike), "the path of a file"
    source = _SOURCES.get(annotation.__name__) if isinstance(annotation, type) else None
    return (annotation, source) if source else None


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Checks the paths, studies and results that `function` is annotated to take."""
    guards = [
        (place, name, *wanted)
        for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
        if (wanted := _wanted(parameter.annotation))
    ]

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for place, name, kinds, source in guards:
            if place < len(arguments) or name in keywords:
                given = arguments[place] if place < len(arguments) else keywords[name]
                if not isinstance(given, kinds):
                    raise StudyError(f"{name} is {_described(given)}. Give {source}.")
        return function(*arguments, **keywords)

    checked.__module__ = "popdesign"  # where pickle will find this one, and not `function`
    return checked


def _described(given: Any) -> str:
    brief = given is None or isinstance(given, str | os.PathLike | int | float)
    return shown(given) if brief else f"of type {type(given).__name__}"
