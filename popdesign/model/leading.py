"""The linear leading part of a nonlinear system, solved exactly while the rest is stepped.

Its closed form starts from the `origin`, the states at the start of the interval.
"""

from functools import reduce

from popdesign.model.graph import ONE, ZERO, Node, Symbol, load, maximum, rewritten, where
from popdesign.model.layout import EXACT, SHARE
from popdesign.model.modes import Matrix, ModalSolution
from popdesign.model.programs import Program, is_compact, masked, state_jets
from popdesign.model.system import System

_NOTHING = 1e-200  # smaller states count as 0, as their reciprocals could overflow


def _matrix(system: System, members: list[int]) -> Matrix:
    """With one more state, the constant 1, for the rates' constant terms."""
    whole, empty = system.matrix(), dict.fromkeys(system.states.values(), ZERO)
    constants = rewritten([system.rates[i] for i in members], empty.get)
    rows = [[*(whole[i][j] for j in members), c] for i, c in zip(members, constants, strict=True)]
    return [*rows, [ZERO] * (len(members) + 1)]


def _origin(state: Node) -> Node:
    return load(state.payload._replace(group="origin"), state.varies - {state.payload})


def _sets_the_pace(system: System) -> Node:
    """Whether the leading part holds the fastest rate. If not, its closed form saves no steps."""
    origins = {state: _origin(state) for state in system.states.values()}
    rates = rewritten((abs(row[i]) for i, row in enumerate(system.matrix())), origins.get)
    return reduce(maximum, rates[: system.leading]) > reduce(maximum, rates[system.leading :])


def _among(program: Program, members: range) -> Program:
    return {symbol: node for symbol, node in program.items() if symbol.member in members}


def driven_dynamics(system: System) -> dict[str, Program]:
    """None where a rate has a threshold, as longer steps could miss a brief rise above it."""
    states = list(system.states.values())
    members = [*range(system.leading), *range(system.clocked, len(states))]
    if not system.leading or system.jumps() or system.corners():
        return {}
    if not ModalSolution.exists(matrix := _matrix(system, members)):
        return {}
    time, exact = system.elapsed * load(Symbol("stage", SHARE)), load(Symbol("stage", EXACT))
    starts = [_origin(states[i]) for i in members]
    forced = any(row[-1] is not ZERO for row in matrix)
    solution = ModalSolution(matrix if forced else [row[:-1] for row in matrix[:-1]])
    moved = solution.advanced(starts + [ONE] * forced, time)[: system.leading]
    if not is_compact(system, moved):
        return {}
    moved = [where(abs(value) < _NOTHING, 0, value) for value in moved]
    known = dict(zip((states[i] for i in members), moved + starts[system.leading :], strict=True))
    slopes = [system.elapsed * rate for rate in rewritten(system.rates, known.get)]
    accurate = solution.is_accurate(time, system.calculus.order)
    return {
        "drivable": {exact.payload: accurate & _sets_the_pace(system)},
        "driven": _among(
            state_jets(system, slopes, "slope"), range(system.leading, system.clocked)
        ),
        "leading": masked(state_jets(system, moved), exact),
    }
