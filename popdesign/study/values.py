"""What all study values share: they are frozen, and built from plain tables with checks."""

import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from numbers import Real
from typing import Any, NoReturn, TypeVar

from popdesign.runtime.errors import StudyError, suggestion

T = TypeVar("T")
V = TypeVar("V", bound="Value")

TOP_LEVEL_KEYS = ("title", "model", "fixed", "covariances")
# What users of other programs type, and what to say beside our key.
_FOREIGN_KEYS = {
    "amt": ("amount", ""),
    "cmt": ("into", ", with the state's name"),
    "ii": ("every", ""),
    "tau": ("every", ""),
    "addl": ("count", ", which includes the first dose and so is one more"),
    "ss": ("steady_state", ""),
    "cv": ("variance", ", which is log(1 + CV^2): 0.086 for a CV of 30%"),
    "iov": ("occasion_variance", " or 'occasion_sd'"),
    "loq": ("lloq", ""),
    "n": ("subjects", ""),
    "groupsize": ("subjects", ""),
}

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlevel = 2
shown = _SHORT.repr


class FrozenMap(dict[str, T]):
    """A hashable table. Order counts in equality, because it orders every result."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Study values do not change. Make a new one with dataclasses.replace.")

    __setitem__ = __delitem__ = __ior__ = _refuse  # type: ignore[assignment]
    clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]

    def __hash__(self) -> int:  # type: ignore[override]
        if "hash" not in self.__dict__:
            self.hash = hash(tuple(self.items()))
        return self.hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, FrozenMap):
            return list(self.items()) == list(other.items())
        return dict.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)


EMPTY: FrozenMap[Any] = FrozenMap()


class Value:
    """The base of the frozen dataclasses that make up a study."""

    def _set(self, **normalised: Any) -> None:
        self.__dict__.update(normalised)

    def _check(self, **checks: Callable[[Any, str], Any]) -> None:
        """Passes each of these keys through its check, unless it is None."""
        self._set(**{key: optional(f, getattr(self, key), key) for key, f in checks.items()})

    def __getstate__(self) -> dict[str, Any]:
        """Only fields travel: what was cached on a value may hold compiled code."""
        return {key: self.__dict__[key] for key in keys_of(type(self))}  # type: ignore[arg-type]


@cache
def keys_of(kind: type) -> Mapping[str, Any]:
    """The fields of a value, with their defaults."""
    return {field.name: field.default for field in fields(kind)}


def stated(value: Value) -> dict[str, Any]:
    """The keys that differ from their defaults, and that count in equality."""
    given = ((f, getattr(value, f.name)) for f in fields(value) if f.compare)  # type: ignore[arg-type]
    return {field.name: item for field, item in given if item != field.default}


def plain(value: Any) -> Any:
    """A study value as the tables and lists from which it could be built again."""
    if isinstance(value, Value | Mapping):
        keys = stated(value) if isinstance(value, Value) else value
        return {key: plain(item) for key, item in keys.items()}
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def within(place: str, make: Callable[..., T], *arguments: Any) -> T:
    """Call `make`, and put `place` in front of its complaint."""
    try:
        return make(*arguments)
    except StudyError as error:
        raise StudyError(f"{place}: {error}") from None


def build(kind: type[V], raw: Any) -> V:
    """`raw` as a `kind`, whether it is one already or a table of its keys."""
    if isinstance(raw, kind):
        return raw
    keys = keys_of(kind)  # type: ignore[arg-type]
    if not isinstance(raw, Mapping):
        raise StudyError(
            f"{shown(raw)} is not a table. Write one with keys from {', '.join(keys)}."
        )
    refuse_unknown_keys(raw, keys)
    for key, default in keys.items():
        if default is MISSING and key not in raw:
            raise StudyError(f"'{key}' is missing. Add it.")
    return kind(**raw)


def build_each(kind: type[V], raw: Any, label: str) -> tuple[V, ...]:
    """A list of `kind`, or a single one, as a tuple."""
    listed = (raw,) if isinstance(raw, kind | dict) else items(raw, f"{label}s")
    return tuple(
        item if isinstance(item, kind) else within(f"{label} {number}", build, kind, item)
        for number, item in enumerate(listed, start=1)
    )


def refuse_unknown_keys(table: Mapping[str, Any], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            raise StudyError(f"Unknown key {shown(key)}. {_advice(key, known)}")


def _advice(key: str, known: Collection[str]) -> str:
    word = str(key).casefold()
    if word in ("fix", "fixed") and "value" in known:
        return 'List what is known at the top of the file, as in fixed = ["ka", "variance(V)"].'
    if key in TOP_LEVEL_KEYS:
        return misplaced(key)
    ours, remark = _FOREIGN_KEYS.get(word, ("", ""))
    if ours in known:
        return f"Write '{ours}'{remark}."
    if word.rstrip("2_") in ("omega", "sigma", "iiv", "bsv", "eta"):
        choices = [name for name in known if name.endswith(("variance", "sd"))]
        return f"Is it a variance or an SD? Say which, with {' or '.join(choices) or 'its key'}."
    return suggestion(key, known)


def misplaced(key: str) -> str:
    return (
        "TOML puts a key typed after a [table] line into that table: "
        f"move '{key}' to the top of the file, above the first table."
    )


def number(value: Any, key: str) -> float:
    """A finite float."""
    if type(value) in (float, int) or (isinstance(value, Real) and not isinstance(value, bool)):
        if abs(value) < 1e300:
            return float(value)
        raise StudyError(f"{key} is not finite, or too large. Give an ordinary number.")
    raise StudyError(f"{key} = {shown(value)} is not a number. Write one, without quotes or units.")


def bounded(value: Any, key: str, low: float, high: float = math.inf) -> float:
    """A number with low <= value < high."""
    result = number(value, key)
    if not low <= result < high:
        wanted = f"at least {low:g}" + (f" and below {high:g}" if high < math.inf else "")
        problem = "negative" if result < 0 <= low else "out of range"
        raise StudyError(f"{key} = {result:g} is {problem}. It must be {wanted}.")
    return result


def non_negative(value: Any, key: str) -> float:
    return bounded(value, key, 0.0)


def positive(value: Any, key: str) -> float:
    result = number(value, key)
    if result <= 0:
        raise StudyError(f"{key} = {result:g} is not positive. It must be above 0.")
    return result


def counting_number(value: Any, key: str) -> int:
    result = number(value, key)
    if result < 1 or not result.is_integer():
        raise StudyError(f"{key} = {result:g} is not a count. Give a whole number from 1 up.")
    return int(result)


def whole_number(value: Any, key: str) -> int:
    if not non_negative(value, key) % 1:
        return int(value)
    raise StudyError(f"{key} = {value:g} is not whole. Give a whole number from 0 up.")


def chance(value: Any, key: str) -> float:
    result = number(value, key)
    if not 0 < result < 1:
        raise StudyError(
            f"{key} = {result:g} is not between 0 and 1. Give a share, not a percentage."
        )
    return result


def optional(check: Callable[[Any, str], T], value: Any, key: str) -> T | None:
    return None if value is None else check(value, key)


def text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise StudyError(f"{key} = {shown(value)} is not text. Write it in quotes.")
    return str(value)


def flag(value: Any, key: str) -> bool:
    if not isinstance(value, bool):
        raise StudyError(f"{key} = {shown(value)} is neither true nor false. Write one of them.")
    return value


def choice(value: Any, key: str, known: Collection[str]) -> str:
    if text(value, key) not in known:
        raise StudyError(f"{key} = {shown(value)} is unknown. {suggestion(value, known)}")
    return value


def items(value: Any, key: str) -> tuple[Any, ...]:
    """A list, array or other sequence as a tuple."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) or (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    ):
        return tuple(value)
    raise StudyError(f"{key} = {shown(value)} is not a list. Write it in square brackets.")


