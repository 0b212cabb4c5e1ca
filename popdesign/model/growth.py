"""Which states can multiply themselves, as cells, bacteria and viruses do.

Such a state can come back from almost nothing, so its smallest values matter. The test is of the
structure: whether its loop is unstable at any of many positive values of everything.
"""

from collections.abc import Callable

import numpy as np

from popdesign.language.evaluate import FUNCTIONS
from popdesign.model.derivatives import INPUT
from popdesign.model.graph import Node, in_order
from popdesign.model.modes import loops_of
from popdesign.model.system import System

_TRIALS = 256
_UNSTABLE = 1e-6  # of the loop's fastest rate, so that rounding does not count
_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    **FUNCTIONS,
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
    **{"where": np.where, "hold": np.positive},
}


def _trial_values(system: System, roots: list[Node]) -> dict[Node, np.ndarray]:
    """States range far to either side of the parameters. A fraction over 1 only costs time."""
    random, values = np.random.default_rng(0), dict[Node, np.ndarray]()
    logged = {i for b in system.structure.bindings if "log" in b.distribution for i in b.inputs}
    for node in in_order(roots):
        if node.arguments:
            value = _OPERATIONS[node.operation](*(values[part] for part in node.arguments))
        elif node.is_constant:
            value = np.full(_TRIALS, node.payload)
        else:
            group, member, _ = node.payload
            decades = (-2, 2) if group in (INPUT, "covariate") else (-4, 4)
            value = 10 ** random.uniform(*decades, _TRIALS)
            value = np.log(value) if group == INPUT and member in logged else value
        values[node] = np.asarray(value, float)
    return values


def self_multiplying(system: System) -> set[int]:
    """Among the states that are always stepped."""
    matrix, found = system.matrix(), set[int]()
    stepped = range(system.leading, 0 if system.linear else system.settling)
    for loop in (loop for loop in loops_of(matrix) if loop[0] in stepped):
        with np.errstate(all="ignore"):
            values = _trial_values(system, [matrix[i][j] for i in loop for j in loop])
        trials = np.array([[values[matrix[i][j]] for j in loop] for i in loop]).T
        rates = np.linalg.eigvals(trials[np.isfinite(trials).all((1, 2))])
        if (rates.real.max(1) > _UNSTABLE * np.abs(rates).max(1)).any():
            found.update(loop)
    return found
