"""The text of a control stream's records, in the forms that pharmpy's grammars know."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from popdesign.runtime.errors import StudyError

_NEEDED = (
    *("PROBLEM", "INPUT", "INFILE", "SUBROUTINES", "SUBS", "MODEL"),
    *("PK", "PRED", "DES", "ERROR", "THETA", "THTA", "OMEGA", "SIGMA"),
)
_LABELLED = {"THETA": "THETA", "OMEGA": "ETA", "SIGMA": "EPS"}
_LABEL = re.compile(r"^([^;\n]*?)\b([A-Za-z_]\w*)[ \t]*=", re.MULTILINE)
_REFUSED = {
    "MIX": "Mixture models have no counterpart. Import each subpopulation's model apart.",
    "AES": "Equilibrium compartments have no counterpart. Solve for them in $DES.",
    "LEVEL": "Random effects above the subject have no counterpart. Remove the level.",
    "MSFI": "The values are in a binary file. Give $THETA, $OMEGA and $SIGMA in its place.",
    "THETAI": "Give $THETA on the scale that the model uses.",
    "THETAR": "The results are on another scale than the model's. Remove it and its results.",
}


class Record(NamedTuple):
    word: str  # as typed, which may be an abbreviation
    body: str

    def is_(self, name: str) -> bool:
        return self.word == name or (len(self.word) >= 3 and name.startswith(self.word))

    @property
    def options(self) -> str:
        return re.sub(";.*", "", self.body).upper()


def first_problem(text: str) -> list[Record]:
    _, *parts = re.split(r"^[ \t]*\$(\w*)", f"{text}\n", flags=re.MULTILINE)
    records = [Record(w.upper(), body) for w, body in zip(parts[::2], parts[1::2], strict=True)]
    starts = [index for index, record in enumerate(records) if record.is_("PROBLEM")]
    if not starts:
        raise StudyError("There is no $PROBLEM record. Is it a NONMEM control stream?")
    problem = records[starts[0] : [*starts, len(records)][1]]
    for record in problem:
        _refuse_unsupported(record)
    return problem


def _refuse_unsupported(record: Record) -> None:
    for name, reason in _REFUSED.items():
        if record.is_(name) and not record.is_("THETA"):
            raise StudyError(f"${name} cannot be translated. {reason}")
    estimation = record.word.startswith("EST")
    if estimation and re.search(r"(?<!\S)(LIK[A-Z]*|-2L[A-Z]*)(?!\S)", record.options):
        raise StudyError(
            "$ESTIMATION LIKELIHOOD (or -2LL) cannot be translated, as Y is then a likelihood. "
            "Write the study file by hand, with the observation's distribution."
        )


def for_pharmpy(records: list[Record]) -> Iterator[Record]:
    """The records that say what the model is. The others cannot then stand in the way."""
    for record in records:
        if any(map(record.is_, _LABELLED)):
            yield record._replace(body=_plain_values(record.body))
        elif record.is_("DATA"):  # pharmpy passes over these options unless they are in capitals
            options = r"(?i)(?<=\s)(ignore|accept)(?=[\s=(])"
            yield record._replace(body=re.sub(options, lambda word: word[0].upper(), record.body))
        elif any(map(record.is_, _NEEDED)):
            declarations = r"(?im)^\s*include\s+\S*nonmem_reserved\S*"
            yield record._replace(body=re.sub(declarations, "", record.body))


def _plain_values(body: str) -> str:
    """Without labels, and with VALUES(diagonal, off-diagonal) written out."""
    while _LABEL.search(body):
        body = _LABEL.sub(r"\1", body)
    size = re.search(r"BLOCK\s*\(\s*(\d\d?)\s*\)", body, re.IGNORECASE)

    def triangle(values: re.Match[str]) -> str:
        rows = range(int(size[1]) if size else 0)
        return " ".join(f"{f'{values[2]} ' * row}{values[1]}" for row in rows)

    body = re.sub(r"(?i)VALUES\s*\(\s*([^\s,()]+)[\s,]+([^\s,()]+)\s*\)", triangle, body)
    return re.sub(r"\)\s*X(?=\d)", ")x", body)


def labels(records: list[Record], name: str) -> list[str]:
    """The labels in `$THETA CL=(0, 1)` and the like, in order."""
    own = [record.options for record in records if record.is_(name)]
    return re.findall(r"\b([A-Z_]\w*)[ \t]*=", "\n".join(own))


def replacements(records: list[Record], counts: dict[str, int]) -> dict[str, str]:
    """What $ABBREVIATED REPLACE and labels stand for. `counts` is by THETA, ETA and EPS."""
    result: dict[str, str] = {}
    for name, array in _LABELLED.items():
        if len(found := labels(records, name)) == counts[array]:
            result |= {f"{array}({label})": f"{array}({n})" for n, label in enumerate(found, 1)}
    options = "\n".join(record.options for record in records if record.is_("ABBREVIATED"))
    item = r"""["']?(\w+(?:\([^()]*\))?)["']?"""
    for key, value in re.findall(rf"REPLACE\s+{item}\s*=\s*{item}", options):
        keys, values = members(key), members(value)
        one_each = len(keys) == len(values)
        result |= dict(zip(keys, values, strict=True)) if one_each else {keys[0]: value}
    return result


def members(reference: str) -> list[str]:
    """ETA(5, 7) as ETA(5) and ETA(7)."""
    array, bracket, inside = "".join(reference.split()).partition("(")
    return [f"{array}({part})" for part in inside[:-1].split(",")] if bracket else [array]
