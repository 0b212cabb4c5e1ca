"""An expression tree as text that parses back to it."""

from popdesign.language.expressions import COMPARISONS
from popdesign.language.tree import Call, Expression, Name, Number

_SIGNED, _ATOM = 3, 5
_BINDING = {**dict.fromkeys(COMPARISONS, 0), "+": 1, "-": 1, "*": 2, "/": 2, "neg": _SIGNED, "^": 4}


def expression_text(node: Expression) -> str:
    if isinstance(node, Number):
        return repr(node.value).removesuffix(".0")
    if isinstance(node, Name):
        return node.name
    if node.function not in _BINDING:
        return f"{node.function}({', '.join(map(expression_text, node.arguments))})"
    if node.function == "neg":
        return f"-{_operand(node.arguments[0], _SIGNED + 1)}"
    left, right = node.arguments
    if node.function == "^":
        return f"{_operand(left, _ATOM)}^{_operand(right, _SIGNED)}"
    binding = _BINDING[node.function]
    return f"{_operand(left, max(binding, 1))} {node.function} {_operand(right, binding + 1)}"


def _operand(node: Expression, least: int) -> str:
    """The text of `node`, in brackets if it binds less tightly than `least`."""
    text = expression_text(node)
    if isinstance(node, Call):
        binding = _BINDING.get(node.function, _ATOM)
    else:
        binding = _SIGNED if text.startswith("-") else _ATOM
    return text if binding >= least else f"({text})"
