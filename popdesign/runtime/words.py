"""Lists and numbers inside sentences."""

import math
from collections.abc import Sequence

from popdesign.runtime.tables import cell

MOST_LISTED = 24


def listed(items: Sequence[str], mark: str = ", ") -> str:
    more = len(items) - MOST_LISTED
    return mark.join(items[:MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def counted(count: float, noun: str) -> str:
    return f"{cell(count)} {noun}{'' if count == 1 else 's'}"


def in_words(items: Sequence[str], most: int = 3) -> str:
    """As in "a, b and c". Semicolons part items that hold commas themselves."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most + 1 else [*items]
    mark = "; " if any("," in item for item in items) else ", "
    return " and ".join(filter(None, [mark.join(shown[:-1]), *shown[-1:]]))


def percent(rse: float) -> str:
    return f"{rse:.2g}%" if rse < 99 else f"{rse:,.0f}%" if rse < math.inf else "infinite"
