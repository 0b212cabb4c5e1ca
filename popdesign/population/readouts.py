"""The programs that turn a sample's prediction into densities, scores, draws and moments."""

import math
from collections.abc import Callable, Iterable

from popdesign.model.graph import ONE, Node, Symbol, apply, load, log, sqrt, total, where
from popdesign.model.layout import ACTIVE, ROW_SLOTS
from popdesign.model.programs import FLAG, Program, masked
from popdesign.model.system import System, control
from popdesign.population.kinds.base import OUTCOME, Kind, Observed, Term
from popdesign.population.kinds.censored import Censored
from popdesign.population.kinds.counts import Bernoulli, Binomial, NegativeBinomial, Poisson
from popdesign.population.kinds.event import Event
from popdesign.population.kinds.normal import Normal
from popdesign.population.kinds.ordinal import Ordinal

KINDS: dict[str, type[Kind]] = {
    "normal": Normal,
    "lognormal": Normal,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "ordinal": Ordinal,
    "time_to_event": Event,
}

# The readouts of `likelihood`, whose derivatives are by the quantities without a random effect.
DENSITY, DRAW, COMPLETE = range(3)
# DENSITY's totals: the density is exp(EXPONENT) * sqrt(1 + SQUARE). Scores follow.
EXPONENT, SQUARE, SCORES = range(3)
# The readouts of `curvature`, whose derivatives are by the random effects. Their totals, and
# COMPLETE's, are minus the log-density, its gradient and the information's lower triangle.
ROUGH, FINE = range(2)
# The slots that `moments` writes in each row. Gradients of the mean and of the log SD follow, then
# the mean's second derivatives if any were asked for.
MEAN, SD, SHARE, GRADIENTS = range(ROW_SLOTS, ROW_SLOTS + 4)


def kind_of(system: System, observed: Observed, index: int) -> Kind:
    limited = any(key in ("lloq", "uloq") for key, _ in observed.settings)
    return (Censored if limited else KINDS[observed.distribution])(system, observed, index)


def for_each_kind(
    system: System, observed: Iterable[Observed], *readouts: Callable[[Kind], Program]
) -> list[list[Program]]:
    """Each readout's program for each observation, sparing lanes that lack the sample."""
    kinds = [kind_of(system, one, index) for index, one in enumerate(observed)]
    return [[_if_active(readout(kind)) for kind in kinds] for readout in readouts]


def _if_active(program: Program) -> Program:
    active = control(ACTIVE)
    return masked(program, active) | ({FLAG: active & program[FLAG]} if FLAG in program else {})


def _total(index: int) -> Node:
    return load(Symbol("total", index))


def added(values: Iterable[Node]) -> Program:
    return {Symbol("total", i): _total(i) + value for i, value in enumerate(values)}


def gradient(kind: Kind, node: Node) -> list[Node]:
    calculus = kind.system.calculus
    return [calculus.derivative(node, by) for by in sorted(calculus.first)]


def _density(kind: Kind) -> Program:
    exponent, square, logarithm = kind.density()
    product = (1 + _total(SQUARE)) * square
    exponent += apply("exponent", product) * (0.5 * math.log(2)) + (square - square)  # keeps NaN
    sums = added([exponent, square, *gradient(kind, logarithm)])
    return sums | {Symbol("total", SQUARE): apply("mantissa", product) - 1} | kind.remember(OUTCOME)


def _draw(kind: Kind) -> Program:
    program = kind.draw()
    return program | kind.remember(program[OUTCOME.payload])


def quadratic(kind: Kind, objective: Node, terms: list[Term]) -> Program:
    """Adds an objective, its gradient, and the terms' matrix to the totals."""
    parts = [(weight, gradient(kind, a), gradient(kind, b)) for weight, a, b in terms]
    triangle = [
        total(
            w * a[i] * b[j] if a == b else 0.5 * w * (a[i] * b[j] + a[j] * b[i])
            for w, a, b in parts
        )
        for i in range(len(kind.system.calculus.first))
        for j in range(i + 1)
    ]
    return added([objective, *gradient(kind, objective), *triangle])


def fine(kind: Kind) -> Program:
    return quadratic(kind, -kind.density().logarithm, kind.information()) | kind.remember(OUTCOME)


def _rough(kind: Kind) -> Program:
    residual = kind.rough_residual()
    return quadratic(kind, 0.5 * residual * residual, [Term(ONE, residual, residual)])


def _moments(kind: Kind) -> Program:
    mean, variance, share = kind.moments()
    slopes = gradient(kind, mean)
    log_sd = where(variance > 0, 0.5 * log(variance), 0)
    values = [mean, sqrt(variance), share, *slopes, *gradient(kind, log_sd)]
    for random in sorted(kind.system.calculus.second):
        values += gradient(kind, slopes[random])
    return {Symbol("row", MEAN + i): value for i, value in enumerate(values)}


def likelihood(system: System, observed: tuple[Observed, ...]) -> list[list[Program]]:
    return for_each_kind(system, observed, _density, _draw, fine)


def curvature(system: System, observed: tuple[Observed, ...]) -> list[list[Program]]:
    return for_each_kind(system, observed, _rough, fine)


def moments(system: System, observed: tuple[Observed, ...]) -> list[list[Program]]:
    return for_each_kind(system, observed, _moments)
