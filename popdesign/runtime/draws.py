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
    digits = 0
    for bit in range(_INDEX_BITS):
        digits ^= basis[bit] * (subject >> bit & 1)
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
def _fill(directions: np.ndarray, source: int, packs: np.ndarray, draws: np.ndarray) -> None:
    for pack in range(len(packs)):
        replicate, first = packs[pack, 0], packs[pack, 1]
        scramble = mixed(mixed(source, replicate), first >> _INDEX_BITS)
        for slot in range(draws.shape[1]):
            key = mixed(scramble, slot)
            if slot >= len(directions):
                for index in range(LANES):
                    draws[pack, slot, index] = uniform(key, first + index)
                continue
            basis = directions[slot]
            shared = _digits(basis, first)
            for index in range(LANES):
                own = basis[0] * (index & 1) ^ basis[1] * (index >> 1 & 1) ^ basis[2] * (index >> 2)
                draws[pack, slot, index] = _scrambled(shared ^ own, key)


def uniforms(source: int, packs: np.ndarray, slots: int, plain: bool = False) -> np.ndarray:
    """Scrambled Sobol points, (packs, slots, LANES). A pack is (replicate, its first subject)."""
    draws = np.empty((len(packs), slots, LANES))
    _fill(_directions()[:0] if plain else _directions(), source, packs, draws)
    return draws


@kernel
def _fill_replicates(directions: np.ndarray, source: int, first: int, draws: np.ndarray) -> None:
    keys = np.empty(LANES, np.int64)
    for slot in range(draws.shape[1]):
        for pack in range(len(draws)):
            subject = first + pack
            if pack == 0 or subject % 2**_INDEX_BITS == 0:
                for index in range(LANES):
                    keys[index] = mixed(mixed(mixed(source, index), subject >> _INDEX_BITS), slot)
            if slot < len(directions):
                digits = _digits(directions[slot], subject)
                for index in range(LANES):
                    draws[pack, slot, index] = _scrambled(digits, keys[index])
            else:
                for index in range(LANES):
                    draws[pack, slot, index] = uniform(keys[index], subject)


def replicated_uniforms(source: int, subjects: range, slots: int) -> np.ndarray:
    """The same points as `uniforms`, with a replicate in each lane: (subjects, slots, LANES)."""
    draws = np.empty((len(subjects), slots, LANES))
    _fill_replicates(_directions(), source, subjects.start, draws)
    return draws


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
