"""Where a subject's posterior peaks, and how sharply."""

import numpy as np

from trust_check.dense import arms
from trust_check.dense.arms import Arm, Subject
from trust_check.dense.complete import log_posterior, parameters, score_and_information
from trust_check.dense.elementary import combined, jit

_LENGTHS = np.array([2, 1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.001])
_LONGEST_STEP, _MOST_STEPS, _SMALLEST_GAIN = 2.0, 40, 0.02
_SAME_MODE = 9.0  # squared posterior SDs


def mirrored(arm: Arm, x: np.ndarray) -> np.ndarray:
    """Where an oral curve is much the same, with absorption and disposition swapped."""
    p = parameters(arm, x)
    volume, ka = p[1].copy(), p[2].copy()
    outflow = p[0] + (p[3] if arm.curve == arms.TWO_COMPARTMENTS else 0)
    p[1], p[2] = outflow / ka, outflow / volume
    return np.log(p[arm.random].T / arm.values[arm.random]) / arm.sds


@jit
def _slope_and_curvature(
    arm: Arm, subject: Subject, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    slope, curvature = score_and_information(arm, subject, x, arm.random)
    for a in range(len(x)):
        slope[a] = slope[a] * arm.sds[a] - x[a]
        for b in range(len(x)):
            curvature[a, b] = curvature[a, b] * arm.sds[a] * arm.sds[b] + (a == b)
    return slope, curvature


@jit
def _form(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for a in range(len(left)):
        for b in range(len(right)):
            total += left[a] * matrix[a, b] * right[b]
    return total


@jit
def _scoring_step(slope: np.ndarray, curvature: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Newton's step within the span of `directions`, found by making them conjugate."""
    conjugate, lengths = directions.copy(), np.zeros(len(directions))
    for k, direction in enumerate(conjugate):
        own = _form(curvature, direction, direction)
        for later in conjugate[k + 1 :]:
            overlap = _form(curvature, direction, later) / own
            for a in range(len(slope)):
                later[a] -= overlap * direction[a]
        for a in range(len(slope)):
            lengths[k] += direction[a] * slope[a] / own
    return combined(lengths, conjugate)


@jit
def climbed(
    arm: Arm, subject: Subject, start: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, float]:
    """The top that Fisher scoring reaches along the rows of `directions`, and its height."""
    x, height = start, log_posterior(arm, subject, start.reshape(1, -1))[0]
    for _ in range(_MOST_STEPS):
        slope, curvature = _slope_and_curvature(arm, subject, x)
        step = _scoring_step(slope, curvature, directions)
        if not _form(curvature, step, step) > 2 * _SMALLEST_GAIN:
            break
        longest, trials = _LONGEST_STEP, np.empty((len(_LENGTHS), len(x)))
        for along in step:
            longest = max(longest, abs(along))
        for k, length in enumerate(_LENGTHS):
            for a in range(len(x)):
                trials[k, a] = x[a] + length * _LONGEST_STEP / longest * step[a]
        before = height
        for k, reached in enumerate(log_posterior(arm, subject, trials)):
            if reached > height:
                x, height = trials[k], reached
        if not height > before + _SMALLEST_GAIN:
            break
    return x, height


@jit
def modes(
    arm: Arm, subject: Subject, starts: np.ndarray, depth: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The tops within `depth` of the highest, the sum of their curvatures, and its height."""
    count, random = starts.shape
    tops, heights = np.empty_like(starts), np.empty(count)
    for k in range(count):
        top, heights[k] = climbed(arm, subject, starts[k], np.eye(random))
        for a in range(random):
            tops[k, a] = top[a]
    kept, best, total = 0, heights.max(), np.zeros((random, random))
    for k in range(count):
        if not heights[k] > best - depth:
            continue
        curvature, new = _slope_and_curvature(arm, subject, tops[k])[1], True
        for earlier in tops[:kept]:
            apart = tops[k] - earlier
            new &= _form(curvature, apart, apart) > _SAME_MODE
        if new:
            for a in range(random):
                tops[kept, a] = tops[k, a]
                for b in range(random):
                    total[a, b] += curvature[a, b]
            kept += 1
    return tops[:kept], total, best
