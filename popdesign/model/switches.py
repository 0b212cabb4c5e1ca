"""Steps in time within the rates, made into events so that no pulse or derivative is missed."""

import math

from popdesign.language.expressions import ORDERINGS
from popdesign.model.derivatives import Calculus
from popdesign.model.graph import ZERO, Node, apply, is_affine, maximum, substituted, total, where
from popdesign.model.translate import floored

_NEARLY = 1e-9  # of a stair, so that its own crossing counts as on it


class Switches:
    """`latest` is the time of the last crossing that the solver has passed."""

    def __init__(self, calculus: Calculus, time: Node, latest: Node) -> None:
        self._calculus, self._time, self._latest = calculus, time, latest
        self.crossings: list[Node] = []
        self.periodic = False  # whether the crossings come again and again

    def _line_in_time(self, node: Node) -> tuple[Node, Node] | None:
        """Its slope and its value at time 0, if it is a straight line that no state moves."""
        if "time" not in node.groups or "draft" in node.groups or not is_affine(node, "time"):
            return None
        return self._calculus.derivative(node, self._time.payload), substituted(
            node, {self._time: ZERO}
        )

    def _add_crossing(self, slope: Node, rise: Node) -> Node:
        crossing = where(slope.equals(0), math.inf, apply("/", rise, slope))
        if crossing not in self.crossings:
            self.crossings.append(crossing)
        return crossing

    def _switched(self, comparison: str, slope: Node, start: Node) -> Node:
        past = self._add_crossing(slope, -start) <= self._latest
        above = where(slope > 0, past, ~past)
        moving = above if ">" in comparison else ~above
        return where(slope.equals(0), apply(comparison, start, 0), moving)

    def _stair(self, slope: Node, start: Node) -> Node:
        """floor() of a line, which stays level until the next crossing."""
        self.periodic, sign = True, where(slope < 0, -1, 1)
        level = apply("floor", sign * (start + slope * maximum(self._latest, 0)) + _NEARLY)
        self._add_crossing(slope, sign * (level + 1) - start)
        return where(slope < 0, -level - 1, level)

    def replacement(self, node: Node) -> Node | None:
        """The node in terms of crossings, if it is a step in time."""
        first, last = node.arguments[:1], node.arguments[-1:]
        if node.operation == "floor" and (line := self._line_in_time(floored(node))):
            return self._stair(*line)
        if node.operation == "!=" and first == last and (line := self._line_in_time(*first)):
            return apply("!=", total(line), total(line))  # a test for NaN, which time cannot be
        if node.operation in ORDERINGS and (line := self._line_in_time(first[0] - last[0])):
            return self._switched(node.operation, *line)
        if node.operation in ("min", "max") and (line := self._line_in_time(first[0] - last[0])):
            return where(
                self._switched(">" if node.operation == "max" else "<", *line), *first, *last
            )
        return None
