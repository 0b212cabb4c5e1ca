"""A readout joined to the closed form that leads up to it.

The joined program reads a sample without moving the states. It computes only the states that the
sample needs, and no sample waits for the one before.
"""

from popdesign.model.graph import ZERO, Node, Symbol, in_order, load, rewritten
from popdesign.model.layout import ACTIVE, TIME
from popdesign.model.programs import FLAG, Program
from popdesign.model.system import control, row

_LARGEST = 2000  # nodes; past this, the saving is small beside the time to compile


def _with_loads(program: Program, values: Program) -> Program:
    def replace(node: Node) -> Node | None:
        return values.get(node.payload) if node.operation == "load" else None

    return dict(zip(program, rewritten(program.values(), replace), strict=True))


def _since_the_clock(closed_form: Program) -> Program:
    loads = (node.payload for node in in_order(closed_form.values()) if node.operation == "load")
    return {
        symbol: (ZERO if symbol.wrt else row(TIME)) - load(Symbol("now", 0, symbol.wrt))
        for symbol in loads
        if symbol.group == "elapsed"
    }


def fused(closed_form: Program, readout: Program) -> Program | None:
    """Like the closed form, it leaves active the lanes that it cannot solve accurately."""
    if not closed_form or FLAG in readout:
        return None
    active = control(ACTIVE).payload
    moved = _with_loads(closed_form, _since_the_clock(closed_form))
    left = moved.pop(FLAG)
    solved = {symbol: _unmasked(node) for symbol, node in moved.items()}
    program = _with_loads(readout, solved | {active: control(ACTIVE) & ~left})
    program |= {active: left, FLAG: left}
    return program if len(in_order(program.values())) <= _LARGEST else None


def _unmasked(node: Node) -> Node:
    return node.arguments[1] if node.operation == "where" else node
