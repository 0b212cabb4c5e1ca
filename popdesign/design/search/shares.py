"""The best mixture of information matrices, with the equivalence theorem's bound.

Each part of a criterion is concave and of degree 1, so it lies below its tangent plane. No mixture
can therefore beat the best single candidate on any average of those planes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from popdesign.design.objective import NOTHING, Objective, logarithm
from popdesign.design.search.ascent import Region, ascend
from popdesign.design.search.sizes import Sizes
from popdesign.runtime.errors import StudyError

_TRACE = 1e-9  # of the even mixture, which keeps a singular optimum invertible
_CERTAIN = 1 - 1e-6
_ENTERING = 6


def _planes_average(planes: np.ndarray) -> np.ndarray:
    """Of the rows, the average whose largest entry is least."""
    from scipy.optimize import linprog

    if len(planes) == 1:
        return planes[0]
    count, size = planes.shape
    below = np.hstack([planes.T, -np.ones((size, 1))])
    found = linprog(np.eye(count + 1)[-1], below, np.zeros(size), [[1] * count + [0]], [1])
    return found.x[:-1] @ planes if found.success else planes[planes.max(1).argmin()]


class Mixture:
    """`stacks` has each candidate's matrix, in each scenario.

    At the optimum no candidate's sensitivity is above 1. `bound` is the reciprocal of the largest.
    """

    def __init__(self, objective: Objective, stacks: Sequence[np.ndarray], maximin: bool) -> None:
        self.criterion: float = 0.0
        pairs = list(zip(objective.scenarios, stacks, strict=True))
        if maximin:
            best = [Mixture(Objective([one]), [stack], False).criterion for one, stack in pairs]
            objective = replace(objective, references=np.log(best))
        self.objective, self._stacks = objective, stacks
        self._traces = [_TRACE * stack.mean(0) for stack in stacks]
        self.weights = np.full(len(stacks[0]), 1 / len(stacks[0]))
        if self._logarithms(self.weights[None], slice(None))[0] < NOTHING / len(stacks) / 2:
            raise StudyError(
                "No mixture of these candidates can estimate all that the criterion asks for. "
                "Offer other candidates, or choose quantities as in Ds(CL, V)."
            )
        self._solve()

    def _logarithms(self, weights: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        mixed = [np.tensordot(weights, stack[rows], 1) for stack in self._stacks]
        return self.objective.figures(mixed).parts.min(1)

    def _local(
        self, weights: np.ndarray, rows: np.ndarray, toward: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each part's logarithm, and its tangent plane at each candidate, over its value."""
        values, planes = [], []
        for one, stack, trace in zip(
            self.objective.scenarios, self._stacks, self._traces, strict=True
        ):
            flat = stack.reshape(len(stack), -1)
            precision = one.precision(
                (weights @ flat[rows] + trace.ravel()).reshape(1, *trace.shape)
            )
            slopes = one.measure.slopes(precision).reshape(-1, trace.size)
            known = 0.0 if one.prior is None else slopes @ one.prior.reshape(-1, 1)
            values.append(logarithm(one.measure.parts(precision)[0]))
            planes.append(slopes @ flat[toward].T + known)
        references = self.objective.references
        if references is not None:
            shifted = [value - best for value, best in zip(values, references, strict=True)]
            return np.concatenate(shifted), np.vstack(planes)
        if len(values) == 1:
            return values[0], planes[0]
        least = [plane[value.argmin()] for value, plane in zip(values, planes, strict=True)]
        return np.mean([value.min() for value in values])[None], np.mean(least, axis=0)[None]

    def _survey(self, rows: np.ndarray) -> None:
        values, planes = self._local(self.weights[rows], rows, slice(None))
        near = np.flatnonzero(values < values.min() + 1)
        self.sensitivities = _planes_average(
            planes[near] * np.exp(values[near] - values.min())[:, None]
        )
        self.criterion = math.exp(values.min())
        self.bound = min(1 / float(self.sensitivities.max()), 1.0)

    def _first_support(self) -> np.ndarray:
        """Multiplying weights by sensitivities soon shows which candidates matter."""
        rows = np.arange(len(self.weights))
        for _ in range(30):
            values, planes = self._local(self.weights, rows, slice(None))
            softly = np.exp(5 * (values.min() - values))
            self.weights *= np.maximum(softly @ planes / softly.sum(), 1e-12) ** 0.8
            self.weights /= self.weights.sum()
        order, count = np.argsort(-self.weights), 2 * _ENTERING
        while (
            count < len(rows)
            and self._logarithms(self.weights[None, order[:count]], order[:count])[0]
            < NOTHING / len(self._stacks) / 2
        ):
            count *= 2
        return order[:count]

    def _improve(self, rows: np.ndarray) -> np.ndarray:
        """On these rows alone. Returns those that keep some weight."""
        ones = np.ones(len(rows))
        region = Region(0 * ones, ones, 0.3 * ones, np.array([ones, -ones]), np.array([1.0, -1.0]))
        start = 0.999 * self.weights[rows] / self.weights[rows].sum() + 0.001 / len(rows)
        found = ascend(lambda weights: self._local(weights, rows, rows), start, region, 1e-13, 200)
        found = np.where(found > 1e-7, found, 0.0)
        self.weights[:] = 0.0
        self.weights[rows] = found / found.sum()
        return rows[found > 0]

    def _solve(self) -> None:
        rows, idle = self._first_support(), 0
        while idle < 3:
            before, support = self.criterion, self._improve(rows)
            self._survey(support)
            if self.bound > _CERTAIN:
                return
            idle += self.criterion < before * (1 + 1e-9)
            rows = np.union1d(support, np.argsort(-self.sensitivities)[:_ENTERING])

    def rounded(self, total: int) -> tuple[dict[int, int], float]:
        """Whole subjects by row, and the share of the criterion that they keep."""
        rows = np.union1d(np.flatnonzero(self.weights), np.argsort(-self.sensitivities)[:_ENTERING])
        ones = np.ones(len(rows))
        sizes = Sizes(0 * ones, total * ones, np.array([ones, -ones]), np.array([total, -total]))
        edges = np.round(np.cumsum(np.append(0, total * self.weights[rows])))

        def score(counts: np.ndarray) -> np.ndarray:
            return self._logarithms(counts / total, rows)

        counts = sizes.climbed(score, np.diff(edges))
        used = (counts > 0) | (self.weights[rows] > 0)
        kept = min(math.exp(score(counts[None])[0]) / self.criterion, 1.0)
        return dict(zip(rows[used].tolist(), map(int, counts[used]), strict=True)), kept
