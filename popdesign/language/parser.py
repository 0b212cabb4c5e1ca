"""Model text to checked equations."""

import re
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from popdesign.language.expressions import IDENTIFIER, excerpt, parse_expression
from popdesign.language.names import TIME, free_names
from popdesign.language.tree import Equations, Expression
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion

__all__ = ["free_names", "parse_expression", "parse_model"]

# Each group is named after the field of Equations that the statement fills.
_TARGET = re.compile(
    rf"""(?: d \s* / \s* dt \s* \( \s* (?P<rates>{IDENTIFIER}) \s* \)
           | lag \s* \( \s* (?P<lags>{IDENTIFIER}) \s* \)
           | bioavailability \s* \( \s* (?P<bioavailability>{IDENTIFIER}) \s* \)
           | (?P<initial>{IDENTIFIER}) \s* \( \s* 0 \s* \)
           | (?P<variables>{IDENTIFIER})
         ) \s* =""",
    re.VERBOSE,
)


class _Statement(NamedTuple):
    part: str
    name: str
    tree: Expression
    line: int
    text: str

    def refusal(self, problem: str) -> StudyError:
        return StudyError(f"model, line {self.line}: in '{excerpt(self.text)}': {problem}")


@lru_cache(maxsize=256)
def parse_model(text: str) -> Equations:
    """The equations of `text`, whose statements may come in any order."""
    limits.at_most(limits.MODEL_CHARACTERS, len(text), "characters in the model", "Shorten it.")
    statements = [_statement(line, source) for line, source in _logical_lines(text)]
    if not statements:
        raise StudyError("model: there is no equation. Write at least one, as in 'y = a + b * t'.")
    _refuse_repeats(statements)
    parts: dict[str, dict[str, Expression]] = {part: {} for part in _TARGET.groupindex}
    for statement in statements:
        parts[statement.part][statement.name] = statement.tree
    limits.at_most(limits.STATES, len(parts["rates"]), "states in the model", "Use fewer.")
    parts["variables"] = _in_dependency_order([s for s in statements if s.part == "variables"])
    equations = Equations(**parts)
    for statement in statements:
        if statement.part not in ("variables", "rates"):
            _check_state_property(statement, equations)
    return equations


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Statements with their first line. An open bracket or a last operator continues a line."""
    pieces: list[str] = []
    first = open_brackets = 0
    for number, line in enumerate(text.splitlines(), start=1):
        for piece in filter(None, map(str.strip, line.partition("#")[0].split(";"))):
            if pieces and (_TARGET.match(piece) and "==" not in piece):
                yield first, " ".join(pieces)  # unfinished: the parser says how
                pieces, open_brackets = [], 0
            first = first if pieces else number
            pieces.append(piece)
            open_brackets += piece.count("(") - piece.count(")")
            if open_brackets <= 0 and piece[-1] not in "+-*/^=,<>&|":
                yield first, " ".join(pieces)
                pieces, open_brackets = [], 0
    if pieces:
        yield first, " ".join(pieces)


def _statement(line: int, text: str) -> _Statement:
    target = _TARGET.match(text)
    if not target or not target.lastgroup:
        raise StudyError(
            f"model, line {line}: '{excerpt(text)}' is not a statement. Start it with 'name =', "
            "'d/dt(state) =', 'state(0) =', 'lag(state) =' or 'bioavailability(state) ='."
        )
    tree = parse_expression(text[target.end() :], f"model, line {line}")
    return _Statement(target.lastgroup, target[target.lastgroup], tree, line, text)


def _refuse_repeats(statements: list[_Statement]) -> None:
    lines: dict[tuple[str, str], int] = {}
    for statement in statements:
        if statement.name == TIME:
            raise statement.refusal("'t' is time and cannot be defined. Choose another name.")
        key = ("variables" if statement.part == "rates" else statement.part, statement.name)
        if key in lines:
            raise statement.refusal(
                f"'{statement.name}' is already defined on line {lines[key]}. Keep one definition."
            )
        lines[key] = statement.line


def _in_dependency_order(statements: list[_Statement]) -> dict[str, Expression]:
    by_name = {statement.name: statement for statement in statements}
    needs = {s.name: [name for name in free_names(s.tree) if name in by_name] for s in statements}
    try:
        return {name: by_name[name].tree for name in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise by_name[cycle[0]].refusal(
            f"'{cycle[0]}' depends on itself ({excerpt(' -> '.join(cycle))}). "
            "Give the new value a name of its own."
        ) from None


def _check_state_property(statement: _Statement, equations: Equations) -> None:
    """An initial value, a lag or a bioavailability belongs to a state and depends on none."""
    if statement.name not in equations.rates:
        raise statement.refusal(
            f"'{statement.name}' is not a state. {suggestion(statement.name, equations.rates)}"
        )
    for name in free_names(statement.tree, equations.variables):
        if name in equations.rates:
            raise statement.refusal(
                f"It depends on the state '{name}'. Use only parameters and covariates here."
            )
