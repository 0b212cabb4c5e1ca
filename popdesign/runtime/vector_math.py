"""Arithmetic on packs of eight doubles, as LLVM instructions.

LLVM maps a pack to whatever vector registers the processor has. The elementary functions are
polynomials, because the C library's take one number at a time. A truth value is 1.0 or 0.0.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

LANES = 8
PACK = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_LOG_2_HIGH, _LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10
_ROUGH_ONE = 2.0**52 + 1022.95 * 2.0**40
_QUANTILE_RANGE = 4.8  # of sqrt(-log(4u(1 - u))), for u down to 2^-35


def _bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _binary(instruction: str, swap: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        pair = (self.value, self.like(other).value)
        emit = getattr(self.builder, instruction)
        return Vector(self.builder, emit(*pair[:: -1 if swap else 1], flags=("contract",)))

    return method


class Vector:
    """A pack inside the function that `builder` is writing."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = ir.Constant(PACK, [value] * LANES) if isinstance(value, float) else value

    __add__ = __radd__ = _binary("fadd")
    __mul__ = __rmul__ = _binary("fmul")
    __sub__, __rsub__ = _binary("fsub"), _binary("fsub", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv"), _binary("fdiv", swap=True)

    def __neg__(self) -> "Vector":
        return self.like(self.builder.fneg(self.value))

    def like(self, other: Any) -> "Vector":
        return other if isinstance(other, Vector) else Vector(self.builder, other)

    def test(self, comparison: str, other: Any) -> Any:
        emit = self.builder.fcmp_unordered if comparison == "!=" else self.builder.fcmp_ordered
        return emit(comparison, self.value, self.like(other).value)

    def choose(self, test: Any, yes: Any, no: Any) -> "Vector":
        return self.like(self.builder.select(test, self.like(yes).value, self.like(no).value))

    def intrinsic(self, name: str) -> "Vector":
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(PACK, [PACK]), f"llvm.{name}.v{LANES}f64"
        )
        return self.like(self.builder.call(function, [self.value]))

    def on_bits(self, *instructions: tuple[str, int]) -> "Vector":
        bits = self.builder.bitcast(self.value, _BITS)
        for name, operand in instructions:
            bits = getattr(self.builder, name)(bits, ir.Constant(_BITS, [operand] * LANES))
        return self.like(self.builder.bitcast(bits, PACK))

    def any(self) -> Any:
        lanes = self.builder.bitcast(self.test("!=", 0.0), ir.IntType(LANES))
        return self.builder.icmp_unsigned("!=", lanes, lanes.type(0))


def _polynomial(x: Vector, coefficients: Sequence[Any]) -> Vector:
    """Estrin's scheme, whose short dependency chains keep the processor busy."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [low + x * high for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _chebyshev(x: Vector, coefficients: Sequence[float]) -> Vector:
    twice, current, previous = 2.0 * x, x.like(0.0), x.like(0.0)
    for coefficient in coefficients[:0:-1]:
        current, previous = twice * current + (coefficient - previous), current
    return x * current + (coefficients[0] - previous)


@cache
def _exp_coefficients() -> list[float]:
    """Of (exp(r) - 1) / r, for |r| up to log(2) / 2."""
    series = np.polynomial.Polynomial([1 / math.factorial(k + 2) for k in range(20)])
    fitted = np.polynomial.Chebyshev.interpolate(series, 8, domain=[-0.347, 0.347])
    return np.append(1.0, fitted.convert(kind=np.polynomial.Polynomial).coef).tolist()


def _maximum(a: Vector, b: Any) -> Vector:
    """NaN in the first argument survives."""
    return a.choose(a.test("<", b), b, a)


def _minimum(a: Vector, b: Any) -> Vector:
    return a.choose(a.test(">", b), b, a)


def _exp(x: Vector) -> Vector:
    x = _minimum(_maximum(x, -709.1), 709.9)  # the exponent's bits then spell 0 and infinity
    rounder = 1.5 * 2.0**52 + 1023
    biased = x * (1 / math.log(2)) + rounder
    power = biased - rounder
    remainder = x - power * _LOG_2_HIGH - power * _LOG_2_LOW
    return _polynomial(remainder, [1.0, *_exp_coefficients()]) * biased.on_bits(("shl", 52))


_CENTRE = ("add", _bits(1.0) - _bits(math.sqrt(0.5)))


def _mantissa(x: Vector) -> Vector:
    """The m in x = m * 2^e, with m within a factor sqrt(2) of 1."""
    return x.on_bits(_CENTRE, ("and_", 2**52 - 1), ("add", _bits(math.sqrt(0.5))))


def _exponent(x: Vector) -> Vector:
    return x.on_bits(_CENTRE, ("lshr", 52), ("or_", _bits(2.0**52))) - (2.0**52 + 1023)


def _log(x: Vector) -> Vector:
    mantissa = _mantissa(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(10)])
    value = x.choose(x.test("<", math.inf), _exponent(x) * math.log(2) + ratio * series, x)
    return x.choose(x.test(">", 0.0), value, x.choose(x.test("==", 0.0), -math.inf, math.nan))


def _sine(x: Vector, lead: float = 0.0) -> Vector:
    """Of x + lead * pi. The last bit of the rounded number of half turns gives the sign."""
    rounder = 1.5 * 2.0**52
    biased = (x * (1 / math.pi) + lead) + rounder
    turns = (biased - rounder) - lead
    angle = x - turns * _PI_HIGH - turns * _PI_LOW
    sign = biased.on_bits(("shl", 63), ("or_", _bits(1.0)))
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
    return sign * angle * _polynomial(angle * angle, series)


def _rough_power(x: Vector, power: Vector) -> Vector:
    """Within 7% for x > 0 and small powers, as a double's bits are nearly its logarithm."""
    logarithm = x.on_bits(("lshr", 12), ("or_", _bits(2.0**52))) - _ROUGH_ONE
    return (power * logarithm + _ROUGH_ONE).on_bits(("shl", 12))


