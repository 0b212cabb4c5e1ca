"""What pharmpy reads from a control stream, its results and its data set.

Only its records are used. Its own model statements drop nested IF blocks and any third
observation, so the code is taken from the syntax trees.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pharmpy.model.external.nonmem import parsing
from pharmpy.model.external.nonmem.nmtran_parser import NMTranParser
from pharmpy.model.external.nonmem.table import NONMEMTableFile

from popdesign.runtime.errors import StudyError
from popdesign.study.files import read_text

_REFUSED_RECORDS = {
    "MIX": "Mixture models have no counterpart. Import each subpopulation's model apart.",
    "AES": "Equilibrium compartments have no counterpart. Solve for them in $DES.",
    "LEVEL": "Random effects above the subject have no counterpart. Remove the level.",
    "MSFI": "The values are in a binary file. Give $THETA, $OMEGA and $SIGMA in its place.",
}


class Estimate(NamedTuple):
    value: float
    fixed: bool
    comment: str | None = None


@dataclass(frozen=True)
class Covariances:
    """$OMEGA or $SIGMA. `entries` holds the lower triangle by pair of names, without its zeros."""

    names: tuple[str, ...]
    entries: dict[tuple[str, str], Estimate]
    same_as: dict[str, str]  # an effect of a SAME block, and the one in the first block

    def variance(self, name: str) -> Estimate | None:
        return self.entries.get((name, name))


@dataclass(frozen=True)
class Stream:
    records: Any
    title: str
    thetas: dict[str, Estimate]
    omega: Covariances
    sigma: Covariances
    columns: dict[str, str]  # each name of a data item, and its reserved or only name
    replacements: dict[str, str]
    results: Path | None = None

    def record(self, name: str) -> Any:
        return next(iter(self.records.get_records(name)), None)


@contextmanager
def _through_pharmpy(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except StudyError:
        raise
    except Exception as error:  # pharmpy's parsers have no error type of their own
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise StudyError(f"pharmpy cannot read {what}: {reason}") from None


def read_stream(path: Path) -> Stream:
    # Comments come in every legacy encoding, and only the ASCII outside them has a meaning.
    text = read_text(path, errors="replace")
    with _through_pharmpy("it"):
        records = NMTranParser().parse(f"{text}\n")
        _refuse_unsupported(records)
        stream = Stream(
            records,
            records.get_records("PROBLEM")[0].title.strip(),
            _thetas(records),
            _covariances(records.get_records("OMEGA"), "ETA"),
            _covariances(records.get_records("SIGMA"), "EPS"),
            _columns(records),
            {key.upper(): value.upper() for key, value in records.abbreviated.replace.items()},
        )
    results = path.with_suffix(".ext")
    return _with_results(stream, results) if results.is_file() else stream


def _refuse_unsupported(records: Any) -> None:
    if not records.get_records("PROBLEM"):
        raise StudyError("There is no $PROBLEM record. Is it a NONMEM control stream?")
    for record in records.records:
        word = str(record).strip().upper()
        for name, reason in _REFUSED_RECORDS.items():
            if word.startswith(f"${name}"):
                raise StudyError(f"${name} cannot be translated. {reason}")
    if any(r.likelihood or r.loglikelihood for r in records.get_records("ESTIMATION")):
        raise StudyError(
            "$ESTIMATION LIKELIHOOD (or -2LL) cannot be translated, as Y is then a likelihood. "
            "Write the study file by hand, with the observation's distribution."
        )


def _thetas(records: Any) -> dict[str, Estimate]:
    comments, _, values, fixed = parsing.parse_thetas(records)
    listed = zip(values, fixed, [*comments, *[None] * len(values)], strict=False)
    return {f"THETA({n})": Estimate(float(v), f, c) for n, (v, f, c) in enumerate(listed, start=1)}


def _covariances(records: list[Any], prefix: str) -> Covariances:
    names: list[str] = []
    entries, same_as = {}, {}
    first: list[str] = []
    for values, fixed in _blocks(records):
        size = len(first) if values is None else int((2 * len(values)) ** 0.5)
        block = [f"{prefix}({len(names) + offset + 1})" for offset in range(size)]
        names += block
        if values is None:
            same_as.update(zip(block, first, strict=True))
            continue
        first = block
        pairs = [(row, column) for at, row in enumerate(block) for column in block[: at + 1]]
        entries |= {p: Estimate(float(v), fixed) for p, v in zip(pairs, values, strict=True) if v}
    return Covariances(tuple(names), entries, same_as)


def _blocks(records: list[Any]) -> Iterator[tuple[list[float] | None, bool]]:
    """Each block's lower triangle, or None for SAME, and whether it is fixed."""
    for record in records:
        repeats = re.search(r"SAME\s*\(\s*(\d{1,3})\s*\)", re.sub(";.*", "", str(record)), re.I)
        for _, values, fixed, _ in record.parse() * (int(repeats[1]) if repeats else 1):
            yield values, bool(fixed)


def _columns(records: Any) -> dict[str, str]:
    names, dropped, synonyms, _ = parsing.parse_column_info(records)
    columns = {
        name.upper(): name.upper() for name, drop in zip(names, dropped, strict=True) if not drop
    }
    for reserved, synonym in synonyms.items():
        columns[reserved] = columns[synonym.upper()] = reserved
    return columns


def _with_results(stream: Stream, path: Path) -> Stream:
    with _through_pharmpy(path.name):
        final = dict(NONMEMTableFile(path).tables[-1].final_parameter_estimates)

    def updated(key: str, estimate: Estimate) -> Estimate:
        if key not in final:
            raise StudyError(f"{path.name} has no {key}. Run the model again, or move that file.")
        return estimate._replace(value=float(final[key]))

    def matrix(label: str, given: Covariances) -> Covariances:
        number = {name: index + 1 for index, name in enumerate(given.names)}
        entries = {
            (row, column): updated(f"{label}({number[row]},{number[column]})", estimate)
            for (row, column), estimate in given.entries.items()
        }
        return replace(given, entries={pair: e for pair, e in entries.items() if e.value})

    return replace(
        stream,
        thetas={name: updated(name, estimate) for name, estimate in stream.thetas.items()},
        omega=matrix("OMEGA", stream.omega),
        sigma=matrix("SIGMA", stream.sigma),
        results=path,
    )


def read_dataset(stream: Stream, path: Path) -> Any:
    """The rows that $DATA accepts, as a DataFrame under the reserved names of its items."""
    with _through_pharmpy("the data set"):
        info = parsing.parse_datainfo(stream.records, path)
        frame = parsing.parse_dataset(info, stream.records)[1].rename(columns=str.upper)
        return frame[[name for name in frame if name in stream.columns]].rename(
            columns=stream.columns
        )
