"""The inverse of V = J Ω J' + R. `jacobian` is J', and may have rows beyond those of Ω."""

import numpy as np

from popdesign.runtime.jit import inlined, step
from popdesign.runtime.linear import clear, dot, invert, multiply
from popdesign.runtime.packs import Packs, copy, fill


@inlined
def invert_whole(
    omega: np.ndarray, jacobian: Packs, residual: Packs, inverse: Packs, scratch: Packs
) -> None:
    """`residual` holds R's lower triangle. `scratch` is two matrices like it."""
    covariance, weighted, size = scratch[0], scratch[1, 0], len(residual)
    for i in range(size):
        copy(residual[i], covariance[i, : i + 1])
    for q in range(len(omega)):
        fill(weighted, 0.0)
        for r in range(len(omega)):
            if omega[q, r] != 0:
                for i in range(size):
                    weighted[i] += omega[q, r] * jacobian[r, i]
        for i in range(size):
            factor = weighted[i]
            for j in range(i + 1):
                covariance[i, j] += factor * jacobian[q, j]
    invert(covariance, inverse, scratch[1])


@inlined
def _filter(omega: np.ndarray, slopes: Packs, gains: Packs, inverse: Packs, left: Packs) -> None:
    """Puts the precision of each sample, given the earlier ones, on the diagonal of `inverse`."""
    for q in range(len(omega)):
        copy(omega[q], left[q])
    for i in range(len(slopes)):
        gain = gains[i]
        multiply(left, slopes[i], gain)
        inverse[i, i] = precision = 1.0 / (1.0 + dot(gain, slopes[i]))
        for q in range(len(omega)):
            for r in range(len(omega)):
                left[q, r] -= gain[q] * gain[r] * precision
        for q in range(len(omega)):
            gain[q] *= precision


@inlined
def _smooth(slopes: Packs, gains: Packs, inverse: Packs, later: Packs, carried: Packs) -> None:
    """`later` gathers what later samples tell, and `carried` each one's hold on earlier ones."""
    clear(later)
    for i in range(len(slopes) - 1, -1, -1):
        slope, gain, own = slopes[i], gains[i], carried[i]
        multiply(later, gain, own)
        inverse[i, i] = diagonal = inverse[i, i] + dot(gain, own)
        for q in range(len(own)):
            for r in range(len(own)):
                later[q, r] += slope[q] * (slope[r] * diagonal - own[r]) - own[q] * slope[r]
        for q in range(len(own)):
            own[q] = slope[q] * diagonal - own[q]
        for j in range(i + 1, len(slopes)):
            inverse[i, j] = inverse[j, i] = entry = -dot(gain, carried[j])
            for q in range(len(own)):
                carried[j, q] += slope[q] * entry


@step
def invert_in_turn(
    omega: np.ndarray, jacobian: Packs, inverse: Packs, tall: Packs, square: Packs
) -> None:
    """For R = I, by Kalman's filter and smoother: the square of the samples, not their cube.

    `tall` is three matrices like J, and `square` one like Ω, as scratch.
    """
    slopes, gains = tall[0], tall[1]
    for i in range(len(slopes)):
        copy(jacobian[:, i], slopes[i])
    _filter(omega, slopes, gains, inverse, square)
    _smooth(slopes, gains, inverse, square, tall[2])
