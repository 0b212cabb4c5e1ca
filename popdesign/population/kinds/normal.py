"""Normal and log-normal residual error, perhaps correlated in time."""

import math

from popdesign.model.graph import ONE, ZERO, Node, Symbol, apply, exp, load, log, sqrt, where
from popdesign.model.layout import TIME
from popdesign.model.programs import Program
from popdesign.model.system import System, row
from popdesign.population.kinds.base import DRAW, OUTCOME, Density, Kind, Moments, Observed, Term
from popdesign.population.kinds.special import arcsinh

_VANISHING = 1e-140  # its square is still a number


class Normal(Kind):
    """With no additive error, a prediction of zero is observed as exactly zero."""

    def __init__(self, system: System, observed: Observed, index: int) -> None:
        super().__init__(system, observed, index)
        self._logged = observed.distribution == "lognormal"
        self._additive, self._proportional = self._sd("additive"), self._sd("proportional")
        self._can_vanish = self._logged or self._additive is ZERO
        self.vanishes = self._is_zero(self.prediction)
        self.level = self.transformed(self.prediction)
        self.spread = self._variance_at(self.level)
        self.mean, self.variance = self._given_the_past()

    def _sd(self, term: str) -> Node:
        if f"{term}_variance" in self.settings:
            return sqrt(self.settings[f"{term}_variance"])
        return self.settings.get(f"{term}_sd", ZERO)

    def _is_zero(self, value: Node) -> Node:
        return abs(value) < _VANISHING if self._can_vanish else ZERO

    def transformed(self, value: Node) -> Node:
        return log(value) if self._logged else value

    def _variance_at(self, level: Node) -> Node:
        a, b = self._additive, self._proportional
        if self.observed.combine == "sds":
            return (a + b * abs(level)) * (a + b * abs(level))
        return a * a + (b * b) * (level * level)

    def _memory(self) -> tuple[Node, Node, Node]:
        """The last standardised residual, its time, and whether there is one."""
        inputs = self.system.calculus.first & (self.level.varies | self.spread.varies)
        first = 3 * self.index
        residual = load(Symbol("memory", first), inputs)
        return residual, load(Symbol("memory", first + 1)), load(Symbol("memory", first + 2))

    def _given_the_past(self) -> tuple[Node, Node]:
        if "autocorrelation" not in self.settings:
            return self.level, self.spread
        residual, time, seen = self._memory()
        carried = where(seen, exp((row(TIME) - time) * log(self.settings["autocorrelation"])), 0)
        mean = self.level + carried * residual * sqrt(self.spread)
        return mean, self.spread * (1 - carried * carried)

    def remember(self, outcome: Node) -> Program:
        if "autocorrelation" not in self.settings:
            return {}
        latest = (self.transformed(outcome) - self.level) / sqrt(self.spread), row(TIME), ONE
        return {
            symbol: node
            for old, new in zip(self._memory(), latest, strict=True)
            for symbol, node in self.system.calculus.jet(
                old, where(self.vanishes, old, new)
            ).items()
        }

    def density(self) -> Density:
        value = self.transformed(OUTCOME)
        residual, precision = value - self.mean, 1 / self.variance
        exponent = -0.5 * residual * residual * precision - (value if self._logged else 0)
        zero = OUTCOME.equals(0) if self._can_vanish else ZERO
        atom = where(zero * self.vanishes, 0, -math.inf)
        either = zero | self.vanishes if self._can_vanish else ZERO
        return Density(
            where(either, atom, exponent),
            where(either, 1, precision * (0.5 / math.pi)),
            where(either, atom, exponent - 0.5 * log(2 * math.pi * self.variance)),
        )

    def draw(self) -> Program:
        value = self.mean + sqrt(self.variance) * apply("normal_quantile", DRAW)
        return {OUTCOME.payload: where(self.vanishes, 0, exp(value) if self._logged else value)}

    def moments(self) -> Moments:
        level, spread = where(self.vanishes, 0, self.level), where(self.vanishes, 0, self.spread)
        return Moments(level, spread)

    def terms(self, location: Node, cross: Node, scale: Node) -> list[Term]:
        """From the information about the mean and the SD, both in units of the SD."""
        mean, sd = where(self.vanishes, 0, self.mean), where(self.vanishes, 0, sqrt(self.variance))
        parts = (location, mean, mean), (2 * cross, mean, sd), (scale, sd, sd)
        return [Term(where(self.vanishes, 0, w / self.variance), a, b) for w, a, b in parts]

    def information(self) -> list[Term]:
        return self.terms(ONE, ZERO, 2 * ONE)

    def stabilised(self, value: Node) -> Node:
        """On a scale where the error has about unit variance everywhere."""
        a, b = self._additive, self._proportional
        if self._can_vanish:
            return log(abs(value) + _VANISHING) / (a if self._logged else b)
        return value / a if b is ZERO else arcsinh(value * (b / a)) / b

    def rough_residual(self) -> Node:
        return self.stabilised(self.prediction) - self.stabilised(OUTCOME)
