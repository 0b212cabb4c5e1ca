"""Equations under translation: variables that are each assigned once, and what they feed."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from popdesign.language.evaluate import evaluate
from popdesign.language.names import free_names
from popdesign.language.tree import Call, Expression, Name, Number

ZERO, ONE = Number(0.0), Number(1.0)


def call(function: str, *arguments: Expression) -> Expression:
    """A Call, or something simpler that equals it."""
    node = Call(function, arguments)
    if all(isinstance(argument, Number) for argument in arguments):
        value = float(evaluate(node, {}))
        return Number(value + 0.0) if math.isfinite(value) else node
    parts: tuple[Any, ...] = (function, *arguments)
    match parts:
        case "ifelse", Number(test), chosen, other:
            return chosen if test else other
        case "ifelse", _, chosen, other if chosen == other:
            return chosen
        case "ifelse", test, Call("ifelse", (again, chosen, _)), other if again == test:
            return call("ifelse", test, chosen, other)
        case "ifelse", test, chosen, Call("ifelse", (again, _, other)) if again == test:
            return call("ifelse", test, chosen, other)
        case ("*" | "/", Number(0.0), _) | ("*", _, Number(0.0)):
            return ZERO
        case ("+", Number(0.0), kept) | ("+" | "-", kept, Number(0.0)):
            return kept
        case ("*", Number(1.0), kept) | ("*" | "/" | "^", kept, Number(1.0)):
            return kept
        case "-", Number(0.0), negated:
            return call("neg", negated)
        case "neg", Call("*" | "/" as operator, (first, second)):
            return call(operator, call("neg", first), second)
        case "exp", Call("log", (kept,)):
            return kept
    return node


def substituted(node: Expression, lookup: Callable[[str], Expression | None]) -> Expression:
    if isinstance(node, Call):
        return call(node.function, *(substituted(part, lookup) for part in node.arguments))
    return (lookup(node.name) if isinstance(node, Name) else None) or node


@dataclass(frozen=True)
class Program:
    """A variable is named `NAME#version`. `aliases` remembers what each input was copied to."""

    variables: Mapping[str, Expression]
    outputs: Mapping[str, Expression]
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return free_names(self.outputs.values(), self.variables)

    def with_outputs(self, outputs: Mapping[str, Expression]) -> "Program":
        return replace(self, outputs=outputs).bound({})

    def bound(self, values: Mapping[str, Expression]) -> "Program":
        """With some inputs replaced; then without constants, copies of inputs and unused code."""
        known, aliases = dict(values), dict(self.aliases)
        variables: dict[str, Expression] = {}
        for name, tree in self.variables.items():
            tree = _without_round_trip(substituted(tree, known.get), variables)
            if isinstance(tree, Call) or (isinstance(tree, Name) and tree.name in variables):
                variables[name] = tree
                continue
            known[name] = tree
            if isinstance(tree, Name):
                aliases[tree.name] = (*aliases.get(tree.name, ()), name.partition("#")[0])
        outputs = {key: substituted(tree, known.get) for key, tree in self.outputs.items()}
        return Program(variables, outputs, aliases).pruned()

    def pruned(self) -> "Program":
        return replace(self, variables=_used(self.variables, self.outputs))

    def renamed(self, names: Mapping[str, str]) -> "Program":
        lookup = {old: Name(new) for old, new in names.items()}.get
        return replace(
            self,
            variables={names.get(n, n): substituted(t, lookup) for n, t in self.variables.items()},
            outputs={key: substituted(tree, lookup) for key, tree in self.outputs.items()},
        )

    def constants_beside(self, name: str, functions: tuple[str, ...]) -> list[float]:
        """The numbers that an input meets as the other operand of one of `functions`."""
        trees = [*self.variables.values(), *self.outputs.values()]
        found = [
            operand.value
            for node in (node for tree in trees for node in _calls(tree))
            if node.function in functions and Name(name) in node.arguments
            for operand in node.arguments
            if isinstance(operand, Number)
        ]
        return list(dict.fromkeys(found))


def _calls(node: Expression) -> Iterator[Call]:
    if isinstance(node, Call):
        yield node
        for argument in node.arguments:
            yield from _calls(argument)


def _without_round_trip(tree: Expression, variables: Mapping[str, Expression]) -> Expression:
    """MU-referencing leaves exp(MU) with MU = log(x), which is x."""
    match tree:
        case Call("exp", (Name(name),)):
            match variables.get(name):
                case Call("log", (inner,)):
                    return inner
    return tree


def _used(
    variables: Mapping[str, Expression], outputs: Mapping[str, Expression]
) -> dict[str, Expression]:
    needed = set(free_names(outputs.values()))
    for name in reversed(list(variables)):
        needed.update(free_names(variables[name]) if name in needed else ())
    return {name: tree for name, tree in variables.items() if name in needed}
