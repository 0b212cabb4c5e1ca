"""The compartments that $SUBROUTINES and $MODEL stand for, and the flows between them."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from popdesign.runtime.errors import StudyError
from popdesign.study.nonmem.stream import Stream

OUTSIDE = 0
# Whether there is a depot, and how many peripheral compartments.
_CLOSED_FORMS = {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1), 10: (0, 0), 11: (0, 2), 12: (1, 2)}
_GENERAL_LINEAR = (5, 7)
_DIFFERENTIAL = (6, 8, 9, 13, 14, 15, 18)


class Flow(NamedTuple):
    source: int
    target: int
    rate: str  # in the model language, on the names of $PK and with A for the source's amount


class Compartments(NamedTuple):
    """Compartments count from 1."""

    names: list[str]
    dosed: int
    observed: int
    advan: int

    @property
    def differential(self) -> bool:
        return self.advan in _DIFFERENTIAL


def _option(stream: Stream, word: str) -> int | None:
    options = stream.options("SUBROUTINES") + stream.options("SUBS")
    found = re.search(rf"\b{word}\s*=?\s*(\d+)", options)
    return int(found[1]) if found else None


def compartments_of(stream: Stream) -> Compartments:
    advan = _option(stream, "ADVAN")
    if advan in _CLOSED_FORMS:
        depots, peripherals = _CLOSED_FORMS[advan]
        names = ["depot"] * depots + ["central", "peripheral", "peripheral2"][: peripherals + 1]
        return Compartments(names, 1, depots + 1, advan)
    if advan not in _GENERAL_LINEAR + _DIFFERENTIAL:
        raise StudyError(f"ADVAN{advan or ''} cannot be translated. Write it as $DES, by ADVAN13.")
    listed = list(stream.record("MODEL").compartments()) if stream.record("MODEL") else []
    listed += [("", [])] * ((stream.record("MODEL").ncomps or 0) - len(listed) if listed else 0)
    if not listed:
        raise StudyError(f"ADVAN{advan} needs a $MODEL record that lists the compartments.")
    dosed, observed = (
        _default(listed, "DEFDOSE", "DEPOT"),
        _default(listed, "DEFOBSERVATION", "CENTRAL"),
    )
    return Compartments(_state_names([name for name, _ in listed]), dosed, observed, advan)


def _default(listed: list[tuple[str, list[str]]], option: str, usual_name: str) -> int:
    marked = [n for n, (_, options) in enumerate(listed, start=1) if option in options]
    named = [n for n, (name, _) in enumerate(listed, start=1) if name.upper() == usual_name]
    return [*marked, *named, 1][0]


def _state_names(given: list[str]) -> list[str]:
    """In lower case, where they cannot meet NONMEM's names."""
    names = [name.strip("'\"").lower() for name in given]
    return [
        name if name.isidentifier() and name != "t" and names.count(name) == 1 else f"comp{number}"
        for number, name in enumerate(names, start=1)
    ]


def flows_of(stream: Stream, compartments: Compartments, assigned: Collection[str]) -> list[Flow]:
    if compartments.advan in _GENERAL_LINEAR:
        return list(_named_flows(len(compartments.names), assigned))
    if compartments.advan == 10:
        return [Flow(1, OUTSIDE, "VM * A / (KM + A)")]
    depots, peripherals = _CLOSED_FORMS[compartments.advan]
    central = depots + 1
    others = range(central + 1, central + 1 + peripherals)
    routes = [(central, OUTSIDE), *(r for n in others for r in ((central, n), (n, central)))]
    rates = _rate_constants(_option(stream, "TRANS") or 1, central, others, assigned)
    if len(rates) != len(routes):
        raise StudyError(
            f"ADVAN{compartments.advan} TRANS{_option(stream, 'TRANS')} cannot be translated. "
            "Use TRANS1, and compute the rate constants in $PK."
        )
    flows = [Flow(*route, f"{rate} * A") for route, rate in zip(routes, rates, strict=True)]
    return [Flow(1, central, "KA * A")] * depots + flows


def _rate_constants(
    trans: int, central: int, others: range, assigned: Collection[str]
) -> list[str]:
    """Elimination, then out to and back from each peripheral compartment."""
    if trans == 1:
        pairs = [name for n in others for name in (f"K{central}{n}", f"K{n}{central}")]
        return ["K" if "K" in assigned else f"K{central}0", *pairs]
    if trans == 4:
        flow = {n: "Q" if len(others) == 1 else f"Q{n}" for n in others}
        return [f"CL / V{central}", *(f"{flow[n]} / V{v}" for n in others for v in (central, n))]
    back = f"K{central + 1}{central}" if trans == 6 else "((AOB * BETA + ALPHA) / (AOB + 1))"
    macro = [f"ALPHA * BETA / {back}", f"(ALPHA + BETA - {back} - ALPHA * BETA / {back})", back]
    by_trans = {2: ["CL / V"], 3: ["CL / V", "Q / V", "Q / (VSS - V)"], 5: macro, 6: macro}
    return by_trans.get(trans, [])


def _named_flows(count: int, assigned: Collection[str]) -> Iterator[Flow]:
    """Kij or KiTj is a flow from i to j, where 0 and the last number plus one are the outside."""
    for source in range(1, count + 1):
        for target in range(count + 2):
            for name in (f"K{source}{target}", f"K{source}T{target}"):
                if name in assigned and source != target:
                    yield Flow(source, target if target <= count else OUTSIDE, f"{name} * A")
