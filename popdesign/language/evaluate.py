"""The value of an expression in NumPy, for work that does not repay compiling."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from popdesign.language.tree import Expression, Name, Number

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "abs": np.abs,
    "floor": np.floor,
    "min": np.minimum,
    "max": np.maximum,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda p: np.log(p / (1 - p)),
    "ifelse": np.where,
}


def evaluate(
    expression: Expression,
    values: Mapping[str, Any],
    variables: Mapping[str, Expression] | None = None,
) -> np.ndarray:
    """The value of `expression`. Whatever depends on a name missing from `values` is NaN."""
    return evaluate_all([expression], values, variables or {})[0]


def evaluate_all(
    expressions: Iterable[Expression],
    values: Mapping[str, Any],
    variables: Mapping[str, Expression],
) -> list[np.ndarray]:
    known = dict(values)
    with np.errstate(all="ignore"):
        for name, tree in variables.items():
            known[name] = _value(tree, known)
        return [_value(expression, known) for expression in expressions]


def _value(node: Expression, known: Mapping[str, Any]) -> np.ndarray:
    if isinstance(node, Number):
        result = node.value
    elif isinstance(node, Name):
        result = known.get(node.name, np.nan)
    else:
        result = FUNCTIONS[node.function](*(_value(part, known) for part in node.arguments))
    return np.asarray(result, dtype=float)
