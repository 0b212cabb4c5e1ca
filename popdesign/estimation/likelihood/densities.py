"""The conditional densities and curvatures that tell FOCE, FOCEI and Laplace apart."""

import math

from popdesign.model.graph import ZERO, Node, exp, maximum, minimum, where
from popdesign.model.layout import ROW_SLOTS
from popdesign.model.programs import Program
from popdesign.model.system import System, row
from popdesign.population import readouts
from popdesign.population.kinds.base import OUTCOME, Kind, Observed, Term
from popdesign.population.kinds.censored import Censored
from popdesign.population.kinds.normal import Normal
from popdesign.population.kinds.special import normal_tail_parts
from popdesign.population.readouts import FINE, ROUGH, added, fine, for_each_kind, gradient

# After ROUGH and FINE: `without_interaction` has HOLD, and `laplace` has HESSIAN.
HOLD = HESSIAN = FINE + 1
_HELD_VARIANCE = row(ROW_SLOTS)


class _Linearised(Censored):
    """A measured value curves as a normal one; a censored one as its log-probability does."""

    def information(self) -> list[Term]:
        censored, tails = ZERO, []
        for limit, side, excess in self._limits():
            past, z = side * (limit - OUTCOME) > 0, minimum(maximum(excess, -1e3), 30)
            exponent, factor = normal_tail_parts(z)
            hazard = exp(-0.5 * z * z - exponent) / (math.sqrt(2 * math.pi) * factor)
            tails.append(Term(where(past, hazard * (z + hazard), 0), excess, excess))
            censored = censored + past
        measured = Normal.information(self)
        return [t._replace(weight=where(censored, 0, t.weight)) for t in measured] + tails


class _Held(_Linearised):
    """Its residual variance is the typical subject's, whatever the random effects."""

    def _variance_at(self, level: Node) -> Node:
        return _HELD_VARIANCE


def _hold(kind: Kind) -> Program:
    assert isinstance(kind, Normal)
    return {_HELD_VARIANCE.payload: kind.spread}


def _held(kind: Kind) -> Program:
    return fine(_Held(kind.system, kind.observed, kind.index))


def _linearised(kind: Kind) -> Program:
    return fine(_Linearised(kind.system, kind.observed, kind.index))


def _hessian(kind: Kind) -> Program:
    objective = -kind.density().logarithm
    slopes = gradient(kind, objective)
    triangle = [node for i, slope in enumerate(slopes) for node in gradient(kind, slope)[: i + 1]]
    return added([objective, *slopes, *triangle]) | kind.remember(OUTCOME)


def without_interaction(system: System, observed: tuple[Observed, ...]) -> list[list[Program]]:
    rough = readouts.curvature(system, observed)[ROUGH]
    return [rough, *for_each_kind(system, observed, _held, _hold)]


def with_interaction(system: System, observed: tuple[Observed, ...]) -> list[list[Program]]:
    rough = readouts.curvature(system, observed)[ROUGH]
    return [rough, *for_each_kind(system, observed, _linearised)]


def laplace(system: System, observed: tuple[Observed, ...]) -> list[list[Program]]:
    return [*readouts.curvature(system, observed), *for_each_kind(system, observed, _hessian)]