@cache
def _quantile_coefficients() -> list[float]:
    from scipy.special import ndtri

    def ratio(x: Any) -> Any:
        product = np.exp(-(((x + 1) * _QUANTILE_RANGE / 2) ** 2))
        spread = np.sqrt(1 - product)
        return -ndtri(product / (2 + 2 * spread)) / spread

    return np.polynomial.chebyshev.chebinterpolate(ratio, 40).tolist()


def _normal_quantile(u: Vector) -> Vector:
    depth = _maximum(-_log(4.0 * u * (1.0 - u)), 0.0).intrinsic("sqrt")
    scaled = depth * (2 / _QUANTILE_RANGE) - 1.0
    return (2.0 * u - 1.0) * _chebyshev(scaled, _quantile_coefficients())


@cache
def _tail_coefficients() -> list[float]:
    from scipy.special import erfcx

    def ratio(x: Any) -> Any:
        shrunk = (x + 1) / 2
        return erfcx((4 / shrunk - 4) / math.sqrt(2)) / 2 / shrunk

    return np.polynomial.chebyshev.chebinterpolate(ratio, 21).tolist()


def _scaled_tail(x: Vector) -> Vector:
    """P(Z > x) * exp(x^2 / 2), for x >= 0."""
    shrunk = 4.0 / (x + 4.0)
    return shrunk * _chebyshev(2.0 * shrunk - 1.0, _tail_coefficients())


def _comparison(symbol: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.choose(a.test(symbol, b), 1.0, 0.0)


def _logical(instruction: str) -> Callable[[Vector, Vector], Vector]:
    def combine(a: Vector, b: Vector) -> Vector:
        both = getattr(a.builder, instruction)(a.test("!=", 0.0), b.test("!=", 0.0))
        return a.choose(both, 1.0, 0.0)

    return combine


def _where(test: Vector, yes: Vector, no: Vector) -> Vector:
    """The fence keeps LLVM from masked stores, which some processors crawl at."""
    return test.choose(test.test("!=", 0.0), yes, no).intrinsic("arithmetic.fence")


OPERATIONS: dict[str, Callable[..., Vector]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    **{symbol: _comparison(symbol) for symbol in ("<", "<=", ">", ">=", "==", "!=")},
    "and": _logical("and_"),
    "or": _logical("or_"),
    "not": lambda a: a.choose(a.test("!=", 0.0), 0.0, 1.0),
    "where": _where,
    "abs": lambda a: a.intrinsic("fabs"),
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "floor": lambda a: a.intrinsic("floor"),
    "hold": lambda a: a,
    "max": _maximum,
    "min": _minimum,
    "exp": _exp,
    "log": _log,
    "sin": _sine,
    "cos": lambda a: _sine(a, 0.5),
    "rough_power": _rough_power,
    "mantissa": _mantissa,
    "exponent": _exponent,
    "normal_quantile": _normal_quantile,
    "scaled_tail": _scaled_tail,
}
