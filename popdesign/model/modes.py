"""The closed-form solution of x' = Ax, as a sum of exponential modes.

Rates that are the same node give terms t^k exp(rt). Rates that merely come close at run time
lose digits, so the solution comes with a test of its own accuracy.
"""

import math
from collections import defaultdict
from functools import reduce
from itertools import combinations

from popdesign.model.graph import (
    NAN,
    ONE,
    ZERO,
    Node,
    exp,
    hold,
    minimum,
    sqrt,
    total,
    where,
    whole_power,
)

Matrix = list[list[Node]]
Series = dict[tuple[Node, int], Node]  # (rate, k) -> the coefficient of t^k / k! * exp(rate * t)
_LARGEST_BLOCK = 3
_LARGEST_SYSTEM = 24
_LEAST_SEPARATION = 1e-7  # leaves nine digits


def reachable(feeds: list[set[int]]) -> list[set[int]]:
    """For each item, itself and all that feed it, directly or not."""
    reach = [direct | {index} for index, direct in enumerate(feeds)]
    for middle in range(len(reach)):
        for found in reach:
            if middle in found:
                found |= reach[middle]
    return reach


def loops_of(matrix: Matrix) -> list[tuple[int, ...]]:
    """The groups of states that exchange with each other, upstream ones first."""
    reach = reachable([{j for j, a in enumerate(row) if a is not ZERO} for row in matrix])
    order = sorted(range(len(matrix)), key=lambda i: len(reach[i]))
    return list(dict.fromkeys(tuple(j for j in sorted(reach[i]) if i in reach[j]) for i in order))


def _minor(a: Matrix, rows: tuple[int, ...], columns: tuple[int, ...]) -> Node:
    (i, j), (k, m) = rows, columns
    return a[i][k] * a[j][m] - a[i][m] * a[j][k]


def _slowest_root(trace: Node, minors: Node, determinant: Node) -> Node:
    """Laguerre's iteration from zero, then Newton steps, which carry the derivatives."""

    def value_and_slope(x: Node) -> tuple[Node, Node]:
        return ((x - trace) * x + minors) * x - determinant, (3 * x - 2 * trace) * x + minors

    root = ZERO
    for _ in range(5):
        value, slope = value_and_slope(root)
        spread = sqrt(4 * slope * slope - 6 * value * (6 * root - 2 * trace))
        root = hold(root - 3 * value / (slope + spread))
    start = root
    for _ in range(2):
        value, slope = value_and_slope(root)
        root = root - value / slope
    return where(abs(root - start) <= 1e-9 * abs(root) + 1e-14 * abs(trace), root, NAN)


def _eigenvalues(a: Matrix) -> list[Node]:
    """NaN where they are complex."""
    trace = total(a[i][i] for i in range(len(a)))
    if len(a) == 1:
        return [trace]
    if len(a) == 2:
        gap = sqrt(whole_power(a[0][0] - a[1][1], 2) + 4 * a[0][1] * a[1][0])
        return [0.5 * (trace + gap), 0.5 * (trace - gap)]
    minors = total(_minor(a, pair, pair) for pair in combinations(range(3), 2))
    others = ((1, 2), (2, 0), (0, 1))
    determinant = total(a[0][j] * _minor(a, (1, 2), others[j]) for j in range(3))
    slowest = _slowest_root(trace, minors, determinant)
    rest = trace - slowest
    gap = sqrt(rest * rest - 4 * (minors - slowest * rest))
    return [slowest, 0.5 * (rest + gap), 0.5 * (rest - gap)]


