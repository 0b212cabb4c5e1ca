"""The rows of a data set in NONMEM's layout, each checked and understood on its own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study.data.subjects import ABOVE_LIMIT, BELOW_LIMIT
from popdesign.study.designs import Dose
from popdesign.study.observations import Observation
from popdesign.study.study import Study
from popdesign.study.tables import Table
from popdesign.study.tables.cells import MISSING

_NUMBERS = ("TIME", "DV", "AMT", "EVID", "MDV", "RATE", "DUR", "II", "ADDL", "SS", "CENS")
_LABELS = ("ID", "CMT", "DVID", "OCC")
_KEYS = frozenset(name.casefold() for name in _NUMBERS + _LABELS)
MODELLED_DURATION = -2.0  # as RATE

Cells = Mapping[str, Any]  # only the cells of a row that are filled


class Measurement(NamedTuple):
    observation: str
    value: float
    censored: int


class Row(NamedTuple):
    place: str
    subject: str
    time: float
    resets: bool
    occasion: str | None
    covariates: Mapping[str, float]
    dose: Dose | None
    measurement: Measurement | None


def is_data_column(key: str) -> bool:
    return key in _KEYS


def data_rows(study: Study, table: Table) -> Iterator[Row]:
    table = _without_comments(table)
    table.refuse_odd_rows()
    for name in ("ID", "DV") if study.static else ("ID", "DV", "TIME"):
        table.require(name, "A data set needs ID, TIME and DV.")
    columns = _columns(table)
    covariates = {
        name: table.numbers(at).tolist()
        for name in study.covariates
        if (at := table.find(name)) is not None
    }
    for index in range(len(table)):
        place = table.place(index)
        try:
            yield _row(study, place, _filled(columns, index), _filled(covariates, index))
        except StudyError as error:
            raise StudyError(f"{place}: {error}") from None


def _without_comments(table: Table) -> Table:
    """NONMEM users set rows aside with a leading # or @, or with C in a first column named C."""
    first = table.texts(0).to_pylist()
    marks = ("#", "@", "C", "c") if table.keys[:1] == ("c",) else ("#", "@")
    return table.rows(np.array([not cell.startswith(marks) for cell in first]))


def _columns(table: Table) -> dict[str, list[Any]]:
    columns = {}
    for name in _NUMBERS + _LABELS:
        if (at := table.find(name)) is not None:
            columns[name] = table.numbers(at).tolist() if name in _NUMBERS else _labels(table, at)
    return columns


def _labels(table: Table, column: int) -> list[Any]:
    """Names as typed, except that 1.0 is 1."""
    texts = table.labels(column).to_pylist()
    return [math.nan if text in MISSING else _whole(text) for text in texts]


def _whole(text: str) -> str:
    digits, mark, decimals = text.replace(",", ".").partition(".")
    return digits if mark and digits.isdigit() and not decimals.strip("0") else text


def _filled(columns: Mapping[str, list[Any]], index: int) -> dict[str, Any]:
    return {name: cell for name, cells in columns.items() if (cell := cells[index]) == cell}


def _row(study: Study, place: str, cells: Cells, covariates: Mapping[str, float]) -> Row:
    for name in ("ID",) if study.static else ("ID", "TIME"):
        if name not in cells:
            raise StudyError(f"{name} is empty. Fill it in on every row.")
    event = _code(cells, "EVID", (0, 1, 2, 3, 4), default=1 if cells.get("AMT") else 0)
    if cells.get("AMT") and event not in (1, 4):
        raise StudyError(f"AMT = {cells['AMT']:g} is on a row with EVID = {event}. Make EVID 1.")
    observed = event == 0 and not _code(cells, "MDV", (0, 1))
    return Row(
        place,
        cells["ID"],
        cells.get("TIME", 0.0),
        event in (3, 4),
        cells.get("OCC"),
        covariates,
        _dose(study, cells) if event in (1, 4) else None,
        _measurement(study, cells) if observed else None,
    )


def _code(cells: Cells, name: str, known: Sequence[int], default: int = 0) -> int:
    code = cells.get(name, default)
    if code not in known:
        raise StudyError(f"{name} = {code:g} is not supported. Use {' or '.join(map(str, known))}.")
    return int(code)


def _dose(study: Study, cells: Cells) -> Dose:
    """The dose of a row, as if given at time 0."""
    if "AMT" not in cells or (cells["AMT"] == 0 and cells.get("RATE")):
        raise StudyError("This dose has no AMT. Give its amount.")
    into, steady, more = _dosed_state(study, cells), _code(cells, "SS", (0, 1)), cells.get("ADDL")
    if (steady or more) and not cells.get("II"):
        raise StudyError("A dose with SS or ADDL needs its interval. Fill in II.")
    if more and (more < 0 or more % 1):
        raise StudyError(f"ADDL = {more:g} is not a count. Give a whole number from 0 up.")
    return Dose(
        cells["AMT"],
        into,
        every=cells["II"] if steady or more else None,
        count=more + 1 if more else None,
        steady_state=bool(steady),
        **_infusion(study, cells, into),
    )


