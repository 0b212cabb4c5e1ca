"""The model language's trees as graph nodes."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

from popdesign.language.tree import Equations, Expression, Name, Number
from popdesign.model.graph import NAN, Node, apply, constant, exp, log, sqrt, where, whole_power

_LARGEST_WHOLE_POWER = 64
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def _keeping_nan(value: Node, *arguments: Node) -> Node:
    """A failure must not vanish in a comparison or a choice."""
    return reduce(lambda kept, a: where(apply("!=", a, a), NAN, kept), arguments, value)


def _choice(operation: str, a: Node, b: Node) -> Node:
    return _keeping_nan(apply(operation, a, b), a, b)


def _divide(a: Node, b: Node) -> Node:
    # Times and covariates are often compared after a division, which must then round as typed.
    return a / b if a.varies or b.varies else apply("/", a, b)


def power(base: Node, exponent: Node) -> Node:
    if exponent.is_constant and exponent.payload in range(
        -_LARGEST_WHOLE_POWER, _LARGEST_WHOLE_POWER + 1
    ):
        return whole_power(base, int(exponent.payload))
    positive = where(exponent.equals(1), base, 0)
    at_zero = where(exponent > 0, positive, where(exponent < 0, math.inf, 1))
    return where(base.equals(0), at_zero, exp(exponent * log(base)))


def expit(x: Node) -> Node:
    return 1 / (1 + exp(-apply("max", x, -700)))


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, name) for name in ("+", "-", "*", "neg", "abs", "exp", "log")},
    **{name: partial(_choice, name) for name in (*COMPARISONS, "min", "max")},
    "/": _divide,
    "^": power,
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "sqrt": lambda x: where(x.equals(0), 0, sqrt(x)),
    "floor": lambda x: apply("floor", x + 1e-14 * abs(x)),  # 0.9 / 0.3 is 3
    "expit": expit,
    "logit": lambda x: log(x / (1 - x)),
    "ifelse": lambda test, yes, no: _keeping_nan(where(test, yes, no), test),
}


class Scope:
    """The model's variables, given nodes for `t`, the parameters, covariates and states."""

    def __init__(self, equations: Equations, names: Mapping[str, Node]) -> None:
        self._names = dict(names)
        for name, expression in equations.variables.items():
            self._names[name] = self.evaluate(expression)

    def __getitem__(self, name: str) -> Node:
        return self._names[name]

    def evaluate(self, expression: Expression) -> Node:
        if isinstance(expression, Number):
            return constant(expression.value)
        if isinstance(expression, Name):
            return self._names[expression.name]
        return _FUNCTIONS[expression.function](*map(self.evaluate, expression.arguments))
