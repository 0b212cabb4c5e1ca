"""Runs abbreviated code on symbols, so that assignments in turn become equations.

What has no counterpart becomes a name of its own, and is refused only if the model needs it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from popdesign.language.tree import Expression, Name, Number
from popdesign.runtime.errors import StudyError
from popdesign.study.nonmem.program import ONE, ZERO, call
from popdesign.study.nonmem.records import members

_OPERATORS = {
    **{"add_op": "+", "sub_op": "-", "mul_op": "*", "div_op": "/", "pow_op": "^"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"land": "*", "lor": "max"},
}
# The protected functions differ from the plain ones only outside their domains.
_FUNCTIONS = {
    **{name: name for name in ("exp", "log", "log10", "sqrt", "abs", "sin", "cos")},
    **{f"p{name}": name for name in ("exp", "log", "log10", "sqrt")},
}


def _subtrees(node: Any, *rules: str) -> Iterator[Any]:
    for child in node.children:
        if hasattr(child, "children") and (not rules or child.rule in rules):
            yield child


def _spelling(node: Any) -> str:
    return "".join(str(node).partition(";")[0].upper().split()).replace("ERR(", "EPS(")


class Machine:
    """`current` holds what each NONMEM name stands for now; `variables` every value assigned."""

    def __init__(self, given: Mapping[str, Expression], replacements: Mapping[str, str]) -> None:
        self.current = dict(given)
        self.variables: dict[str, Expression] = {}
        self._replacements = replacements

    def value(self, name: str) -> Expression:
        return self.current.get(name, Name(name))

    def assign(self, name: str, tree: Expression) -> None:
        version = f"{name}#{len(self.variables)}"
        self.variables[version] = tree
        self.current[name] = tree if isinstance(tree, Number) else Name(version)

    def run(self, block: Any) -> None:
        for child in _subtrees(block, "statement", "verbatim"):
            for node in [child] if child.rule == "verbatim" else _subtrees(child):
                self._statement(node)

    def _statement(self, node: Any) -> None:
        if node.rule == "assignment":
            target, expression = _subtrees(node)
            self.assign(self._name(target), self._expression(expression))
        elif node.rule == "logical_if":
            self._branch([node])
        elif node.rule == "block_if":
            self._branch(
                list(_subtrees(node, "block_if_start", "block_if_elseif", "block_if_else"))
            )
        elif node.rule == "while":
            before = dict(self.current)
            self.run(node)
            for name in self._changed_since(before):
                self.current[name] = Name(f"DO WHILE (which sets {name})")
        elif node.rule in ("call", "verbatim"):
            raise StudyError(
                f"The Fortran line '{str(node).strip()[:60]}' cannot be translated. Remove it."
            )

    def _branch(self, clauses: list[Any]) -> None:
        """Runs the first clause and the remaining ones apart, then joins what they assigned."""
        if not clauses:
            return
        test = next((self._expression(c) for c in _subtrees(clauses[0], "bool_expr")), ONE)
        before = dict(self.current)
        if test != ZERO:
            self._clause(clauses[0])
        if isinstance(test, Number):
            return None if test.value else self._branch(clauses[1:])
        changed, taken, self.current = self._changed_since(before), self.current, dict(before)
        self._branch(clauses[1:])
        for name in dict.fromkeys(changed + self._changed_since(before)):
            chosen, other = taken.get(name, ZERO), self.current.get(name, ZERO)
            self.assign(name, call("ifelse", test, chosen, other))

    def _clause(self, clause: Any) -> None:
        self.run(clause)
        for node in _subtrees(clause, "assignment", "call"):
            self._statement(node)

    def _changed_since(self, before: Mapping[str, Expression]) -> list[str]:
        return [name for name, value in self.current.items() if before.get(name) != value]

    def _name(self, node: Any) -> str:
        return self._replacements.get(_spelling(node), _spelling(node))

    def _expression(self, node: Any) -> Expression:
        parts = list(_subtrees(node))
        if node.rule == "number":
            return Number(float(_spelling(node).replace("D", "E")))
        if node.rule == "symbol":
            return self._symbol(node)
        if node.rule == "img":
            return self._function(parts[0].rule, [self._expression(part) for part in parts[1:]])
        if node.rule == "instruction_infix":
            return self._infix(*parts)
        operand = self._expression(parts[-1])
        if parts[0].rule == "lnot":
            return call("==", operand, ZERO)
        return call("neg", operand) if parts[0].rule == "neg_op" else operand

    def _symbol(self, node: Any) -> Expression:
        """After REPLACE ETA(OCC_CL)=ETA(5,7), the data item OCC picks the first or the second."""
        choices = members(self._name(node))
        if len(choices) == 1 or _spelling(node) not in self._replacements:
            return self.value(self._name(node))
        words = _spelling(node).partition("(")[2].rstrip(")").split("_")
        item = self.value(next((word for word in words if word in self.current), words[0]))
        result: Expression = ZERO
        for number, choice in reversed(list(enumerate(choices, start=1))):
            result = call(
                "ifelse", call("==", item, Number(float(number))), self.value(choice), result
            )
        return result

    def _infix(self, left: Any, operator: Any, right: Any) -> Expression:
        first, second = self._expression(left), self._expression(right)
        if operator.rule == "pow_op" and left.rule == "number" and _spelling(left)[0] == "-":
            return call("neg", call("^", call("neg", first), second))  # -2**X is -(2**X)
        return call(_OPERATORS[operator.rule], first, second)

    def _function(self, name: str, arguments: list[Expression]) -> Expression:
        if name in _FUNCTIONS:
            return call(_FUNCTIONS[name], *arguments)
        if name == "int":
            return _truncated(arguments[0])
        if name == "mod":
            whole = _truncated(call("/", *arguments))
            return call("-", arguments[0], call("*", arguments[1], whole))
        return Name(f"The function {'GAMLN' if name == 'loggamma' else name.upper()}")


def _truncated(value: Expression) -> Expression:
    toward_zero = call("neg", call("floor", call("neg", value)))
    return call("ifelse", call("<", value, ZERO), toward_zero, call("floor", value))
