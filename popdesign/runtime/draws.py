"""Uniform draws that depend only on a stream, a subject's number and a slot."""

from functools import cache

import numpy as np

from popdesign.runtime.cache import cached, digest, source_digest
from popdesign.runtime.errors import StudyError
from popdesign.runtime.jit import inlined, kernel
from popdesign.runtime.packs import LANES, as_packs, normal_quantile

_INDEX_BITS = 16  # later subjects come from fresh scrambles
_SOBOL_SLOTS = 64  # later slots get plain random draws
_LOW = 0xFFFFFFFF


def stream(seed: int, *path: int) -> int:
    """A number that stands for independent draws along this path."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise StudyError(f"seed is {seed!r}. Give a whole number, 0 or more.")
    return int(digest(int(seed), *map(int, path))[:15], 16)


@inlined
def mixed(state: int, value: int) -> int:
    """SplitMix64's hash of both."""
    x = np.uint64(state) + np.uint64(value + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def uniform(state: int, value: int) -> float:
    return ((mixed(state, value) & _LOW) + 0.5) * 2.0**-32


@inlined
def _reversed(x: int) -> int:
    x = (x & 0x55555555) << 1 | x >> 1 & 0x55555555
    x = (x & 0x33333333) << 2 | x >> 2 & 0x33333333
    x = (x & 0x0F0F0F0F) << 4 | x >> 4 & 0x0F0F0F0F
    x = (x & 0x00FF00FF) << 8 | x >> 8 & 0x00FF00FF
    return (x & 0xFFFF) << 16 | x >> 16 & 0xFFFF


@inlined
def _scrambled(x: int, key: int) -> float:
    """Owen's scramble by hashing: each bit of the reversed digits affects only later ones."""
    x ^= x * 0x3D20ADEA
    x = (x + key) * (key >> 32 | 1)
    x ^= x * 0x05526C56
    x ^= x * 0x53A22864
    return (_reversed(x & _LOW) + 0.5) * 2.0**-32


@inlined
def _digits(basis: np.ndarray, subject: int) -> int:
    digits, rest, bit = 0, subject & (2**_INDEX_BITS - 1), 0
    while rest:
        digits ^= basis[bit] * (rest & 1)
        rest, bit = rest >> 1, bit + 1
    return digits


def _direction_numbers() -> np.ndarray:
    from scipy.stats import qmc

    points = qmc.Sobol(_SOBOL_SLOTS, scramble=False).random_base2(_INDEX_BITS)
    basis = points[2 ** np.arange(1, _INDEX_BITS + 1) - 1].T  # the points come in Gray order
    digits = (basis[..., None] * 2.0 ** np.arange(1, _INDEX_BITS + 1)).astype(np.int64) & 1
    return np.ascontiguousarray(digits @ (1 << np.arange(_INDEX_BITS)))


@cache
def _directions() -> np.ndarray:
    return cached(digest("directions", source_digest(__name__)), _direction_numbers)


@kernel
def _fill(
    directions: np.ndarray, source: int, packs: np.ndarray, across: bool, draws: np.ndarray
) -> None:
    """Lanes count on from a pack's replicate if `across`, and otherwise from its subject."""
    for pack in range(len(packs)):
        for index in range(LANES):
            replicate = packs[pack, 0] + index * across
            subject = packs[pack, 1] + index * (not across)
            scramble = mixed(mixed(source, replicate), subject >> _INDEX_BITS)
            for slot in range(draws.shape[1]):
                key = mixed(scramble, slot)
                draws[pack, slot, index] = (
                    _scrambled(_digits(directions[slot], subject), key)
                    if slot < len(directions)
                    else uniform(key, subject)
                )


def uniforms(
    source: int, packs: np.ndarray, slots: int, plain: bool = False, across: bool = False
) -> np.ndarray:
    """Scrambled Sobol points, (packs, slots, LANES). A pack is (replicate, its first subject)."""
    draws = np.empty((len(packs), slots, LANES))
    _fill(_directions()[:0] if plain else _directions(), source, packs, across, draws)
    return draws


def replicated_uniforms(source: int, subjects: range, slots: int) -> np.ndarray:
    """With a replicate in each lane: (subjects, slots, LANES)."""
    packs = np.zeros((len(subjects), 2), np.int64)
    packs[:, 1] = np.arange(subjects.start, subjects.stop)
    return uniforms(source, packs, slots, across=True)


def pack_numbers(replicates: int, first: int, last: int) -> np.ndarray:
    """The packs of these subjects in each replicate, as (replicates, packs, 2)."""
    packs = np.empty((replicates, (last - first) // LANES, 2), np.int64)
    packs[..., 0], packs[..., 1] = np.arange(replicates)[:, None], np.arange(first, last, LANES)
    return packs


@kernel
def _to_normal(draws: np.ndarray) -> None:
    packs = as_packs(draws)
    for i in range(len(packs)):
        packs[i] = normal_quantile(packs[i])


def normal_draws(draws: np.ndarray) -> np.ndarray:
    """Uniforms (..., LANES) as standard normal numbers."""
    normal = np.array(draws, order="C")
    _to_normal(normal.reshape(-1, LANES))
    return normal
