"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class StudyError(ValueError):
    """Input that cannot be used. The message names the place, the value and the remedy."""


class ModelError(StudyError):
    """A model that cannot be evaluated for some subject."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence that follows a complaint about an unknown name."""
    by_folded = {word.casefold(): word for word in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Known: {', '.join(by_folded.values())}." if by_folded else "None is defined."
