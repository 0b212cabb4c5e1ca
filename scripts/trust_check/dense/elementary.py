"""The compiler's options, and an exp and a log that do not stop a loop from vectorising."""

import math

import numba
import numpy as np

jit = numba.njit(error_model="numpy", fastmath={"contract"})
inlined = numba.njit(error_model="numpy", fastmath={"contract"}, forceinline=True)

_LOG_2_HIGH, _LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))


@inlined
def clipped(x: float, limit: float) -> float:
    x = limit if x > limit else x
    return -limit if x < -limit else x


@inlined
def exp(x: float) -> float:
    """Constant beyond ±700."""
    x = clipped(x, 700.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = x - twos * _LOG_2_HIGH - twos * _LOG_2_LOW
    total = 0.0
    for term in _EXP_SERIES:
        total = total * rest + term
    exponent = np.float64(shifted).view(np.int64) - _ROUNDER_BITS + 1023
    return total * np.int64(exponent << 52).view(np.float64)


@inlined
def log(x: float) -> float:
    """For a positive, normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    rest = np.int64(bits - (exponent << 52)).view(np.float64)
    twos = np.int64(exponent + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    ratio = (rest - 1) / (rest + 1)
    total = 0.0
    for term in _ATANH_SERIES:
        total = total * (ratio * ratio) + term
    return twos * math.log(2) + ratio * total


@jit
def combined(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`weights @ rows`, which for arrays this small is quicker than a call to BLAS."""
    total = np.zeros(rows.shape[1])
    for row in range(len(weights)):
        weight = weights[row]
        for i in range(len(total)):
            total[i] += weight * rows[row, i]
    return total