def numbers(value: Any, key: str) -> tuple[float, ...]:
    return tuple(number(item, key) for item in items(value, key))


def words(value: Any, key: str) -> list[str]:
    """From a list, or from one text with commas. Each is kept once."""
    given = value.split(",") if isinstance(value, str) else items(value, key)
    return list(dict.fromkeys(text(word, key).strip() for word in given))


def mapping(value: Any, key: str) -> Mapping[str, Any]:
    """A pandas Series counts as one."""
    if not isinstance(value, Mapping):
        if getattr(value, "ndim", 0) == 1 and hasattr(value, "to_dict"):
            return value.to_dict()
        raise StudyError(f"{key} = {shown(value)} is not a table. Write {{ name = ..., ... }}.")
    return value


def table(value: Any, key: str, convert: Callable[[Any], T]) -> FrozenMap[T]:
    """A table of named items, each converted."""
    if not (value := mapping(value, key)):
        return EMPTY
    return FrozenMap(
        (text(name, f"A name in {key}"), within(f"{key}.{name}", convert, item))
        for name, item in value.items()
    )


def one_of(value: Value, first: str, second: str) -> None:
    """Refuse a value that says one thing in two ways."""
    if getattr(value, first) is not None and getattr(value, second) is not None:
        raise StudyError(f"Both {first} and {second} are given. Keep one.")


def spread(value: Any, key: str) -> float:
    """A variance or an SD, small enough to be squared."""
    result = non_negative(value, key)
    if result > 1e100 or 0 < result < 1e-100:
        raise StudyError(f"{key} = {result:g} is too extreme to compute with. Change the units.")
    return result


def ordered_pair(raw: Any, key: str) -> tuple[float, float]:
    ends = numbers(raw, key)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise StudyError(f"{key} = {shown(list(ends))} is not a range. Write [low, high].")
    return ends[0], ends[1]


def some_names(raw: Any, key: str) -> tuple[str, ...]:
    """Arms may be given by number, from 1."""
    listed = (raw,) if isinstance(raw, str | int) else items(raw, key)
    if not listed:
        raise StudyError(f"{key} is empty. Name at least one, or leave the key out.")
    return tuple(str(item) if type(item) is int else text(item, key) for item in listed)
