"""The straight-line programs that a solver calls: each maps symbols to their new values."""

from popdesign.model.derivatives import Wrt
from popdesign.model.graph import ONE, ZERO, Node, Symbol, in_order, load, total, where
from popdesign.model.layout import ACTIVE, SHIFT
from popdesign.model.modes import Matrix, ModalSolution
from popdesign.model.system import Delivery, System, control

Program = dict[Symbol, Node]
FLAG = Symbol("flag")  # the program returns whether this holds in any lane
_LARGEST_CLOSED_FORM = 8000  # nodes and their derivatives; past this it is no faster than a series


def masked(program: Program, lanes: Node) -> Program:
    """Leaves the other lanes as they were."""
    return {symbol: where(lanes, value, load(symbol)) for symbol, value in program.items()}


def state_jets(system: System, values: list[Node], group: str = "state") -> Program:
    jets = map(system.calculus.jet, system.states.values(), values)
    return {symbol._replace(group=group): node for jet in jets for symbol, node in jet.items()}


def _time_jet(system: System, value: Node, group: str, member: int = 0) -> Program:
    jet = system.calculus.jet(system.elapsed, system.at_event(value))
    return {Symbol(group, member, symbol.wrt): node for symbol, node in jet.items()}


def dosing(system: System, delivery: Delivery) -> Program:
    if delivery.target not in system.states:
        return {}
    jet = system.calculus.jet(system.states[delivery.target], system.at_event(delivery.increment))
    return (
        {Symbol("increment", i): node for i, node in enumerate(jet.values())}
        | _time_jet(system, delivery.delay, "delay")
        | _time_jet(system, delivery.span or ZERO, "span")
    )


def is_compact(system: System, closed_form: list[Node]) -> bool:
    parts = sum(len(system.calculus.components(node.varies)) for node in in_order(closed_form))
    return parts <= _LARGEST_CLOSED_FORM


def _closed_form(system: System, matrix: Matrix) -> Program:
    """Advances the lanes that it can solve accurately, and leaves the others active."""
    solution, active = ModalSolution(matrix), control(ACTIVE)
    advanced = solution.advanced(list(system.states.values()), system.elapsed)
    if not is_compact(system, advanced):
        return {}
    accurate = solution.is_accurate(system.elapsed, system.calculus.order)
    left = active & ~accurate
    moved = masked(state_jets(system, advanced[: system.dynamic]), active & accurate)
    return moved | {active.payload: left, FLAG: left}


def _factored(matrix: Matrix) -> Matrix:
    """LU with reciprocal pivots. A poor pivot only costs a rejected step."""
    lu = [list(row) for row in matrix]
    for k, pivot_row in enumerate(lu):
        pivot_row[k] = 1 / pivot_row[k]
        for row in lu[k + 1 :]:
            row[k] = row[k] * pivot_row[k]
            for j in range(k + 1, len(lu)):
                row[j] = row[j] - row[k] * pivot_row[j]
    return lu


def _solved(lu: Matrix, right: list[Node]) -> list[Node]:
    x, size = list(right), len(right)
    for i in range(size):
        x[i] = x[i] - total(lu[i][j] * x[j] for j in range(i))
    for i in reversed(range(size)):
        x[i] = (x[i] - total(lu[i][j] * x[j] for j in range(i + 1, size))) * lu[i][i]
    return x


def _product_rule(wrt: Wrt) -> list[tuple[Wrt, Wrt]]:
    """The terms of a product's derivative in which the first factor is differentiated."""
    crossed = [(wrt[:1], wrt[1:]), (wrt[1:], wrt[:1])] if len(wrt) == 2 else []
    return [(wrt, ()), *crossed] if wrt else []


def _implicit_solve(system: System, matrix: Matrix) -> Program:
    """Solves (shift - J) k = slope. All derivatives share the factors of the values' matrix."""
    calculus, size = system.calculus, range(len(matrix))
    jacobian = [[system.elapsed * entry for entry in row] for row in matrix]
    lu = _factored(
        [[control(SHIFT) * (ONE if i == j else ZERO) - jacobian[i][j] for j in size] for i in size]
    )
    symbols = state_jets(system, [ZERO for _ in size], "slope")
    solution: dict[Wrt, list[Node]] = {}
    for wrt in sorted(dict.fromkeys(symbol.wrt for symbol in symbols), key=len):
        right = [
            (load(Symbol("slope", i, wrt)) if Symbol("slope", i, wrt) in symbols else ZERO)
            + total(
                calculus.component(jacobian[i][j], outer) * solution[inner][j]
                for outer, inner in _product_rule(wrt)
                for j in size
            )
            for i in size
        ]
        solution[wrt] = _solved(lu, right)
    in_turn = sorted(symbols, key=lambda symbol: (len(symbol.wrt), symbol.wrt))
    return {symbol: solution[symbol.wrt][symbol.member] for symbol in in_turn}


def dynamics(system: System) -> dict[str, Program]:
    """Slopes are by the share of the elapsed time, whose own derivatives then come along."""
    matrix = system.matrix()
    programs = {
        "initial": state_jets(system, system.initial),
        "slopes": state_jets(system, [system.elapsed * rate for rate in system.rates], "slope"),
    }
    for i, crossing in enumerate(system.switches.crossings):
        programs.setdefault("switches", {}).update(_time_jet(system, crossing, "crossing", i))
    if not system.linear:
        programs["solve"] = _implicit_solve(system, matrix)
    elif ModalSolution.exists(matrix) and (closed_form := _closed_form(system, matrix)):
        programs["closed_form"] = closed_form
    return programs
