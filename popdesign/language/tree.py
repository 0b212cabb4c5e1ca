"""The expression tree of the model language."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    """A parameter, covariate, variable or state, or `t`."""

    name: str


@dataclass(frozen=True)
class Call:
    """One of + - * / ^ neg < <= > >= == != or a function; `min` and `max` take two arguments."""

    function: str
    arguments: tuple["Expression", ...]


Expression = Number | Name | Call


@dataclass(frozen=True)
class Equations:
    """A checked model. Each of `variables` uses only the variables before it."""

    variables: Mapping[str, Expression]
    rates: Mapping[str, Expression]
    initial: Mapping[str, Expression]
    lags: Mapping[str, Expression]
    bioavailability: Mapping[str, Expression]
