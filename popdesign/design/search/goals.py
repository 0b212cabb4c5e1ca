"""What a search aims at."""

from typing import NamedTuple

import numpy as np

from popdesign.design.objective import Figures
from popdesign.design.search.ascent import Parts
from popdesign.design.search.judge import Judge

_PENALTY = 30.0  # on a missed precision: more than any criterion could gain by it


class Goal(NamedTuple):
    """The criterion under the requirements or, if `closest`, the requirements alone."""

    subjects: np.ndarray
    closest: bool
    caution: float  # the margin to keep

    def parts(self, figures: Figures) -> np.ndarray:
        if self.closest or not figures.margins.size:
            return figures.margins if self.closest else figures.parts
        penalised = figures.parts.min(1, keepdims=True) + _PENALTY * (
            figures.margins - self.caution
        )
        return np.hstack([figures.parts, penalised])

    def judged_by(self, judge: Judge) -> Parts:
        return lambda points: self.parts(judge.figures(points, self.subjects, lenient=True))


def best_of(points: np.ndarray, scores: np.ndarray, count: int, apart: float = 0.0) -> np.ndarray:
    """The best, without those that score within `apart` of a better one."""
    order = np.argsort(-scores, kind="stable")
    distinct = np.append(True, -np.diff(scores[order]) > apart)
    return points[order[distinct][:count]]
