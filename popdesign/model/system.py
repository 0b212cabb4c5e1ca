"""A model as a system of graph nodes: which states matter, and what each depends on."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from popdesign.language.expressions import ORDERINGS
from popdesign.language.parser import parse_expression, parse_model
from popdesign.model import layout
from popdesign.model.derivatives import INPUT, Calculus
from popdesign.model.graph import (
    NAN,
    ONE,
    ZERO,
    Node,
    Symbol,
    exp,
    in_order,
    is_affine,
    load,
    maximum,
    rewritten,
    substituted,
    where,
)
from popdesign.model.layout import AMOUNT, DURATION, NOW, SWITCHED
from popdesign.model.structure import GIVEN_DURATION, GIVEN_RATE, SCALED, Binding, Route, Structure
from popdesign.model.switches import Switches
from popdesign.model.translate import Scope, expit

_TRANSFORMS = {"lognormal": exp, "logitnormal": expit, "normal": lambda value: value}
_CLOCK, _ONE = "<clock>", "<one>"
_FIRST_INSTANT = 1e-20  # a hazard may be infinite at time 0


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
    """States in order: the model's own, integrated hazards, the clock, then constant ones.

    The first `leading` of a nonlinear system form a linear one that no later state moves.
    """

    def __init__(self, structure: Structure, calculus: Calculus) -> None:
        self.structure, self.calculus = structure, calculus
        self._equations = parse_model(structure.text)
        self._drafts: dict[str, Node] = {}
        self._scope = Scope(self._equations, self._names())
        self.switches = Switches(calculus, _T, control(SWITCHED))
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
        leading = [] if self.linear else self._leading_states()
        self._drafted_rates = {
            name: self._drafted_rates[name] for name in leading
        } | self._drafted_rates
        self.leading = len(leading)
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
        return dict(zip(rates, rewritten(rates.values(), self.switches.replacement), strict=True))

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

    def _leading_states(self) -> list[str]:
        rates = self._drafted_rates
        leading = [name for name in list(rates)[: self.settling] if is_affine(rates[name], "draft")]
        while True:
            others = [name for name in list(rates)[: self.clocked] if name not in leading]
            kept = [n for n in leading if not any(self._is_read(o, [rates[n]]) for o in others)]
            if kept == leading:
                return leading
            leading = kept

    def _drafted_initial(self, name: str) -> Node:
        if name.startswith("<hazard"):
            return where(_T > 0, self._draft(name), 0)  # a reset does not undo past risk
        return self._attribute("initial", name, {_ONE: ONE, _CLOCK: _T}.get(name, ZERO))

    def _dependencies(self) -> tuple[dict[str, set[int]], set[int]]:
        """The inputs that each state depends on, and those that event times depend on."""
        rates = self._drafted_rates
        sources = {name: [rate, self._drafted_initial(name)] for name, rate in rates.items()}
        timing = list(self.switches.crossings)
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
        return self._of_states(*ORDERINGS, "floor")

    def corners(self) -> list[Node]:
        return self._of_states("min", "max", "abs")

    def doses_vary(self) -> bool:
        """Whether its time decides what a dose does."""
        parts = [part for delivery in self.deliveries for part in delivery[1:] if part]
        return any("time" in part.groups for part in parts)
