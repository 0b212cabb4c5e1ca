"""Normal error with limits of quantification. Past a limit, only the side is known."""

import math
from collections.abc import Iterator

from popdesign.model.graph import ONE, ZERO, Node, exp, maximum, minimum, sqrt, where
from popdesign.population.kinds.base import OUTCOME, Density, Moments, Term, density
from popdesign.population.kinds.normal import Normal
from popdesign.population.kinds.special import normal_density, normal_tail, normal_tail_parts


class Censored(Normal):
    def _limits(self) -> Iterator[tuple[Node, float, Node]]:
        """Each limit, its side, and how many SDs past it the prediction lies."""
        for key, side in (("lloq", 1.0), ("uloq", -1.0)):
            if key in self.settings:
                limit = self.settings[key]
                excess = side * (self.transformed(limit) - self.mean) / sqrt(self.variance)
                yield limit, side, where(self.vanishes, where(side * limit > 0, 1e5, -1e5), excess)

    def density(self) -> Density:
        chosen = super().density()
        for limit, side, excess in self._limits():
            past = side * (limit - OUTCOME) > 0
            tail = density(*normal_tail_parts(excess))
            chosen = Density(*(where(past, a, b) for a, b in zip(tail, chosen, strict=True)))
        return chosen

    def moments(self) -> Moments:
        lost = sum((normal_tail(excess) for _, _, excess in self._limits()), ZERO)
        return super().moments()._replace(share=maximum(1 - lost, 0))

    def information(self) -> list[Term]:
        location, cross, scale = ONE, ZERO, 2 * ONE
        for _, side, excess in self._limits():
            x = minimum(maximum(excess, -30), 30)
            exponent, factor = normal_tail_parts(x)
            tail, height = exp(exponent) * factor, normal_density(x)
            kept = exp(-x * x - exponent) / (2 * math.pi * factor)  # height^2 / tail
            location += kept - tail + x * height
            cross += side * (x * kept + (x * x + 1) * height)
            scale += x * x * kept - 2 * tail + x * (x * x + 1) * height
        return self.terms(location, cross, scale)

    def rough_residual(self) -> Node:
        residual = super().rough_residual()
        for limit, side, _ in self._limits():
            beyond = side * (self.stabilised(self.prediction) - self.stabilised(limit))
            residual = where(side * (limit - OUTCOME) > 0, maximum(beyond, 0), residual)
        return residual
