"""Programs as plain lists of instructions on numbered slots."""

from popdesign.model.graph import Node, Symbol, in_order
from popdesign.model.hoisting import Kept
from popdesign.model.layout import Instruction
from popdesign.model.programs import FLAG, Program
from popdesign.model.system import System


def _interleaved(listed: list[Instruction], stores: list[Instruction]) -> list[Instruction]:
    """Each store as early as may be, to free its register, but after its slot was last read."""
    last_read = {step[1:]: i for i, step in enumerate(listed) if step[0] == "load"}
    places = [max(store[-1], last_read.get(store[1:-1], 0)) + 0.5 for store in stores]
    placed = [*enumerate(listed), *zip(places, stores, strict=True)]
    return [step for _, step in sorted(placed, key=lambda pair: pair[0])]


class Assembler:
    def __init__(self, system: System) -> None:
        components = system.calculus.components
        parts = [
            (i, wrt)
            for i, state in enumerate(system.states.values())
            for wrt in components(state.varies)
        ]
        self.state_parts = {part: position for position, part in enumerate(parts)}
        self.time_parts = {wrt: i for i, wrt in enumerate(components(system.elapsed.varies))}
        self.memory: dict[Symbol, int] = {}
        self.starts = {"control": 0}

    def position(self, symbol: Symbol) -> int:
        """Within its group."""
        if symbol.group in ("state", "slope", "origin"):
            return self.state_parts[symbol.member, symbol.wrt]
        if symbol.group in ("elapsed", "now", "delay", "span", "crossing"):
            return symbol.member * len(self.time_parts) + self.time_parts[symbol.wrt]
        if symbol.group == "stage":
            return len(self.state_parts) + symbol.member
        if symbol.group == "memory":
            return self.memory.setdefault(symbol, len(self.memory))
        return symbol.member

    def _slot(self, symbol: Symbol) -> tuple[bool, int]:
        """Rows, and a stage's slopes with what follows them, lie wherever the caller says."""
        if symbol.group in ("row", "slope", "stage"):
            return True, self.position(symbol)
        return False, self.starts[symbol.group] + self.position(symbol)

    def instructions(self, program: Program, kept: Kept) -> list[Instruction]:
        computed = in_order(program.values(), kept.__contains__)
        numbers: dict[Node, int] = {}
        listed: list[Instruction] = []

        def number(node: Node) -> int:
            if node not in numbers:
                if node in kept or node.operation == "load":
                    listed.append(("load", *self._slot(kept.get(node) or node.payload)))
                elif node.is_constant:
                    listed.append(("constant", node.payload))
                else:
                    listed.append((node.operation, *map(number, node.arguments)))
                numbers[node] = len(listed) - 1
            return numbers[node]

        for node in computed:
            number(node)
        stores = [
            ("flag", number(node))
            if symbol == FLAG
            else ("store", *self._slot(symbol), number(node))
            for symbol, node in program.items()
        ]
        return _interleaved(listed, stores)

    def parts_before(self, state: int) -> int:
        return sum(member < state for member, _ in self.state_parts)
