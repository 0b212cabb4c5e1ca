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
from pharmpy.model.external.nonmem.nmtran_parser import NMTranControlStream
from pharmpy.model.external.nonmem.records.factory import create_record

from popdesign.runtime.errors import StudyError
from popdesign.study.files import read_text
from popdesign.study.nonmem.records import Record, first_problem, for_pharmpy, labels, replacements
from popdesign.study.values import within

_FINAL_ITERATION = "-1000000000"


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
    typed: list[Record]
    records: Any  # pharmpy's
    thetas: dict[str, Estimate]
    omega: Covariances
    sigma: Covariances
    columns: dict[str, str]  # each name of a data item, and its reserved or only name
    replacements: dict[str, str]
    results: Path | None = None

    @property
    def title(self) -> str:
        return self.typed[0].body.partition("\n")[0].strip()

    def options(self, name: str) -> str:
        """The text of the records of this name, in capitals and without comments."""
        return "\n".join(record.options for record in self.typed if record.is_(name))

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
    typed = first_problem(read_text(path, errors="replace"))
    records = NMTranControlStream([_parsed(record) for record in for_pharmpy(typed)])
    with _through_pharmpy("its parameters and data items"):
        thetas = _thetas(records, labels(typed, "THETA"))
        omega = _covariances(records.get_records("OMEGA"), "ETA")
        sigma = _covariances(records.get_records("SIGMA"), "EPS")
        columns = _columns(records)
    counts = {"THETA": len(thetas), "ETA": len(omega.names), "EPS": len(sigma.names)}
    stream = Stream(typed, records, thetas, omega, sigma, columns, replacements(typed, counts))
    results = path.with_suffix(".ext")
    return within(results.name, _with_results, stream, results) if results.is_file() else stream


def _parsed(record: Record) -> Any:
    with _through_pharmpy(f"${record.word}"):
        return create_record(f"${record.word}{record.body}")


def _thetas(records: Any, typed_labels: list[str]) -> dict[str, Estimate]:
    comments, _, values, fixed = parsing.parse_thetas(records)
    names = typed_labels if len(typed_labels) == len(values) else comments
    listed = zip(values, fixed, [*names, *[None] * len(values)], strict=False)
    return {f"THETA({n})": Estimate(float(v), f, c) for n, (v, f, c) in enumerate(listed, start=1)}


def _covariances(records: list[Any], prefix: str) -> Covariances:
    names: list[str] = []
    entries: dict[tuple[str, str], Estimate] = {}
    same_as: dict[str, str] = {}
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


def _final_estimates(path: Path) -> dict[str, float]:
    """The final row of the last table of an .ext file, if the run got that far."""
    header: list[str] = []
    final: dict[str, float] = {}
    for line in read_text(path, errors="replace").splitlines():
        cells = re.findall(r"\w+\(\d+,\d+\)|[^\s,]+", re.sub(r"THETA(\d+)", r"THETA(\1)", line))
        if cells[:1] == ["ITERATION"]:
            header = cells
        elif cells[:1] == [_FINAL_ITERATION]:
            try:
                final = dict(zip(header, map(float, cells), strict=True))
            except ValueError:
                raise StudyError("Its final row is damaged. Run again, or move the file.") from None
    return final


def _with_results(stream: Stream, path: Path) -> Stream:
    final = _final_estimates(path)
    if not final:
        return stream

    def updated(key: str, estimate: Estimate) -> Estimate:
        if key not in final:
            raise StudyError(f"It has no {key}. Run the model again, or move the file.")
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
        if frame.empty:
            raise StudyError("The data set has no rows.")
        return frame[[name for name in frame if name in stream.columns]].rename(
            columns=stream.columns
        )
