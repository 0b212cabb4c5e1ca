"""A model as a system of graph nodes: which states matter, and what each depends on."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from popdesign.language.parser import parse_expression, parse_model
from popdesign.model import layout
from popdesign.model.derivatives import INPUT, Calculus
from popdesign.model.graph import (
    NAN,
    ONE,
    ZERO,
    Node,
    Symbol,
    apply,
    exp,
    in_order,
    is_affine,
    load,
    maximum,
    rewritten,
    substituted,
    total,
    where,
)
from popdesign.model.layout import AMOUNT, DURATION, NOW, SWITCHED
from popdesign.model.structure import GIVEN_DURATION, GIVEN_RATE, SCALED, Binding, Route, Structure
from popdesign.model.translate import COMPARISONS, Scope, expit, floored

_TRANSFORMS = {"lognormal": exp, "logitnormal": expit, "normal": lambda value: value}
_CLOCK, _ONE = "<clock>", "<one>"
_FIRST_INSTANT = 1e-20  # a hazard may be infinite at time 0
_NEARLY = 1e-9  # of a stair, so that its own crossing counts as on it


def control(slot: int) -> Node:
    return load(Symbol("control", slot))


def row(slot: int) -> Node:
    return load(Symbol("row", slot))


def model_input(index: int) -> Node:
    return load(Symbol(INPUT, index), [index])


def _placeholder(group: str, member: int = 0) -> Node:
    return load(Symbol(group, member), [Symbol(group, member)])


_T = _placeholder("time")


class Delivery(NamedTuple):
    """What one dose does: adds to `target` after `delay`, and takes it back after `span`."""

    target: str
    increment: Node
    delay: Node
    span: Node | None


def _parameter(binding: Binding, occasion: Node) -> Node:
    first, *later = map(model_input, binding.inputs)
    if binding.distribution == SCALED:
        return first * later[0]
    chosen = reduce(lambda kept, k: where(occasion > k[0], k[1], kept), enumerate(later), first)
    return _TRANSFORMS[binding.distribution](chosen)


def _inputs_of(node: Node) -> set[int]:
    return {key for key in node.varies if isinstance(key, int)}


class System:
    """States in order: the model's own, integrated hazards, then those that only drive others."""

    def __init__(self, structure: Structure, calculus: Calculus) -> None:
        self.structure, self.calculus = structure, calculus
        self._equations = parse_model(structure.text)
        self._drafts: dict[str, Node] = {}
        self._scope = Scope(self._equations, self._names())
        self.crossings: list[Node] = []
        self.periodic = False  # whether the crossings come again and again
        self.watched: set[int] = set()  # the states that stay accurate however far they fall
        self.deliveries = [self._delivery(route) for route in structure.routes]
        self._drafted_rates = self._rates_that_matter()
        self.linear = all(
            is_affine(rate, "draft") and "time" not in rate.groups
            for rate in self._drafted_rates.values()
        )
        self.settling = sum(name in self._equations.rates for name in self._drafted_rates)
        self.dynamic = self.settling + len(structure.hazards)
        self._add_driving_states()
        self.clocked = self.dynamic + (_CLOCK in self._drafted_rates)
        self._finish()

    def _draft(self, name: str) -> Node:
        """A state, before it is known which inputs it depends on."""
        if name not in self._drafts:
            self._drafts[name] = _placeholder("draft", len(self._drafts))
        return self._drafts[name]

    def _names(self) -> dict[str, Node]:
        covariates = self.structure.covariates
        occasion = load(Symbol("covariate", len(covariates)))
        return {
            "t": _T,
            **{name: load(Symbol("covariate", i)) for i, name in enumerate(covariates)},
            **{b.name: _parameter(b, occasion) for b in self.structure.bindings},
            **{name: self._draft(name) for name in self._equations.rates},
        }

    def _attribute(self, table: str, state: str, default: Node) -> Node:
        expression = getattr(self._equations, table).get(state)
        return default if expression is None else self._scope.evaluate(expression)

    def _of_dose(self, text: str) -> Node:
        return self._scope.evaluate(parse_expression(text, "a dose"))

    def _delivery(self, route: Route) -> Delivery:
        amount = control(AMOUNT) * self._of_dose(route.amount)
        amount = amount * self._attribute("bioavailability", route.into, ONE)
        delay = self._attribute("lags", route.into, ZERO)
        if route.duration is None:
            valid = delay >= 0
            return Delivery(route.into, where(valid, amount, NAN), where(valid, delay, 0), None)
        given = control(DURATION)
        if route.duration == GIVEN_RATE:
            rate, duration = given, amount / given
        else:
            duration = given if route.duration == GIVEN_DURATION else self._of_dose(route.duration)
            rate = amount / duration
        valid = (delay >= 0) & (duration >= 0)
        times = where(valid, delay, 0), where(valid, delay + duration, 0)
        return Delivery(f"<into {route.into}>", where(valid, rate, NAN), *times)

    def _line_in_time(self, node: Node) -> tuple[Node, Node] | None:
        """Its slope and its value at time 0, if it is a straight line that no state moves."""
        if "time" not in node.groups or "draft" in node.groups or not is_affine(node, "time"):
            return None
        return self.calculus.derivative(node, _T.payload), substituted(node, {_T: ZERO})

    def _add_crossing(self, slope: Node, rise: Node) -> Node:
        crossing = where(slope.equals(0), math.inf, apply("/", rise, slope))
        if crossing not in self.crossings:
            self.crossings.append(crossing)
        return crossing

    def _switched(self, comparison: str, slope: Node, start: Node) -> Node:
        past = self._add_crossing(slope, -start) <= control(SWITCHED)
        above = where(slope > 0, past, ~past)
        moving = above if ">" in comparison else ~above
        return where(slope.equals(0), apply(comparison, start, 0), moving)

    def _stair(self, slope: Node, start: Node) -> Node:
        """floor() of a line, which stays level until the next crossing."""
        self.periodic, sign = True, where(slope < 0, -1, 1)
        level = apply("floor", sign * (start + slope * maximum(control(SWITCHED), 0)) + _NEARLY)
        self._add_crossing(slope, sign * (level + 1) - start)
        return where(slope < 0, -level - 1, level)

    def _switch(self, node: Node) -> Node | None:
        """A step in time becomes an event, so no pulse or derivative is missed."""
        first, last = node.arguments[:1], node.arguments[-1:]
        if node.operation == "floor" and (line := self._line_in_time(floored(node))):
            return self._stair(*line)
        if node.operation == "!=" and first == last and (line := self._line_in_time(*first)):
            return apply("!=", total(line), total(line))  # a test for NaN, which time cannot be
        if node.operation in COMPARISONS[:4] and (line := self._line_in_time(first[0] - last[0])):
            return self._switched(node.operation, *line)
        if node.operation in ("min", "max") and (line := self._line_in_time(first[0] - last[0])):
            return where(
                self._switched(">" if node.operation == "max" else "<", *line), *first, *last
            )
        return None

    def _rates_that_matter(self) -> dict[str, Node]:
        rates = {name: self._scope.evaluate(rate) for name, rate in self._equations.rates.items()}
        needed = [self._scope[name] for name in self.structure.observed]
        live: set[str] = set()
        while found := {name for name in rates.keys() - live if self._is_read(name, needed)}:
            live |= found
            needed = [rates[name] for name in found]
        rates = {name: rate for name, rate in rates.items() if name in live}
        rates |= {f"<hazard {name}>": self._scope[name] for name in self.structure.hazards}
        for route, delivery in zip(self.structure.routes, self.deliveries, strict=True):
            if delivery.span and route.into in rates and delivery.target not in self._drafts:
                rates[route.into] += self._draft(delivery.target)
        return dict(zip(rates, rewritten(rates.values(), self._switch), strict=True))

    def _is_read(self, state: str, nodes: Iterable[Node]) -> bool:
        return any(self._draft(state).payload in node.varies for node in nodes)

    def _add_driving_states(self) -> None:
        """Infusion rates, the clock and the constant 1, so that x' = f(x), or x' = Ax."""
        rates = self._drafted_rates
        if self.linear:
            empty = dict.fromkeys(self._drafts.values(), ZERO)
            for name, rate in list(rates.items()):
                slopes = (self.calculus.derivative(rate, d.payload) * d for d in empty)
                forcing = substituted(rate, empty)
                if forcing is not ZERO:
                    forcing, rates[_ONE] = forcing * self._draft(_ONE), ZERO
                rates[name] = sum(slopes, forcing)
        elif any("time" in rate.groups for rate in rates.values()):
            clock = {_T: maximum(self._draft(_CLOCK), _FIRST_INSTANT)}
            rates |= {name: substituted(rate, clock) for name, rate in rates.items()}
            rates[_CLOCK] = ONE
        rates |= {name: ZERO for name in self._drafts if name.startswith("<into")}

    def _drafted_initial(self, name: str) -> Node:
        if name.startswith("<hazard"):
            return where(_T > 0, self._draft(name), 0)  # a reset does not undo past risk
        return self._attribute("initial", name, {_ONE: ONE, _CLOCK: _T}.get(name, ZERO))

    def _dependencies(self) -> tuple[dict[str, set[int]], set[int]]:
        """The inputs that each state depends on, and those that event times depend on."""
        rates = self._drafted_rates
        sources = {name: [rate, self._drafted_initial(name)] for name, rate in rates.items()}
        timing = list(self.crossings)
        for target, increment, delay, span in self.deliveries:
            if target in sources:
                sources[target].append(increment)
                timing += [delay, span or ZERO]
        found: dict[str, set[int]] = {name: set() for name in rates}

        def under(nodes: list[Node]) -> set[int]:
            through = (inputs for name, inputs in found.items() if self._is_read(name, nodes))
            return set().union(*map(_inputs_of, nodes), *through) & self.calculus.first

        while True:
            moving = {name: [] if rates[name] is ZERO else timing for name in rates}
            grown = {name: under(nodes + moving[name]) for name, nodes in sources.items()}
            if grown == found:
                return found, under(timing)
            found = grown

    def _finish(self) -> None:
        dependencies, timing = self._dependencies()
        self.states = {
            name: load(Symbol("state", i), [Symbol("state", i), *inputs])
            for i, (name, inputs) in enumerate(dependencies.items())
        }
        self.elapsed = load(Symbol("elapsed"), timing)
        self._final = {self._draft(name): state for name, state in self.states.items()}
        self.rates = [self.at_event(rate) for rate in self._drafted_rates.values()]
        self.initial = [self.at_event(self._drafted_initial(name)) for name in self.states]

    def at_event(self, node: Node) -> Node:
        return substituted(node, self._final | {_T: control(NOW)})

    def variable(self, name: str) -> Node:
        """Its value at the time of the row being read."""
        return substituted(self._scope[name], self._final | {_T: row(layout.TIME)})

    def watch(self, node: Node) -> None:
        """A readout needs this to be accurate relative to its own size."""
        own = list(self.states.values())[: self.settling]
        self.watched |= {i for i, state in enumerate(own) if state.payload in node.varies}

    def integral(self, hazard: str) -> Node:
        return self.states[f"<hazard {hazard}>"]

    def matrix(self) -> list[list[Node]]:
        """The derivative of each rate by each state."""
        states = [state.payload for state in self.states.values()]
        return [[self.calculus.derivative(rate, state) for state in states] for rate in self.rates]

    def _of_states(self, *operations: str) -> list[Node]:
        nodes = in_order(self.rates)
        return [node for node in nodes if node.operation in operations and "state" in node.groups]

    def jumps(self) -> list[Node]:
        """The steps in the rates that are not events."""
        return self._of_states(*COMPARISONS[:4], "floor")

    def corners(self) -> list[Node]:
        return self._of_states("min", "max", "abs")

    def doses_vary(self) -> bool:
        """Whether its time decides what a dose does."""
        parts = [part for delivery in self.deliveries for part in delivery[1:] if part]
        return any("time" in part.groups for part in parts)
