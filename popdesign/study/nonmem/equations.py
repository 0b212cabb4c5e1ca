"""A control stream's code as one program: its rates, and Y for each observation."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from popdesign.language.names import TIME, free_names
from popdesign.language.parser import parse_expression
from popdesign.language.tree import Expression, Name, Number
from popdesign.runtime.errors import StudyError
from popdesign.study.nonmem.code import Machine
from popdesign.study.nonmem.compartments import Compartments, flows_of
from popdesign.study.nonmem.program import ONE, ZERO, Program, call, substituted
from popdesign.study.nonmem.stream import Stream

OBSERVED = "observed:"  # starts the key of each observation's output
_SELECTORS = ("DVID", "CMT", "FLAG", "TYPE", "YTYPE", "DVTYPE", "TYP", "DVFLAG")
_PROPERTIES = {
    "A_0({})": "{}(0)",
    "ALAG{}": "lag({})",
    "F{}": "bioavailability({})",
    "D{}": "duration:{}",
    "R{}": "rate:{}",
}


def build_program(stream: Stream, compartments: Compartments | None, data: Any) -> Program:
    machine = Machine(_given(stream, compartments), stream.replacements)
    outputs = _dynamics(machine, stream, compartments) if compartments else {}
    machine.current |= {"EVID": ZERO, "MDV": ZERO}
    if compartments:
        machine.current["AMT"] = ZERO
        machine.assign("F", _scaled_amount(machine, compartments, _sampled(stream, data)))
    _run(machine, stream, "ERROR" if compartments else "PRED")
    if machine.current.get("F_FLAG", ZERO) != ZERO:
        raise StudyError(
            "F_FLAG cannot be translated, as Y is then a likelihood. If it is for the M3 method, "
            "remove that branch, import, and set lloq on the observation."
        )
    if "Y" not in machine.current:
        raise StudyError("Y is never assigned, so nothing is observed.")
    program = Program(machine.variables, {**outputs, "Y": machine.value("Y")}).bound({})
    return _by_observation(program, stream, data)


def _given(stream: Stream, compartments: Compartments | None) -> dict[str, Expression]:
    given: dict[str, Expression] = {name: Name(item) for name, item in stream.columns.items()}
    given |= {name: Name(TIME) for name, item in stream.columns.items() if item == "TIME"}
    given |= {"ICALL": Number(2.0), "A_0FLG": ONE, "COMACT": ZERO}
    for effects in (stream.omega, stream.sigma):
        absent = [n for n in effects.names if not effects.variance(effects.same_as.get(n, n))]
        given |= dict.fromkeys(absent, ZERO)
    for number, state in enumerate(compartments.names if compartments else (), start=1):
        given[f"A({number})"] = given[f"A({state.upper()})"] = Name(state)
    return given


def _run(machine: Machine, stream: Stream, name: str) -> None:
    records = stream.records.get_records(name)
    if not records:
        raise StudyError(f"There is no ${name} record, so there is no model to translate.")
    for record in records:
        machine.run(record.root)


def _dynamics(
    machine: Machine, stream: Stream, compartments: Compartments
) -> dict[str, Expression]:
    _run(machine, stream, "PK")
    if special := [n for n in machine.current if re.fullmatch(r"XSCALE|TSCALE|I_SS|A_U\(.*", n)]:
        raise StudyError(f"{special[0]} cannot be translated. Remove it, and import again.")
    properties = {
        key.format(state): machine.value(name.format(number))
        for name, key in _PROPERTIES.items()
        for number, state in enumerate(compartments.names, start=1)
        if name.format(number) in machine.current and name.format(number) not in stream.columns
    }
    rates_of = _written_rates if compartments.differential else _flow_rates
    rates = zip(compartments.names, rates_of(machine, stream, compartments), strict=True)
    return {f"d/dt({state})": rate for state, rate in rates} | properties


def _written_rates(
    machine: Machine, stream: Stream, compartments: Compartments
) -> list[Expression]:
    machine.current["T"] = Name(TIME)
    _run(machine, stream, "DES")
    rates = [
        machine.current.get(f"DADT({number})", machine.current.get(f"DADT({state.upper()})", ZERO))
        for number, state in enumerate(compartments.names, start=1)
    ]
    return [machine.variables[rate.name] if isinstance(rate, Name) else rate for rate in rates]


def _flow_rates(machine: Machine, stream: Stream, compartments: Compartments) -> list[Expression]:
    rates: list[Expression] = [ZERO] * (len(compartments.names) + 1)
    for flow in flows_of(stream, compartments, machine.current):
        known = machine.current | {"A": Name(compartments.names[flow.source - 1])}
        amount = substituted(parse_expression(flow.rate), known.get)
        rates[flow.source] = call("-", rates[flow.source], amount)
        rates[flow.target] = call("+", rates[flow.target], amount)
    return rates[1:]


def _sampled(stream: Stream, data: Any) -> Sequence[float]:
    """The compartments of the observation rows; without data, those that $ERROR asks about."""
    if data is not None:
        return _observed_values(data, "CMT")
    asked = re.findall(r"\bCMT\s*(?:\.EQ\.|\.NE\.|==|/=)\s*(\d+)", stream.options("ERROR"))
    return sorted(map(float, set(asked)))


def _observed_values(data: Any, item: str) -> list[float]:
    for flag in ("EVID", "MDV", "AMT"):
        data = data[data[flag] == 0] if flag in data else data
    return sorted(map(float, data[item].dropna().unique())) if item in data else []


def _scaled_amount(
    machine: Machine, compartments: Compartments, sampled: Sequence[float]
) -> Expression:
    """PREDPP's F: the amount in the row's compartment, over its scale."""

    def scaled(number: int) -> Expression:
        central = machine.current.get("SC", ONE) if number == compartments.observed else ONE
        return call("/", machine.value(f"A({number})"), machine.current.get(f"S{number}", central))

    numbers = [int(number) or compartments.observed for number in sampled]
    result = scaled(numbers[0] if len(set(numbers)) == 1 else compartments.observed)
    for number in set(numbers) - {compartments.observed}:
        result = call(
            "ifelse", call("==", Name("CMT"), Number(float(number))), scaled(number), result
        )
    return result


def _by_observation(program: Program, stream: Stream, data: Any) -> Program:
    """One output for each kind of row that gives Y another formula."""
    outputs = {key: tree for key, tree in program.outputs.items() if key != "Y"}
    observed = program.with_outputs({"Y": program.outputs["Y"]})
    selector = next((item for item in _SELECTORS if item in observed.inputs), None)
    if selector is None:
        return program.with_outputs({**outputs, OBSERVED: program.outputs["Y"]})
    variables, cases = dict(program.variables), list[Program]()
    varying = [n for n in observed.variables if selector in free_names(Name(n), observed.variables)]
    for value in _selector_values(observed, selector, data):
        case = observed.bound({selector: Number(value)})
        if set(case.inputs) & set(stream.sigma.names) and not any(_alike(case, c) for c in cases):
            cases.append(case)
            own = case.renamed({name: f"{name}.{value:g}" for name in varying})
            variables |= own.variables
            outputs[f"{OBSERVED}{selector} = {value:g}"] = own.outputs["Y"]
    if not cases:
        raise StudyError(f"No value of {selector} gives Y a residual error (EPS).")
    return replace(program, variables=variables).with_outputs(outputs)


def _alike(first: Program, second: Program) -> bool:
    return (first.variables, first.outputs) == (second.variables, second.outputs)


def _selector_values(program: Program, selector: str, data: Any) -> list[float]:
    if data is not None and selector in data:
        return _observed_values(data, selector)[:20]
    compared = sorted(program.constants_beside(selector, ("==", "!=", "<", "<=", ">", ">=")))
    return [*compared, compared[-1] + 1, compared[0] - 1] if compared else [0.0, 1.0]
