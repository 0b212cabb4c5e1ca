"""Special functions as graph nodes."""

import math

from popdesign.model.graph import Node, apply, exp, log, maximum, minimum, sqrt, where

LEAST_CHANCE = 1e-150  # stands for 0 in a logarithm, whose derivatives then stay numbers


def normal_density(x: Node) -> Node:
    return exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def normal_tail_parts(x: Node) -> tuple[Node, Node]:
    """P(Z < x) as exp(exponent) * factor, which stays accurate far out."""
    x = minimum(maximum(x, -1e5), 40)
    tail = apply("scaled_tail", abs(x))
    return where(x < 0, -0.5 * x * x, 0), where(x < 0, tail, 1 - tail * exp(-0.5 * x * x))


def normal_tail(x: Node) -> Node:
    exponent, factor = normal_tail_parts(x)
    return exp(exponent) * factor


def arcsinh(x: Node) -> Node:
    size = log(abs(x) + sqrt(1 + x * x))
    return where(x < 0, -size, size)


def log_gamma(x: Node) -> Node:
    """Stirling's series, eight steps up."""
    far = x + 8
    inverse = 1 / far
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680))))
    steps = math.prod((x + k for k in range(1, 8)), start=x)
    return (far - 0.5) * log(far) - far + 0.5 * math.log(2 * math.pi) + series - log(steps)


def times_log(count: Node, value: Node) -> Node:
    """0 log 0 is 0, and a negative value is a failure whatever the count."""
    positive = where(value.equals(0), LEAST_CHANCE, value)
    return where(count.equals(0) & (value >= 0), 0, count * log(positive))
