"""Expressions as a graph in which equal parts are one node.

Sharing gives common subexpressions for free, and lets equal rates be recognised by identity.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from popdesign.runtime.errors import ModelError


class Symbol(NamedTuple):
    """A value that a program reads or writes: one derivative of one member of a group."""

    group: str
    member: int = 0
    wrt: tuple[int, ...] = ()


def _operator(name: str, swap: bool = False) -> Callable[["Node", "Value"], "Node"]:
    return lambda a, b: apply(name, b, a) if swap else apply(name, a, b)


class Node:
    """`varies` holds what it can be differentiated by, and `groups` the groups it reads."""

    def __init__(self, operation: str, arguments: tuple["Node", ...], payload: Any) -> None:
        self.operation, self.arguments, self.payload = operation, arguments, payload
        self.varies: frozenset[Hashable] = frozenset().union(*(a.varies for a in arguments))
        self.groups: frozenset[str] = frozenset().union(*(a.groups for a in arguments))

    __add__, __radd__ = _operator("+"), _operator("+", swap=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swap=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swap=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __and__, __or__ = _operator("and"), _operator("or")

    def __truediv__(self, other: "Value") -> "Node":
        return self * apply("/", 1.0, other)  # a reciprocal can be shared and hoisted

    def __rtruediv__(self, other: "Value") -> "Node":
        return other * apply("/", 1.0, self)

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __invert__(self) -> "Node":
        return apply("not", self)

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def equals(self, other: "Value") -> "Node":
        return apply("==", self, other)

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"


Value = Node | float
_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_allowance = [math.inf, math.inf]  # what is left, of what


def allow_nodes(count: int) -> None:
    """Refuse a model that makes more than this many from now on."""
    _allowance[:] = count, count


def _shared(key: Hashable, operation: str, arguments: tuple[Node, ...], payload: Any) -> Node:
    node = _nodes.get(key)
    if node is None:
        _allowance[0] -= 1
        if _allowance[0] < 0:
            raise ModelError(
                f"model: with its derivatives it takes over {_allowance[1]:,} operations, too many "
                "to compile. Use fewer states or random effects, or list parameters under fixed."
            )
        node = _nodes[key] = Node(operation, arguments, payload)
    return node


def constant(value: Value) -> Node:
    if isinstance(value, Node):
        return value
    number = float(value) + 0.0  # no negative zero
    return _shared(repr(number), "constant", (), number)


def load(symbol: Symbol, varies: Iterable[Hashable] = ()) -> Node:
    varies = frozenset(varies)
    node = _shared((symbol, varies), "load", (), symbol)
    node.varies, node.groups = varies, frozenset([symbol.group])
    return node


ZERO, ONE, _MINUS_ONE, NAN = constant(0), constant(1), constant(-1), constant(math.nan)

_FOLDS: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}
_FOLDS.update(neg=operator.neg, abs=abs, exp=math.exp, log=math.log, sqrt=math.sqrt, hold=float)
_FOLDS["not"] = operator.not_


def _folded(operation: str, arguments: tuple[Node, ...]) -> Node | None:
    if operation not in _FOLDS or not all(a.is_constant for a in arguments):
        return None
    try:
        return constant(_FOLDS[operation](*(a.payload for a in arguments)))
    except (ArithmeticError, ValueError):
        return None  # the processor will give infinity or NaN


def _simplified_product(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if factor is ZERO:
            return ZERO
        if factor is ONE:
            return other
        if factor is _MINUS_ONE:
            return -other
        if factor.operation == "neg":
            return -(factor.arguments[0] * other)
    return None


def _simplified(operation: str, arguments: tuple[Node, ...]) -> Node | None:
    first, last = arguments[0], arguments[-1]
    match operation:
        case "+" if first is ZERO:
            return last
        case "+" | "-" if last is ZERO:
            return first
        case "-" if first is ZERO:
            return -last
        case "*":
            return _simplified_product(first, last)
        case "neg" if first.operation == "neg":
            return first.arguments[0]
        case "where" if first.is_constant or arguments[1] is last:
            return last if first is ZERO else arguments[1]
    return None


def apply(operation: str, *values: Value) -> Node:
    """One of the operations of `runtime.vector_math`."""
    arguments = tuple(map(constant, values))
    node = _folded(operation, arguments) or _simplified(operation, arguments)
    return node or _shared((operation, *map(id, arguments)), operation, arguments, None)


def _function(operation: str) -> Callable[..., Node]:
    return lambda *values: apply(operation, *values)


exp, log, sqrt, where, maximum, minimum = map(
    _function, ("exp", "log", "sqrt", "where", "max", "min")
)


def hold(value: Value) -> Node:
    """The value, with no derivative."""
    node = apply("hold", value)
    node.varies = frozenset()
    return node


def total(values: Iterable[Value]) -> Node:
    return sum(map(constant, values), ZERO)


def whole_power(base: Node, exponent: int) -> Node:
    if exponent < 0:
        return 1.0 / whole_power(base, -exponent)
    if exponent == 0:
        return ONE
    half = whole_power(base, exponent // 2)
    return half * half * (base if exponent % 2 else ONE)


def in_order(roots: Iterable[Node], skip: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes under `roots`, each after its arguments, stopping at those to `skip`."""
    ordered: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            ordered[node] = None
        elif node not in ordered and not skip(node):
            stack.append((node, True))
            stack.extend((argument, False) for argument in reversed(node.arguments))
    return list(ordered)


def rewritten(roots: Iterable[Node], replace: Callable[[Node], Node | None]) -> list[Node]:
    """The roots with every node that `replace` answers for swapped for its answer."""
    roots, new = list(roots), dict[Node, Node]()
    for node in in_order(roots):
        arguments = [new[argument] for argument in node.arguments]
        rebuilt = apply(node.operation, *arguments) if arguments else node
        new[node] = replace(rebuilt) or rebuilt
    return [new[root] for root in roots]


def substituted(root: Node, replacements: dict[Node, Node]) -> Node:
    return rewritten([root], replacements.get)[0]


def is_affine(root: Node, group: str) -> bool:
    """Whether it is a sum of constants and multiples of the group's members."""
    for node in in_order([root], lambda n: group not in n.groups):
        involved = [group in argument.groups for argument in node.arguments]
        if node.operation in ("load", "+", "-", "neg"):
            continue
        if not {"*": not all(involved), "where": not involved[0]}.get(node.operation):
            return False
    return True
