"""A study as TOML text, laid out as a person would type it."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import tomlkit

from popdesign.study.designs import Design
from popdesign.study.study import Study
from popdesign.study.values import Value, stated

_WIDTH = 100


def study_text(study: Study) -> str:
    blocks = [
        _pairs({"title": study.title} if study.title else {}),
        f"model = {_model_string(study.model)}",
        _pairs(
            {key: getattr(study, key) for key in ("fixed", "covariances") if getattr(study, key)}
        ),
        _table("[parameters]", study.parameters),
        *(_table(f"[observations.{_key(name)}]", o) for name, o in study.observations.items()),
        _table("[derived]", study.derived) if study.derived else "",
        *(block for name, design in study.designs.items() for block in _design(name, design)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _model_string(model: str) -> str:
    if "\r" in model:  # TOML would read a bare line ending back as "\n"
        return _inline(model)
    # TOML drops the newline that follows the opening quotes.
    return '"""\n' + tomlkit.string(f".{model}", multiline=True).as_string()[4:]


def _design(name: str, design: Design) -> Iterator[str]:
    path = f"designs.{_key(name)}"
    if design.search:
        yield _table(f"[{path}.search]", design.search)
        path += ".arms"
    for arm in design.arms:
        yield _table(f"[[{path}]]", arm)


def _table(header: str, content: Any) -> str:
    return f"{header}\n{_pairs(_stated(content))}".rstrip()


def _stated(value: Any) -> Mapping[str, Any]:
    return stated(value) if isinstance(value, Value) else value


def _pairs(table: Mapping[str, Any]) -> str:
    return "\n".join(_pair(key, value) for key, value in table.items())


def _pair(key: str, value: Any) -> str:
    line = f"{_key(key)} = {_inline(value)}"
    if len(line) > _WIDTH and isinstance(value, tuple) and any(map(is_dataclass, value)):
        return "\n".join([f"{_key(key)} = [", *(f"  {_inline(item)}," for item in value), "]"])
    return line


def _inline(value: Any) -> str:
    if isinstance(value, Mapping) or is_dataclass(value):
        pairs = [f"{_key(key)} = {_inline(item)}" for key, item in _stated(value).items()]
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return tomlkit.item(value).as_string()


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()