class ModalSolution:
    """exp(At), column by column."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._blocks = matrix, loops_of(matrix)
        self._neighbours: dict[Node, dict[Node, None]] = defaultdict(dict)
        self._columns = [self._column(j) for j in range(len(matrix))]

    @staticmethod
    def exists(matrix: Matrix) -> bool:
        small = len(matrix) <= _LARGEST_SYSTEM
        return small and all(len(block) <= _LARGEST_BLOCK for block in loops_of(matrix))

    def _inverse_gap(self, rate: Node, other: Node) -> Node:
        self._neighbours[rate][other] = self._neighbours[other][rate] = None
        return 1 / (rate - other) if self._comes_first(rate, other) else -(1 / (other - rate))

    def _comes_first(self, rate: Node, other: Node) -> bool:
        """A fixed order of rates, so that a gap and its negative share one node."""
        rates = list(self._neighbours)
        return rates.index(rate) < rates.index(other)

    def _projector(self, block: Matrix, rate: Node, rates: list[Node]) -> Matrix:
        """Sylvester's formula."""
        size = range(len(block))
        product = [[ONE if i == j else ZERO for j in size] for i in size]
        for other in (other for other in rates if other is not rate):
            scale = self._inverse_gap(rate, other)
            product = [
                [(total(row[k] * block[k][j] for k in size) - row[j] * other) * scale for j in size]
                for row in product
            ]
        return product

    def _convolved(self, rate: Node, source: Node, power: int) -> Series:
        """exp(rate * t) convolved with t^power / power! * exp(source * t)."""
        if source is rate:
            return {(rate, power + 1): ONE}
        series, scale = {(rate, 0): ONE}, self._inverse_gap(source, rate)
        for k in range(power + 1):
            series = {term: -(c * scale) for term, c in series.items()} | {(source, k): scale}
        return series

    def _column(self, start: int) -> list[Series]:
        column: list[Series] = [{} for _ in self._matrix]
        for block in self._blocks:
            inner = [[self._matrix[i][j] for j in block] for i in block]
            inflows = [_combined(self._matrix[i], column) for i in block]
            if start not in block and not any(inflows):
                continue
            rates, sizes, parts = _eigenvalues(inner), [], []
            for rate in rates:
                sizes.append(self._projector(inner, rate, rates))
                for state, inflow in zip(block, inflows, strict=True):
                    terms = [self._convolved(rate, *term) for term in inflow]
                    own = ONE if state == start else ZERO
                    parts.append(_combined([own, *inflow.values()], [{(rate, 0): ONE}, *terms]))
            for row, state in enumerate(block):
                column[state] = _combined([p for size in sizes for p in size[row]], parts)
        return column

    def advanced(self, states: list[Node], time: Node) -> list[Node]:
        """Coefficients come first, so that all that does not depend on time can be hoisted."""
        rows = zip(*self._columns, strict=True)
        return [
            total(
                size * (exp(rate * time) * whole_power(time, k) * (1 / math.factorial(k)))
                for (rate, k), size in _combined(states, list(row)).items()
            )
            for row in rows
        ]

    def is_accurate(self, time: Node, order: int) -> Node:
        """Whether cancellation between close rates leaves enough digits, in derivatives too."""
        repeats: dict[Node, int] = defaultdict(int)
        for rate, k in (term for column in self._columns for series in column for term in series):
            repeats[rate] = max(repeats[rate], k)
        separations = []
        for rate, others in self._neighbours.items():
            orders = {other: 1 + repeats[rate] + repeats[other] for other in others}
            highest = sum(orders.values())  # cancellation leaves (gap * time)^highest / highest!
            scaled = time * math.exp(-math.lgamma(highest + 1) / highest)
            gaps = {other: minimum(self._gap(rate, other) * scaled, 1) for other in others}
            powers = [whole_power(gap, orders[other]) for other, gap in gaps.items()]
            closest = whole_power(reduce(minimum, gaps.values()), order)
            separations.append(math.prod(powers, start=closest) > _LEAST_SEPARATION)
        return reduce(Node.__and__, dict.fromkeys(separations)) if separations else ONE

    def _gap(self, rate: Node, other: Node) -> Node:
        return abs(rate - other if self._comes_first(rate, other) else other - rate)


def _combined(weights: list[Node], parts: list[Series]) -> Series:
    series: Series = {}
    for weight, part in zip(weights, parts, strict=True):
        if weight is not ZERO:
            for term, size in part.items():
                series[term] = series.get(term, ZERO) + weight * size
    return series
