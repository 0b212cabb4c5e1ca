"""What a kind of observation must supply, as graph nodes."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from popdesign.model.graph import NAN, ONE, Node, exp, is_affine, log, maximum, where
from popdesign.model.layout import OBSERVED, ROW_SLOTS, UNIFORM
from popdesign.model.programs import FLAG, Program
from popdesign.model.system import System, model_input, row
from popdesign.population.kinds.special import LEAST_CHANCE

OUTCOME, DRAW = row(OBSERVED), row(UNIFORM)
SCRATCH = row(ROW_SLOTS), row(ROW_SLOTS + 1)  # zero before a draw starts
_LARGEST_COUNT = 1e7


class Observed(NamedTuple):
    """The structure of one observation."""

    distribution: str
    variables: tuple[str, ...]
    settings: tuple[tuple[str, int], ...]  # each numeric key that was given, and its input
    combine: str | None


class Density(NamedTuple):
    """exp(exponent) * sqrt(square). Squares are multiplied up, which saves a logarithm a row."""

    exponent: Node
    square: Node
    logarithm: Node


def density(exponent: Node, factor: Node) -> Density:
    factor = where(factor >= 0, factor, NAN)
    return Density(exponent, factor * factor, exponent + log(maximum(factor, LEAST_CHANCE)))


class Term(NamedTuple):
    """weight * grad(left) * grad(right)', made symmetric: one part of a row's information."""

    weight: Node
    left: Node
    right: Node


class Moments(NamedTuple):
    mean: Node
    variance: Node
    share: Node = ONE  # of a full sample's information, as first order counts it


class Kind(ABC):
    def __init__(self, system: System, observed: Observed, index: int) -> None:
        self.system, self.observed, self.index = system, observed, index
        self.prediction = system.variable(observed.variables[0])
        self.settings = {key: model_input(i) for key, i in observed.settings}
        if not self._is_drowned_when_small():
            for name in observed.variables:
                system.watch(system.variable(name))

    def _is_drowned_when_small(self) -> bool:
        additive = any(key.startswith("additive") for key in self.settings)
        normal = self.observed.distribution == "normal"
        return normal and additive and is_affine(self.prediction, "state")

    @abstractmethod
    def density(self) -> Density:
        """Of the row's outcome, given the subject's parameters and earlier rows."""

    @abstractmethod
    def draw(self) -> Program:
        """Stores an outcome. It is called again for as long as it raises its flag."""

    @abstractmethod
    def moments(self) -> Moments: ...

    def information(self) -> list[Term]:
        mean, variance, _ = self.moments()
        return [Term(where(variance > 0, 1 / variance, 0), mean, mean)]

    @abstractmethod
    def rough_residual(self) -> Node:
        """Of about unit variance, and with a square that is easy to minimise from afar."""

    def remember(self, outcome: Node) -> Program:
        """What later rows need of this one."""
        return {}


class Discrete(Kind):
    """Outcomes 0, 1, 2, ..., drawn by adding up their probabilities."""

    def largest(self) -> Node | float:
        return _LARGEST_COUNT

    def draw(self) -> Program:
        reached = SCRATCH[0] + exp(self.density().logarithm)
        more = (reached < DRAW) & (self.largest() > OUTCOME)
        return {
            OUTCOME.payload: OUTCOME + more,
            SCRATCH[0].payload: where(more, reached, SCRATCH[0]),
            FLAG: more,
        }
