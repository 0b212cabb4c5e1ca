"""A compiled model, and the solvers made from it."""

from collections.abc import Callable, Hashable
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from popdesign.language.parser import parse_model
from popdesign.model.derivatives import Calculus
from popdesign.model.differences import run_with_differences
from popdesign.model.emit import link
from popdesign.model.exponential import exponential_step
from popdesign.model.graph import allow_nodes
from popdesign.model.layout import ROUTE, SOLVER, Solver
from popdesign.model.listing import Listing, listing
from popdesign.model.ode import ode_step
from popdesign.model.programs import Program
from popdesign.model.repeats import repeat_doses
from popdesign.model.structure import Structure
from popdesign.model.sweep import run_record
from popdesign.model.system import System
from popdesign.runtime import limits
from popdesign.runtime.cache import cached, digest, source_digest
from popdesign.runtime.jit import address_of
from popdesign.runtime.packs import PACK_BYTES

# Given a system and a description of what is observed: for each readout, a program an observation.
Readouts = Callable[[System, Any], list[list[Program]]]
_DIFFERENCED_TOLERANCE = 1e-9


class CompiledModel:
    _repeats = False
    needs_covariance = False  # whether a solver must be told where the random effects' matrix is

    def __init__(self, key: str, code: Listing) -> None:
        self.timeless, self.may_jump = code.timeless, code.may_jump
        self.may_kink, self._size = code.may_kink, code.size
        self.instructions = sum(map(len, code.programs.values()))
        self._kernel, addresses = link(key, code.programs)
        routes = [(addresses[f"dose {i}"], *route) for i, route in enumerate(code.routes)]
        count = sum(name.startswith("readout") for name in addresses)
        readouts = [
            (addresses[f"readout {i}"], addresses.get(f"fused {i}", 0)) for i in range(count)
        ]
        self._tables = {name: np.array(table, np.int64) for name, table in code.tables.items()}
        self._tables |= {"routes": np.array(routes, ROUTE), "readouts": np.array(readouts)}
        stepper = exponential_step if code.fields["linear"] else ode_step
        fields = {
            **code.fields,
            **{f"{name}_program": a for name, a in addresses.items() if " " not in name},
            **{name: table.ctypes.data for name, table in self._tables.items()},
            "run": address_of(run_record, SOLVER),
            "stepper": address_of(stepper, SOLVER) if code.fields["states"] else 0,
            "timeless_doses": code.timeless,
        }
        self._header = np.array([tuple(fields.get(name, 0) for name in SOLVER.names or ())], SOLVER)
        self._covariates, self.row_size = int(fields["covariates"]), int(fields["row_size"])
        self.linear = bool(fields["linear"])
        self.has_clock = fields["clocked"] > fields["dynamic"]
        self.method = "modes" if "closed_form" in addresses else "exponential"
        self.method = self.method if self.linear else "stepper"
        self.cost = 1.0 if "closed_form" in addresses or not fields["states"] else 8.0

    def differenced(self, count: int, gradient_slot: int) -> "CompiledModel":
        """A twin that adds second derivatives by the first `count` inputs to each row."""
        twin = copy(self)
        twin.needs_covariance = True
        twin._header = header = self._header.copy()
        twin.row_size += count * int(header["scores"][0])
        header["run_once"], header["run"] = (
            header["run"][0],
            address_of(run_with_differences, SOLVER),
        )
        header["differenced"], header["gradient_slot"] = count, gradient_slot
        header["row_size"], header["tolerance"] = twin.row_size, _DIFFERENCED_TOLERANCE
        return twin

    def allow_repeats(self) -> None:
        """Needed before a record with REPEAT or STEADY events is run."""
        if not self._repeats:
            self._header["repeater"], self._repeats = address_of(repeat_doses, SOLVER), True

    def solver(self, rows: int, segments: int) -> Solver:
        """Scratch memory for one thread, for records of up to this size."""
        rows_at = self._size + segments * self._covariates
        slots = rows_at + rows * self.row_size + 1
        memory = np.empty(SOLVER.itemsize + slots * PACK_BYTES, np.uint8)
        memory[: SOLVER.itemsize] = self._header.view(np.uint8)
        solver = np.ndarray((1,), SOLVER, memory)[0]
        start = memory.ctypes.data + SOLVER.itemsize
        solver["frame"], solver["rows_at"] = start + -start % PACK_BYTES, rows_at
        return solver


def _generate(
    structure: Structure, wrt: tuple[range, range], readouts: Readouts, observed: Hashable
) -> Listing:
    allow_nodes(limits.GRAPH_NODES)
    system = System(structure, Calculus(*wrt))
    programs = readouts(system, observed)
    code = listing(system, [program for readout in programs for program in readout])
    code.fields["observations"] = len(programs[0])
    return code


@cache  # never evicted: solvers hold the addresses of its tables
def _compiled(*request: Any) -> CompiledModel:
    structure, wrt, readouts, observed = request
    sources = source_digest(__name__), source_digest(readouts.__module__)
    key = digest(
        sources, parse_model(structure.text), structure[1:], wrt, readouts.__name__, observed
    )
    return CompiledModel(key, cached(key, lambda: _generate(*request)))


def compile_model(
    structure: Structure, wrt: tuple[range, range], readouts: Readouts, observed: Hashable
) -> CompiledModel:
    """`wrt` holds the inputs of first derivatives, then those of second ones, if any."""
    with global_compiler_lock:  # the graph's table of shared nodes is not safe for threads
        return _compiled(structure, wrt, readouts, observed)
