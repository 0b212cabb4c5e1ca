"""The model language's trees as graph nodes."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

from popdesign.language.expressions import COMPARISONS
from popdesign.language.tree import Equations, Expression, Name, Number
from popdesign.model.derivatives import INPUT
from popdesign.model.graph import (
    NAN,
    ONE,
    Node,
    apply,
    constant,
    exp,
    in_order,
    log,
    sqrt,
    where,
    whole_power,
)

_LARGEST_WHOLE_POWER = 64


def _keeping_nan(value: Node, *arguments: Node) -> Node:
    """A failure must not vanish in a comparison or a choice."""
    return reduce(lambda kept, a: where(apply("!=", a, a), NAN, kept), arguments, value)


def _choice(operation: str, a: Node, b: Node) -> Node:
    return _keeping_nan(apply(operation, a, b), a, b)


def _divide(a: Node, b: Node) -> Node:
    # Times and covariates are often compared after a division, which must then round as typed.
    quotient = a / b if a.varies or b.varies else apply("/", a, b)
    if not _may_be_infinite(b) or any(_cofactor(a, p) for p in b.arguments if p is not ONE):
        return quotient
    return where(_is_endless(b) & a.equals(a) & ~_is_endless(a * a), 0, quotient)


def _is_endless(node: Node) -> Node:
    """Over 1e200, where derivatives may overflow. An inequality would count as a jump."""
    return (node * 1e108).equals(math.inf)


def _may_be_infinite(node: Node) -> bool:
    """As 1 + ec50 / conc is at the start. Its reciprocal is then 0, and so are its derivatives."""
    return (
        node.operation == "+"
        and ONE in node.arguments
        and any(n.operation in ("/", "log") and n.groups - {INPUT} for n in in_order([node]))
    )


def _cofactor(product: Node, factor: Node, depth: int = 3) -> Node | None:
    if product is factor:
        return ONE
    if product.operation == "*" and depth:
        for inner, other in (product.arguments, product.arguments[::-1]):
            if found := _cofactor(inner, factor, depth - 1):
                return found * other
    return None


def _reciprocals(product: Node, depth: int = 3) -> list[Node]:
    if product.operation == "*" and depth:
        return [found for part in product.arguments for found in _reciprocals(part, depth - 1)]
    return [product] if product.operation == "/" and product.arguments[0] is ONE else []


def complement(share: Node) -> Node:
    """1 - share. Where that is m * a / (a + b), no digits are lost as it nears 1."""
    for reciprocal in _reciprocals(share):
        whole, numerator = reciprocal.arguments[1], _cofactor(share, reciprocal)
        if numerator and whole.operation == "+":
            for part, rest in (whole.arguments, whole.arguments[::-1]):
                if most := _cofactor(numerator, part):
                    return ((1 - most) * part + rest) * reciprocal
    return 1 - share


def _floor(x: Node) -> Node:
    return apply("floor", x + 1e-14 * abs(x))  # 0.9 / 0.3 is 3


def floored(node: Node) -> Node:
    """What a model took the floor of."""
    return next(iter(node.arguments[0].arguments), node.arguments[0])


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
    **{name: partial(apply, name) for name in ("+", "*", "neg", "abs", "exp", "log", "sin", "cos")},
    **{name: partial(_choice, name) for name in (*COMPARISONS, "min", "max")},
    "-": lambda a, b: complement(b) if a is ONE else a - b,
    "/": _divide,
    "^": power,
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "sqrt": lambda x: where(x.equals(0), 0, sqrt(x)),
    "floor": _floor,
    "expit": expit,
    "logit": lambda x: log(x / complement(x)),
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
