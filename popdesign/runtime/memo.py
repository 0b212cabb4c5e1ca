"""Remembering what was derived from an immutable value, for as long as that value lives."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")
_MEMORY = "remembered"


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Keeps each result on the first argument, under the other, positional ones."""

    @wraps(function)
    def recall(owner: Any, *arguments: Any) -> T:
        known, key = owner.__dict__.setdefault(_MEMORY, {}), (function, arguments)
        if key not in known:
            known[key] = function(owner, *arguments)
        return known[key]

    return recall
