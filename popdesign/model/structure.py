"""What decides a model's compiled code. Values, doses and times do not."""

from typing import NamedTuple

SCALED = "scaled"  # no random effect: one input times another that holds its order of magnitude


class Binding(NamedTuple):
    """A parameter as a transform of one input, or of one input for each occasion."""

    name: str
    distribution: str
    inputs: tuple[int, ...]


class Route(NamedTuple):
    """A kind of dose. Its amount is the event's number times the expression."""

    into: str
    amount: str
    duration: str | None  # an expression, GIVEN_DURATION or GIVEN_RATE; None for an instant dose


GIVEN_DURATION, GIVEN_RATE = "<duration>", "<rate>"


class Structure(NamedTuple):
    text: str
    bindings: tuple[Binding, ...]
    inputs: int
    covariates: tuple[str, ...]
    routes: tuple[Route, ...]
    observed: tuple[str, ...]  # the variables that readouts use
    hazards: tuple[str, ...]  # those of them whose integral is used too
