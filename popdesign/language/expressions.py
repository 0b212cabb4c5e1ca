"""The text of one expression to its tree."""

import math
from functools import cache, lru_cache, reduce
from typing import NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from popdesign.language.tree import Call, Expression, Name, Number
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion

IDENTIFIER = r"[^\W\d]\w*"
ORDERINGS = ("<", "<=", ">", ">=")
COMPARISONS = (*ORDERINGS, "==", "!=")
ARGUMENT_COUNTS = {
    **dict.fromkeys(("exp", "log", "log10", "sqrt", "abs", "floor", "expit", "logit"), 1),
    "sin": 1,
    "cos": 1,
    "min": 2,
    "max": 2,
    "ifelse": 3,
}

_GRAMMAR = rf"""
?start: either
?either: both | either _OR both
?both: comparison | both _AND comparison
?comparison: sum (COMPARE sum)*
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product TIMES signed -> binary
?signed: power | MINUS signed -> negative | PLUS signed -> positive
?power: atom | atom _POWER signed
?atom: NUMBER -> number
     | NAME -> name
     | NAME "(" either ("," either)* ")" -> call
     | "(" either ")"

_OR.2: /or\b|\|\|?/
_AND.2: /and\b|&&?/
_POWER.2: "^" | "**"
COMPARE: /[<>]=?|[=!]=/
PLUS: "+"
MINUS: "-"
TIMES: "*" | "/"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /{IDENTIFIER}/
%ignore /\s+/
"""


class _Node(NamedTuple):
    """A tree with its depth, so that too deep a tree is refused before anything recurses on it."""

    tree: Expression
    depth: int = 0


def _apply(function: str, *nodes: _Node) -> _Node:
    depth = 1 + max(node.depth for node in nodes)
    limits.at_most(
        limits.NESTING, depth, "nested operations", "Give parts of it names of their own."
    )
    return _Node(Call(function, tuple(node.tree for node in nodes)), depth)


def _truth(node: _Node) -> _Node:
    if isinstance(node.tree, Call) and node.tree.function in COMPARISONS:
        return node
    return _apply("!=", node, _Node(Number(0.0)))


@v_args(inline=True)
class _Builder(Transformer):
    def number(self, token: Token) -> _Node:
        if not math.isfinite(float(token)):
            raise StudyError(f"{token[:30]} is too large a number.")
        return _Node(Number(float(token)))

    def name(self, token: Token) -> _Node:
        return _Node(Name(str(token)))

    def binary(self, left: _Node, operator: Token, right: _Node) -> _Node:
        return _apply(str(operator), left, right)

    def power(self, base: _Node, exponent: _Node) -> _Node:
        return _apply("^", base, exponent)

    def positive(self, _: Token, node: _Node) -> _Node:
        return node

    def negative(self, _: Token, node: _Node) -> _Node:
        if isinstance(node.tree, Number):
            return _Node(Number(-node.tree.value))
        return _apply("neg", node)

    def either(self, left: _Node, right: _Node) -> _Node:
        return _truth(_apply("+", _truth(left), _truth(right)))

    def both(self, left: _Node, right: _Node) -> _Node:
        return _apply("*", _truth(left), _truth(right))

    def comparison(self, *parts: _Node) -> _Node:
        """`a < b < c` means `a < b and b < c`."""
        links = zip(parts[:-1:2], parts[1::2], parts[2::2], strict=True)
        tests = [_apply(str(operator), left, right) for left, operator, right in links]
        return reduce(lambda left, right: _apply("*", left, right), tests)

    def call(self, token: Token, *arguments: _Node) -> _Node:
        function = str(token)
        if function not in ARGUMENT_COUNTS:
            advice = "Write log." if function == "ln" else suggestion(function, ARGUMENT_COUNTS)
            raise StudyError(f"'{function}' is not a function. {advice}")
        if function in ("min", "max") and len(arguments) > 2:
            return reduce(lambda left, right: _apply(function, left, right), arguments)
        if len(arguments) != ARGUMENT_COUNTS[function]:
            raise StudyError(
                f"{function} takes {ARGUMENT_COUNTS[function]} argument(s), not {len(arguments)}."
            )
        return _apply(function, *arguments)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


def _complaint(error: UnexpectedCharacters | UnexpectedToken) -> str:
    if isinstance(error, UnexpectedCharacters):
        return f"'{error.char}' has no meaning here. Remove or replace it."
    if error.token.type == "$END":
        return "The expression ends too early. Look for a missing bracket or operand."
    return f"'{error.token[:30]}' is not expected here. Look for a missing operator or bracket."


def excerpt(text: str) -> str:
    """`text` on one line, short enough for a message."""
    line = " ".join(text.split())
    return line if len(line) <= 80 else f"{line[:77]}..."


@lru_cache(maxsize=4096)
def parse_expression(text: str, place: str = "expression") -> Expression:
    """The tree of `text`. `place` starts the message of any StudyError."""
    try:
        limits.at_most(limits.MODEL_CHARACTERS, len(text), "characters", "Shorten it.")
        return _parser().parse(text).tree  # type: ignore[attr-defined]
    except (UnexpectedCharacters, UnexpectedToken) as error:
        problem = _complaint(error)
    except StudyError as error:
        problem = str(error)
    raise StudyError(f"{place}: in '{excerpt(text)}': {problem}")
