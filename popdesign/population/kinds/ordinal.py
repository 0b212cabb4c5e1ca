"""Ordered categories 0, 1, ..., given by the chances of reaching each."""

from itertools import pairwise

from popdesign.model.graph import ONE, ZERO, Node, total, where
from popdesign.population.kinds.base import OUTCOME, Density, Discrete, Moments, Term, density


class Ordinal(Discrete):
    def _chances(self) -> list[Node]:
        at_least = [ONE, *map(self.system.variable, self.observed.variables), ZERO]
        return [reached - passed for reached, passed in pairwise(at_least)]

    def largest(self) -> float:
        return len(self.observed.variables)

    def density(self) -> Density:
        chances = self._chances()
        own = total(where(OUTCOME.equals(k), abs(chance), 0) for k, chance in enumerate(chances))
        disordered = total(~(chance > -1e-14) for chance in chances)
        return density(ZERO, where(disordered, -1, own))

    def moments(self) -> Moments:
        mean, square = (total(k**n * p for k, p in enumerate(self._chances())) for n in (1, 2))
        return Moments(mean, square - mean * mean)

    def rough_residual(self) -> Node:
        return (self.moments().mean - OUTCOME) * (2 / self.largest())

    def information(self) -> list[Term]:
        return [
            Term(where(chance > 0, 1 / chance, 0), chance, chance) for chance in self._chances()
        ]
