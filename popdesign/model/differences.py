"""Second derivatives as differences of exact first ones.

They serve where exact ones would take too long to compile, and where a rate has a corner: its
derivative then jumps at a moving time, which differentiating the equations again does not see.
"""

import math

import numba

from popdesign.model.frame import inputs, rows
from popdesign.model.layout import Solver
from popdesign.runtime.jit import call_routine, routine
from popdesign.runtime.packs import viewer

_STEP = 2e-3  # SDs of a random effect
_matrix_at = viewer(numba.float64, 2)


@routine
def run_with_differences(solver: Solver) -> None:
    """A row holds two gradients from `gradient_slot` on. The first one's derivatives follow."""
    count, size, gradient = solver.differenced, solver.scores, solver.gradient_slot
    covariance, table = _matrix_at(solver.covariance, (count, count)), rows(solver)
    for q in range(count):
        centre, first = inputs(solver)[q], gradient + (2 + q) * size
        for sign in (1.0, -1.0):
            move = sign * _STEP * math.sqrt(covariance[q, q])
            inputs(solver)[q] = centre + move
            call_routine(solver.run_once, solver)
            for j in range(len(table)):
                for k in range(size):
                    half = table[j, gradient + k] * (0.5 / move)
                    table[j, first + k] = half if sign > 0 else table[j, first + k] + half
        inputs(solver)[q] = centre
    call_routine(solver.run_once, solver)
