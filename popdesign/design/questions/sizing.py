"""The least multiple of a design's subjects that is enough, with its arms kept in proportion."""

import math
from collections.abc import Callable

from popdesign.design.search.sizes import MOST_SUBJECTS
from popdesign.study.designs import Design


def least_multiple(design: Design, enough: Callable[[float], bool]) -> float | None:
    """None if no number of subjects is enough."""
    largest = max(arm.subjects for arm in design.arms)
    low, high = 0.5 / largest, MOST_SUBJECTS / largest
    if not enough(high):
        return None
    while high > low * (1 + 1e-11):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def whole_subjects(design: Design, multiple: float | None) -> tuple[int, ...] | None:
    """Rounded up in each arm, so that none has less information than was needed."""
    if multiple is None:
        return None
    return tuple(max(math.ceil(multiple * arm.subjects * (1 - 1e-10)), 1) for arm in design.arms)


def subjects_in_words(subjects: tuple[int, ...]) -> str:
    arms = f" ({' + '.join(map(str, subjects))})" * (len(subjects) > 1)
    return f"{sum(subjects):,} subjects{arms}"
