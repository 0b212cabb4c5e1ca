"""A control stream to a Study, with notes on what was assumed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from popdesign.language.names import TIME
from popdesign.language.printer import expression_text
from popdesign.runtime.errors import StudyError
from popdesign.study.nonmem.compartments import Compartments, compartments_of
from popdesign.study.nonmem.effects import Owner, absorb_effects, merge_occasions
from popdesign.study.nonmem.equations import OBSERVED, build_program
from popdesign.study.nonmem.example_design import arm_from_data, placeholder_arm
from popdesign.study.nonmem.naming import readable_names, tidied, with_named_outputs
from popdesign.study.nonmem.program import ZERO, Program
from popdesign.study.nonmem.residual import Residual, residual_of
from popdesign.study.nonmem.stream import Stream, read_dataset, read_stream
from popdesign.study.parameters import Covariance, Parameter
from popdesign.study.study import Study

_ROW_ITEMS = ("ID", "DV", "AMT", "RATE", "EVID", "MDV", "SS", "II", "ADDL", "CMT")


def translate(path: Path) -> tuple[Study, list[str]]:
    try:
        return _translate(path)
    except RecursionError:
        raise StudyError("Its code is nested too deeply. Split the longest statements.") from None


def _translate(path: Path) -> tuple[Study, list[str]]:
    stream = read_stream(path)
    data = _dataset(stream, path)
    compartments = None if stream.record("PRED") else compartments_of(stream)
    states = compartments.names if compartments else []
    program = build_program(stream, compartments, data)
    _refuse_unknown_inputs(program, stream, states)
    program = merge_occasions(program, stream)
    observed = {key: tree for key, tree in program.outputs.items() if key.startswith(OBSERVED)}
    residuals = {k: residual_of(program.with_outputs({k: y}), stream) for k, y in observed.items()}
    program, owners = absorb_effects(program.bound(dict.fromkeys(stream.sigma.names, ZERO)), stream)
    program = tidied(with_named_outputs(program, observed))
    names = readable_names(program, owners)
    program = program.renamed(names)
    study = _study(stream, program, {names[key]: owner for key, owner in owners.items()}, residuals)
    study, design_note = _with_design(study, program, compartments, data)
    legend = [
        f"{names[key]} is {' and '.join(dict.fromkeys([key, *o.etas.values()]))}."
        for key, o in owners.items()
    ]
    notes = _notes(stream, study, program, residuals)
    return study, [f"Imported from {path.name}.", *notes, design_note, *legend]


def _dataset(stream: Stream, path: Path) -> Any:
    """The data only suggest a design and list the observations, so they may be absent."""
    try:
        return read_dataset(stream, path)
    except StudyError:
        return None


def _refuse_unknown_inputs(program: Program, stream: Stream, states: list[str]) -> None:
    effects = (*stream.thetas, *stream.omega.names, *stream.sigma.names)
    known = {*effects, *stream.columns.values(), *states, TIME}
    for name in program.inputs:
        if name in _ROW_ITEMS:
            raise StudyError(
                f"{name} cannot be translated: the model uses it, but it belongs to a row of data. "
                "Put what it stands for in a covariate of another name."
            )
        if name not in known:
            raise StudyError(
                f"{name} cannot be translated: the model needs it, and it is neither a parameter, "
                "a data item nor a variable set earlier. Write that part of the model without it."
            )


def _study(
    stream: Stream, program: Program, owners: Mapping[str, Owner], residuals: Mapping[str, Residual]
) -> Study:
    lines = [
        f"{name} = {expression_text(tree)}\n"
        for name, tree in (*program.variables.items(), *program.outputs.items())
        if ":" not in name
    ]
    observed = {expression_text(program.outputs[key]): r for key, r in residuals.items()}
    covariances = dict(_covariances(stream, owners))
    fixed = [
        *_fixed_parameters(stream, owners),
        *(f"covariance({','.join(c.between)})" for c, is_fixed in covariances.items() if is_fixed),
        *(f"{key}({name})" for name, residual in observed.items() for key in residual.fixed),
    ]
    parameters = {name: _parameter(stream, owner) for name, owner in owners.items()}
    observations: dict[str, Any] = {name: residual.keys for name, residual in observed.items()}
    model = "".join(lines)
    return Study(
        model, parameters, observations, {}, tuple(covariances), tuple(fixed), title=stream.title
    )


def _parameter(stream: Stream, owner: Owner) -> Parameter:
    spreads: dict[str, Any] = {
        k: stream.omega.entries[eta, eta].value for k, eta in owner.etas.items()
    }
    return Parameter(owner.value.value, distribution=owner.distribution or "lognormal", **spreads)


def _fixed_parameters(stream: Stream, owners: Mapping[str, Owner]) -> Iterator[str]:
    for name, owner in owners.items():
        if owner.value.fixed:
            yield name
        yield from (
            f"{k}({name})" for k, eta in owner.etas.items() if stream.omega.entries[eta, eta].fixed
        )


def _covariances(stream: Stream, owners: Mapping[str, Owner]) -> Iterator[tuple[Covariance, bool]]:
    owner_of = {eta: name for name, owner in owners.items() for eta in owner.etas.values()}
    for (row, column), estimate in stream.omega.entries.items():
        if row != column and row in owner_of and column in owner_of:
            if row in stream.omega.same_as.values():
                raise StudyError(
                    f"The covariance of {column} and {row} between occasions cannot be translated. "
                    "Give each a block of its own."
                )
            yield Covariance((owner_of[column], owner_of[row]), estimate.value), estimate.fixed


def _with_design(
    study: Study, program: Program, compartments: Compartments | None, data: Any
) -> tuple[Study, str]:
    study = study.with_designs(example=[placeholder_arm(study, program, compartments)])
    reason = "it was not found, or could not be read"
    if data is not None:
        try:
            arm, subject = arm_from_data(study, data, _selector(program))
            note = f"The design is that of ID {subject} in the data."
            return study.with_designs(example=[arm]), note
        except StudyError as error:
            reason = str(error).rstrip(".")
    return study, f"The design is a placeholder: replace it. The data set gave none ({reason})."


def _selector(program: Program) -> dict[str, dict[float, str]]:
    selector: dict[str, dict[float, str]] = {}
    for key, tree in program.outputs.items():
        if key.startswith(OBSERVED) and key != OBSERVED:
            item, value = key.removeprefix(OBSERVED).split(" = ")
            selector.setdefault(item, {})[float(value)] = expression_text(tree)
    return selector


def _notes(
    stream: Stream, study: Study, program: Program, residuals: Mapping[str, Residual]
) -> Iterator[str]:
    if stream.results:
        yield f"The values are the final estimates in {stream.results.name}."
    else:
        yield "The values are the initial estimates: no .ext file beside it has final ones."
    for item, observations in _selector(program).items():
        yield from (
            f"{name} is Y where {item} = {value:g}." for value, name in observations.items()
        )
    terms = [q for q in study.quantities if q.kind.startswith(("additive", "proportional"))]
    if sum(not q.fixed for q in terms) > len(set().union(*(r.sources for r in residuals.values()))):
        yield "Residual terms that shared one THETA or SIGMA are now estimated apart."
    if any(o.distribution == "lognormal" for o in study.observations.values()):
        yield "EXP(EPS) is lognormal here, as written. NONMEM fits it as a proportional error."
    if study.uses_time and study.equations.rates:
        yield "t runs continuously, where TIME in $PK would change only from row to row."
    if stream.omega.same_as:
        yield "Variability between occasions shows only in arms that list their occasions."
    if stream.options("PRIOR"):
        yield "$PRIOR was left out."
