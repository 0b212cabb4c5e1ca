"""Exact derivatives of graph nodes.

A value travels with its derivatives by the model's inputs; together they are its jet.
"""

import math
from collections.abc import Hashable, Iterable
from itertools import combinations_with_replacement

from popdesign.model.graph import ONE, ZERO, Node, Symbol, apply, in_order, load, where

INPUT = "input"
Wrt = tuple[int, ...]


def _of_symbol(node: Node, by: Hashable) -> Node:
    symbol = node.payload
    if symbol.group == INPUT or not isinstance(by, int):
        return ONE
    inputs = [key for key in node.varies if isinstance(key, int)]
    return load(symbol._replace(wrt=tuple(sorted((*symbol.wrt, by)))), inputs)


def _chain_rule(node: Node, slopes: list[Node]) -> Node:
    a, b, da, db = node.arguments[0], node.arguments[-1], slopes[0], slopes[-1]
    match node.operation:
        case "+":
            return da + db
        case "-":
            return da - db
        case "*":
            return da * b + a * db
        case "/":
            return (da - node * db) / b
        case "neg":
            return -da
        case "abs":
            return where(a < 0, -da, da)
        case "sqrt":
            return da * (0.5 / node)
        case "exp":
            return node * da
        case "log":
            return da / a
        case "sin":
            return apply("cos", a) * da
        case "cos":
            return -(apply("sin", a) * da)
        case "max":
            return where(a < b, db, da)
        case "min":
            return where(a > b, db, da)
        case "where":
            return where(a, slopes[1], db)
        case "scaled_tail":
            return (a * node - 1 / math.sqrt(2 * math.pi)) * da
    return ZERO  # steps and truth values


class Calculus:
    """Derivatives by the inputs in `first`; also second ones, where one input is in `second`."""

    def __init__(self, first: Iterable[int] = (), second: Iterable[int] = ()) -> None:
        self.first, self.second = frozenset(first), frozenset(second)
        self._known: dict[tuple[Node, Hashable], Node] = {}

    @property
    def order(self) -> int:
        return bool(self.first) + bool(self.second)

    def derivative(self, root: Node, by: Hashable) -> Node:
        """By an input's number, or by the Symbol of a state."""
        known = self._known
        for node in in_order([root], lambda n: by not in n.varies or (n, by) in known):
            if node.operation == "load":
                known[node, by] = _of_symbol(node, by)
            else:
                slopes = [known.get((argument, by), ZERO) for argument in node.arguments]
                known[node, by] = _chain_rule(node, slopes)
        return known.get((root, by), ZERO)

    def component(self, node: Node, wrt: Wrt) -> Node:
        for by in wrt:
            node = self.derivative(node, by)
        return node

    def components(self, varies: Iterable[Hashable]) -> list[Wrt]:
        """The parts of a jet that can differ from zero, the value first."""
        inputs = sorted(self.first.intersection(varies))
        pairs = combinations_with_replacement(inputs, 2)
        return [(), *((i,) for i in inputs), *(p for p in pairs if self.second.intersection(p))]

    def jet(self, target: Node, value: Node) -> dict[Symbol, Node]:
        """The stores that put `value` and its derivatives where `target` is loaded from."""
        return {
            target.payload._replace(wrt=wrt): self.component(value, wrt)
            for wrt in self.components(target.varies)
        }
