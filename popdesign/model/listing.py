"""All that a solver needs of a model, as plain values that can be stored."""

from collections.abc import Iterable
from typing import NamedTuple

from popdesign.model.assembler import Assembler
from popdesign.model.fusion import fused
from popdesign.model.graph import ZERO, in_order
from popdesign.model.growth import self_multiplying
from popdesign.model.hoisting import hoisted
from popdesign.model.layout import (
    CONTROL_SLOTS,
    GROUPS,
    PENDING_LIMIT,
    ROW_SLOTS,
    STAGES,
    Instruction,
)
from popdesign.model.leading import driven_dynamics
from popdesign.model.modes import reachable
from popdesign.model.programs import Program, dosing, dynamics
from popdesign.model.system import System

_TOLERANCES = 1e-6, 1e-6, 1e-5  # by the order of derivatives, whose errors all count


class Listing(NamedTuple):
    programs: dict[str, list[Instruction]]
    fields: dict[str, float]  # of layout.SOLVER
    tables: dict[str, list[int]]
    routes: list[tuple[int, int, bool, bool]]
    size: int  # slots before the covariates' segments
    timeless: bool  # whether equal doses always have equal effects
    may_jump: bool  # whether the rates hold a step that moves with a differentiated input
    may_kink: bool  # or a corner


def _coupling(
    system: System, parts: dict[tuple[int, tuple[int, ...]], int]
) -> dict[str, list[int]]:
    """Where the exponential of the system, derivatives included, can differ from zero."""
    feeds = [{j for j, a in enumerate(row) if a is not ZERO} for row in system.matrix()]
    reach = reachable(feeds)
    starts, rows, in_cycle = [0], [], []
    for j, source in parts if system.linear else ():
        for (i, wrt), position in parts.items():
            if j in reach[i] and source in (wrt, wrt[:1], wrt[1:], ()):
                rows.append(position)
                in_cycle.append(int(i in reach[j] and source == wrt))
        starts.append(len(rows))
    return {"column_starts": starts, "column_rows": rows, "in_cycle": in_cycle}


def _route(system: System, assembler: Assembler, index: int) -> tuple[int, int, bool, bool]:
    target, _, delay, span = system.deliveries[index]
    if target not in system.states:
        return 0, 0, False, False
    state = list(system.states).index(target)
    first = assembler.parts_before(state)
    return first, assembler.parts_before(state + 1) - first, delay is not ZERO, span is not None


def _used_sizes(assembler: Assembler, programs: Iterable[Program]) -> dict[str, int]:
    sizes = dict.fromkeys(GROUPS, 0) | {"row": ROW_SLOTS}
    for program in programs:
        loads = [node.payload for node in in_order(program.values()) if node.operation == "load"]
        for symbol in (*program, *loads):
            sizes[symbol.group] = max(sizes.get(symbol.group, 0), assembler.position(symbol) + 1)
    return sizes


def _counts(system: System, assembler: Assembler, sizes: dict[str, int]) -> dict[str, int]:
    return {
        "inputs": system.structure.inputs,
        "scores": len(system.calculus.first),
        "covariates": len(system.structure.covariates) + 1,
        "states": len(assembler.state_parts),
        "settling": assembler.parts_before(system.settling),
        "dynamic": assembler.parts_before(system.dynamic),
        "clocked": assembler.parts_before(system.clocked),
        "time_parts": len(assembler.time_parts),
        "crossings": len(system.switches.crossings),
        "periodic": system.switches.periodic,
        "watched_count": len(system.watched),
        "value_count": system.clocked,
        "leading": assembler.parts_before(system.leading),
        "leading_values": system.leading,
        "stage_size": sizes.get("stage", len(assembler.state_parts)),
        "totals": sizes["total"],
        "cleared": sizes["total"] + sizes["memory"],
        "row_size": sizes["row"],
        "pending_size": 2 + len(assembler.time_parts) + sizes["increment"],
        "taylor_terms": len(system.states) + 10 + system.calculus.order,
        "linear": system.linear,
    }


def _scratch_sizes(counts: dict[str, int], coupled: int, pending: bool) -> dict[str, int]:
    states = counts["states"]
    return {
        **dict.fromkeys(("input", "centre"), counts["inputs"]),
        "covariate": counts["covariates"],
        **dict.fromkeys(("origin", "peak", "before", "change", "ratio", "sum"), states),
        **dict.fromkeys(("elapsed", "now"), counts["time_parts"]),
        "work": STAGES * states + 7 * counts["stage_size"] + 3 * coupled,
        "pending": PENDING_LIMIT * counts["pending_size"] if pending else 0,
    }


def _programs(system: System, readouts: list[Program]) -> dict[str, Program]:
    programs = dynamics(system) | driven_dynamics(system)
    programs |= {f"dose {i}": dosing(system, dose) for i, dose in enumerate(system.deliveries)}
    programs |= {f"readout {i}": readout for i, readout in enumerate(readouts)}
    joined = [fused(programs.get("closed_form", {}), readout) for readout in readouts]
    return programs | {f"fused {i}": program for i, program in enumerate(joined) if program}


def _tables(system: System, assembler: Assembler) -> dict[str, list[int]]:
    tables = _coupling(system, assembler.state_parts)
    tables["value_of"] = [assembler.state_parts[i, ()] for i, _ in assembler.state_parts]
    tables["values"] = list(dict.fromkeys(tables["value_of"]))
    tables["watched"] = [tables["values"][i] for i in sorted(system.watched)]
    return tables


def listing(system: System, readouts: list[Program]) -> Listing:
    system.watched |= self_multiplying(system)
    programs, kept = hoisted(_programs(system, readouts))
    assembler = Assembler(system)
    sizes = _used_sizes(assembler, programs.values())
    counts = _counts(system, assembler, sizes)
    routes = [_route(system, assembler, i) for i in range(len(system.deliveries))]
    tables = _tables(system, assembler)
    sizes |= _scratch_sizes(counts, len(tables["column_rows"]), any(any(r[2:]) for r in routes))
    size = CONTROL_SLOTS
    for group in GROUPS:
        assembler.starts[group], size = size, size + sizes[group]

    jumps = system.jumps()
    fields: dict[str, float] = {f"{group}_at": assembler.starts[group] for group in GROUPS}
    fields |= counts | {"longest_step": 1 / 64 if jumps else 1.0}
    fields["tolerance"] = _TOLERANCES[system.calculus.order]
    return Listing(
        {name: assembler.instructions(p, kept[name]) for name, p in programs.items()},
        fields,
        tables,
        routes,
        size,
        timeless=system.linear and not system.switches.crossings and not system.doses_vary(),
        may_jump=any(system.calculus.first & node.varies for node in jumps),
        may_kink=any(system.calculus.first & node.varies for node in jumps + system.corners()),
    )