def _designed_doses(study: Study) -> list[Dose]:
    return [dose for design in study.designs.values() for arm in design.arms for dose in arm.doses]


def _dosed_state(study: Study, cells: Cells) -> str:
    states = list(study.equations.rates)
    if not states:
        raise StudyError("The model has no state to put a dose into. Give it as a covariate.")
    if cells.get("CMT", "0") != "0":
        return _by_name_or_number("CMT", cells["CMT"], states)
    targets = {dose.into for dose in _designed_doses(study)} or set(states)
    if len(targets) > 1:
        raise StudyError(
            f"This dose could go into {' or '.join(sorted(targets))}. Say which in a column CMT."
        )
    return targets.pop()


def _by_name_or_number(column: str, label: str, names: list[str]) -> str:
    known = {str(number): name for number, name in enumerate(names, start=1)}
    known |= {name: name for name in names}
    if label not in known:
        numbered = [f"{number} ({name})" for number, name in enumerate(names, start=1)]
        advice = f"Use {', '.join(numbered)}." if label.isdigit() else suggestion(label, names)
        raise StudyError(f"{column} = {label} is not in the study. {advice}")
    return known[label]


def _infusion(study: Study, cells: Cells, into: str) -> dict[str, Any]:
    rate = cells.get("RATE", 0.0)
    if rate > 0:
        return {"rate": rate}
    if cells.get("DUR") or not rate:
        return {"duration": cells.get("DUR") or None}
    durations = {d.duration for d in _designed_doses(study) if d.into == into and d.duration}
    if rate != MODELLED_DURATION or len(durations) != 1:
        raise StudyError(
            f"RATE = {rate:g} does not say how long the infusion lasts. Give a positive RATE or a "
            f"column DUR; or RATE = -2, with one duration for '{into}' in the study's designs."
        )
    return {"duration": durations.pop()}


def _measurement(study: Study, cells: Cells) -> Measurement | None:
    censored = _code(cells, "CENS", (0, BELOW_LIMIT, ABOVE_LIMIT))
    if "DV" not in cells and not censored:
        return None
    name, value = _observed(study, cells), cells.get("DV", math.nan)
    observation = study.observations[name]
    for side, key in ((BELOW_LIMIT, "lloq"), (ABOVE_LIMIT, "uloq")):
        limit = getattr(observation, key)
        if censored == side and (limit is None or side * (value - limit) > 1e-9 * abs(limit)):
            raise StudyError(
                f"CENS = {side} with DV = {value:g} does not agree with the study, where {key} is "
                f"{'not set' if limit is None else limit}. Set {key} in [observations.{name}]."
            )
        if limit is not None and (
            censored == side or (not censored and side * (limit - value) > 0)
        ):
            return Measurement(name, limit, side)
    allows, wanted = _SUPPORT[observation.distribution]
    if not allows(value, observation):
        raise StudyError(
            f"DV = {value:g} is impossible for '{name}', which is {observation.distribution}. "
            f"Give {wanted}, or set MDV = 1."
        )
    return Measurement(name, value, 0)


def _counts(value: float, most: float) -> bool:
    return 0 <= value <= most and value.is_integer()


_SUPPORT: dict[str, tuple[Callable[[float, Observation], bool], str]] = {
    "normal": (lambda value, _: True, "a number"),
    "lognormal": (lambda value, _: value > 0, "a positive value, on the natural scale"),
    "bernoulli": (lambda value, _: _counts(value, 1), "0 or 1"),
    "binomial": (lambda value, o: _counts(value, o.trials or 0), "a count up to trials"),
    "ordinal": (lambda value, o: _counts(value, len(o.at_least or ())), "a grade counted from 0"),
    "poisson": (lambda value, _: _counts(value, math.inf), "a count"),
    "negative_binomial": (lambda value, _: _counts(value, math.inf), "a count"),
    "time_to_event": (lambda value, _: _counts(value, 1), "1 for an event or 0 for none"),
}


def _observed(study: Study, cells: Cells) -> str:
    """DVID names the observation. Failing that CMT does, or names the one state it looks at."""
    names = list(study.observations)
    if cells.get("DVID", "0") != "0":
        return _by_name_or_number("DVID", cells["DVID"], names)
    if len(names) == 1 or cells.get("CMT") in names:
        return names[0] if len(names) == 1 else cells["CMT"]
    if "CMT" in cells and study.equations.rates:
        state = _by_name_or_number("CMT", cells["CMT"], list(study.equations.rates))
        watching = [name for name in names if state in study.inputs_of(name)]
        if len(watching) == 1:
            return watching[0]
    raise StudyError(f"This DV could be of {' or '.join(names)}. Say which in a column DVID.")
