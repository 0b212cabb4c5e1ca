"""Programs as plain lists of instructions on numbered slots, which can be stored."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from popdesign.model.fusion import fused
from popdesign.model.graph import ZERO, Node, Symbol, in_order
from popdesign.model.layout import CONTROL_SLOTS, GROUPS, PENDING_LIMIT, ROW_SLOTS
from popdesign.model.modes import reachable
from popdesign.model.programs import FLAG, Program, dosing, dynamics
from popdesign.model.system import System

Instruction = tuple[Any, ...]  # an operation and the numbers of earlier instructions, or a slot
_CONSTANT_GROUPS = frozenset(["input", "covariate"])
_STEPPER_VECTORS = 10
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


def _frontier(programs: Iterable[Program], is_early: Callable[[Node], bool]) -> list[Node]:
    """The computed nodes that can be had early, and that later work needs."""
    roots = [node for program in programs for node in program.values()]
    used = [argument for node in in_order(roots, is_early) for argument in node.arguments]
    return [node for node in dict.fromkeys(roots + used) if node.arguments and is_early(node)]


def _interleaved(listed: list[Instruction], stores: list[Instruction]) -> list[Instruction]:
    """Each store as early as may be, to free its register, but after its slot was last read."""
    last_read = {step[1:]: i for i, step in enumerate(listed) if step[0] == "load"}
    places = [max(store[-1], last_read.get(store[1:-1], 0)) + 0.5 for store in stores]
    placed = [*enumerate(listed), *zip(places, stores, strict=True)]
    return [step for _, step in sorted(placed, key=lambda pair: pair[0])]


class _Assembler:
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
        if symbol.group in ("state", "slope"):
            return self.state_parts[symbol.member, symbol.wrt]
        if symbol.group in ("elapsed", "now", "delay", "span", "crossing"):
            return symbol.member * len(self.time_parts) + self.time_parts[symbol.wrt]
        if symbol.group == "memory":
            return self.memory.setdefault(symbol, len(self.memory))
        return symbol.member

    def _slot(self, symbol: Symbol) -> tuple[bool, int]:
        """Rows and slopes lie wherever the caller says."""
        if symbol.group in ("row", "slope"):
            return True, self.position(symbol)
        return False, self.starts[symbol.group] + self.position(symbol)

    def instructions(self, program: Program, kept: dict[Node, Symbol]) -> list[Instruction]:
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


def _route(system: System, assembler: _Assembler, index: int) -> tuple[int, int, bool, bool]:
    target, _, delay, span = system.deliveries[index]
    if target not in system.states:
        return 0, 0, False, False
    state = list(system.states).index(target)
    first = assembler.parts_before(state)
    return first, assembler.parts_before(state + 1) - first, delay is not ZERO, span is not None


def _early(nodes: list[Node], group: str) -> tuple[Program, dict[Node, Symbol]]:
    kept = {node: Symbol(group, i) for i, node in enumerate(nodes)}
    return {symbol: node for node, symbol in kept.items()}, kept


def _used_sizes(assembler: _Assembler, programs: Iterable[Program]) -> dict[str, int]:
    sizes = dict.fromkeys(GROUPS, 0) | {"row": ROW_SLOTS}
    for program in programs:
        loads = [node.payload for node in in_order(program.values()) if node.operation == "load"]
        for symbol in (*program, *loads):
            sizes[symbol.group] = max(sizes.get(symbol.group, 0), assembler.position(symbol) + 1)
    return sizes


def _counts(system: System, assembler: _Assembler, sizes: dict[str, int]) -> dict[str, int]:
    return {
        "inputs": system.structure.inputs,
        "scores": len(system.calculus.first),
        "covariates": len(system.structure.covariates) + 1,
        "states": len(assembler.state_parts),
        "settling": assembler.parts_before(system.settling),
        "dynamic": assembler.parts_before(system.dynamic),
        "clocked": assembler.parts_before(system.clocked),
        "time_parts": len(assembler.time_parts),
        "crossings": len(system.crossings),
        "periodic": system.periodic,
        "watched_count": len(system.watched),
        "value_count": len(system.states),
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
        **{"input": counts["inputs"], "covariate": counts["covariates"]},
        **dict.fromkeys(("peak", "before", "change", "ratio", "sum"), states),
        **dict.fromkeys(("elapsed", "now"), counts["time_parts"]),
        "work": _STEPPER_VECTORS * states + 3 * coupled,
        "pending": PENDING_LIMIT * counts["pending_size"] if pending else 0,
    }


def _assembled(
    assembler: _Assembler,
    programs: dict[str, Program],
    kept: dict[Node, Symbol],
    factors: dict[Node, Symbol],
) -> dict[str, list[Instruction]]:
    special = {"setup": {}, "solve": kept | factors}
    return {
        name: assembler.instructions(p, special.get(name, kept)) for name, p in programs.items()
    }


def listing(system: System, readouts: list[Program]) -> Listing:
    """What depends on parameters alone is moved into `setup`, and the LU factors into `factor`."""
    doses = [dosing(system, delivery) for delivery in system.deliveries]
    programs = dynamics(system) | {f"dose {i}": dose for i, dose in enumerate(doses)}
    programs |= {f"readout {i}": readout for i, readout in enumerate(readouts)}
    joined = [fused(programs.get("closed_form", {}), readout) for readout in readouts]
    programs |= {f"fused {i}": program for i, program in enumerate(joined) if program}
    constants = _frontier(programs.values(), lambda node: node.groups <= _CONSTANT_GROUPS)
    programs["setup"], kept = _early(constants, "hoisted")
    fixed = _frontier([programs.get("solve", {})], lambda node: "slope" not in node.groups)
    programs["factor"], factors = _early([n for n in fixed if n not in kept], "factored")

    assembler = _Assembler(system)
    sizes = _used_sizes(assembler, programs.values())
    counts = _counts(system, assembler, sizes)
    routes = [_route(system, assembler, i) for i in range(len(doses))]
    tables = _coupling(system, assembler.state_parts)
    tables["value_of"] = [assembler.state_parts[i, ()] for i, _ in assembler.state_parts]
    tables["values"] = list(dict.fromkeys(tables["value_of"]))
    tables["watched"] = [tables["values"][i] for i in sorted(system.watched)]
    sizes |= _scratch_sizes(counts, len(tables["column_rows"]), any(any(r[2:]) for r in routes))
    size = CONTROL_SLOTS
    for group in GROUPS:
        assembler.starts[group], size = size, size + sizes[group]

    jumps = system.jumps()
    fields: dict[str, float] = {f"{group}_at": assembler.starts[group] for group in GROUPS}
    fields |= counts | {"longest_step": 1 / 64 if jumps else 1.0}
    fields["tolerance"] = _TOLERANCES[system.calculus.order]
    return Listing(
        _assembled(assembler, programs, kept, factors),
        fields,
        tables,
        routes,
        size,
        timeless=system.linear and not system.crossings and not system.doses_vary(),
        may_jump=any(system.calculus.first & node.varies for node in jumps),
        may_kink=any(system.calculus.first & node.varies for node in jumps + system.corners()),
    )
