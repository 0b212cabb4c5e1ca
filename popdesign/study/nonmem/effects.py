"""THETAs and ETAs as parameters with random effects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from popdesign.language.tree import Name, Number
from popdesign.runtime.errors import StudyError
from popdesign.study.nonmem.probes import agree, outputs_at, random_points
from popdesign.study.nonmem.program import ZERO, Program
from popdesign.study.nonmem.stream import Estimate, Stream

# The range of a typical value, and a subject's value from it and the random effect.
_DISTRIBUTIONS: dict[str, tuple[float, float, Callable[[Any, Any], Any]]] = {
    "lognormal": (0, np.inf, lambda theta, eta: theta * np.exp(eta)),
    "normal": (-np.inf, np.inf, lambda theta, eta: theta + eta),
    "logitnormal": (0, 1, lambda p, eta: 1 / (1 + (1 / p - 1) * np.exp(-eta))),
}


@dataclass
class Owner:
    """A parameter in the making: its value, and the ETA behind each of its spreads."""

    value: Estimate
    distribution: str | None = None
    etas: dict[str, str] = field(default_factory=dict)


def merge_occasions(program: Program, stream: Stream) -> Program:
    """One ETA in place of each set of SAME ETAs, of which a data item must pick one at a time."""
    same_as = {
        copy: first for copy, first in stream.omega.same_as.items() if copy in program.inputs
    }
    merged = program.bound({copy: Name(first) for copy, first in same_as.items()})
    pickers: dict[str, list[float]] = {}
    for first in dict.fromkeys(same_as.values()):
        group = {first, *(copy for copy in same_as if same_as[copy] == first)} & set(program.inputs)
        item, values = _picker(program, stream, group)
        pickers[item] = values
    for item, values in pickers.items():
        points = random_points(merged, stream)
        by_occasion = [outputs_at(merged, points | {item: value}) for value in values]
        if all(agree(by_occasion[0], other) for other in by_occasion):
            merged = merged.bound({item: Number(values[0])})
    return merged


def _picker(program: Program, stream: Stream, group: set[str]) -> tuple[str, list[float]]:
    """The data item that picks one ETA of a group, and the value that picks each."""
    for item in (name for name in program.inputs if name in stream.columns.values()):
        compared = program.constants_beside(item, ("==", "<", "<=", ">", ">="))
        tried = sorted(
            {1.0, 2.0, *compared, *(v + 1 for v in compared)}, key=lambda v: v not in compared
        )
        picked: dict[frozenset[str], float] = {}
        for value in [*tried, 0.0]:
            active = frozenset(group.intersection(program.bound({item: Number(value)}).inputs))
            picked.setdefault(active, value)
        picked.pop(frozenset(), None)
        if set(picked) == {frozenset([eta]) for eta in group}:
            return item, list(picked.values())
    raise StudyError(
        f"$OMEGA SAME cannot be translated for {', '.join(sorted(group))}: no one data item "
        "picks among them. Write IF (OCC.EQ.1) IOV = ETA(1), and so on."
    )


def absorb_effects(program: Program, stream: Stream) -> tuple[Program, dict[str, Owner]]:
    """Each ETA joins the THETA that it only ever multiplies or shifts, or else stands alone."""
    owners = {name: Owner(theta) for name, theta in stream.thetas.items() if name in program.inputs}
    for eta in (name for name in stream.omega.names if name in program.inputs):
        spread = "occasion_variance" if eta in stream.omega.same_as.values() else "variance"
        free = {name: owner for name, owner in owners.items() if spread not in owner.etas}
        name, distribution = _partner(program, stream, eta, free) or (eta, "normal")
        owner = owners.setdefault(name, Owner(Estimate(0.0, fixed=True)))
        owner.distribution, owner.etas[spread] = distribution, eta
        program = program if name == eta else program.bound({eta: ZERO})
    return program, owners


def _partner(
    program: Program, stream: Stream, eta: str, owners: dict[str, Owner]
) -> tuple[str, str] | None:
    points = random_points(program, stream)
    with_effect = outputs_at(program, points)
    if agree(with_effect, outputs_at(program, points | {eta: 0.0})):
        return None
    for name, owner in owners.items():
        for distribution, (low, high, individual) in _DISTRIBUTIONS.items():
            if owner.distribution in (None, distribution) and low < owner.value.value < high:
                moved = {name: individual(points[name], points[eta]), eta: 0.0}
                if agree(with_effect, outputs_at(program, points | moved)):
                    return name, distribution
    return None
