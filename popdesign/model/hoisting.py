"""Moving work out of programs that run often, into ones that run when its inputs change."""

from collections.abc import Callable, Iterable

from popdesign.model.graph import Node, Symbol, in_order
from popdesign.model.layout import STAGE_SLOTS
from popdesign.model.programs import Program

Kept = dict[Node, Symbol]  # what a program loads and does not compute
_CONSTANT_GROUPS = frozenset(["input", "covariate"])


def _frontier(programs: Iterable[Program], is_early: Callable[[Node], bool]) -> list[Node]:
    """The computed nodes that can be had early, and that later work needs."""
    roots = [node for program in programs for node in program.values()]
    used = [argument for node in in_order(roots, is_early) for argument in node.arguments]
    return [node for node in dict.fromkeys(roots + used) if node.arguments and is_early(node)]


def hoisted(given: dict[str, Program]) -> tuple[dict[str, Program], dict[str, Kept]]:
    """The programs with the new ones, and what each finds ready."""
    programs, kept = dict(given), dict[str, Kept]({name: {} for name in given})

    def move(
        name: str, users: list[str], is_early: Callable[[Node], bool], group: str, first: int = 0
    ) -> None:
        kept[name] = dict(kept[users[0]])
        nodes = (
            n for n in _frontier(map(given.__getitem__, users), is_early) if n not in kept[name]
        )
        moved = {node: Symbol(group, i) for i, node in enumerate(nodes, first)}
        programs[name] = {symbol: node for node, symbol in moved.items()}
        for user in users:
            kept[user] |= moved

    move("setup", list(given), lambda node: node.groups <= _CONSTANT_GROUPS, "hoisted")
    if "solve" in given:
        move("factor", ["solve"], lambda node: "slope" not in node.groups, "factored")
    if "driven" in given:
        changing = {"stage", "state"}
        move("amplitudes", ["driven", "leading"], lambda n: not n.groups & changing, "amplitude")
        move("forcing", ["driven"], lambda node: "state" not in node.groups, "stage", STAGE_SLOTS)
    return programs, kept
