"""Required precisions, such as rse(CL) <= 15."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from popdesign.runtime.errors import StudyError
from popdesign.study import values as check

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_REQUIREMENT = re.compile(rf"\s*(rse|se)\s*\((.+)\)\s*(?:<=?|≤)\s*({_NUMBER})\s*%?\s*", re.I)


class Requirement(NamedTuple):
    kind: str  # "rse", in percent, or "se"
    quantity: str
    limit: float


def parse_requirement(text: Any) -> Requirement:
    found = _REQUIREMENT.fullmatch(check.text(text, "require"))
    if not found:
        raise StudyError(f"require = {check.shown(text)}. Write rse(CL) <= 15, or se(CL) <= 0.1.")
    limit = check.positive(float(found[3]), f"The limit in '{text}'")
    return Requirement(found[1].lower(), found[2].strip(), limit)


def requirement_texts(raw: Any, key: str = "require") -> tuple[str, ...]:
    """From one text, a list of them, or a table of RSEs."""
    if isinstance(raw, Mapping):
        raw = [f"rse({name}) <= {check.positive(rse, str(name))!r}" for name, rse in raw.items()]
    texts = (raw,) if isinstance(raw, str) else check.items(raw, key)
    for text in texts:
        parse_requirement(text)
    return texts
