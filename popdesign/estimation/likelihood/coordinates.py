"""Coordinates in which a search is free of bounds, and the kernels' numbers at each point.

A spread is c sinh(x): like a logarithm where it is large, yet passing through zero, so that an
estimate on that boundary is an ordinary smooth minimum. A partial correlation is sin(x), likewise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popdesign.population.prior import Population
from popdesign.study.quantities import Quantity

_BEND = 0.03  # of the starting SD, below which a spread's coordinate is linear
_FLOOR = 1e-3  # of the bend; a spread of exactly zero has no density
_STRONGEST = 1 - 1e-4  # partial correlation
_PAIRS = ("covariance", "correlation")
Curve = Callable[[np.ndarray], np.ndarray]


class Points(NamedTuple):
    """The model's inputs for a typical subject, and the latent covariance's Cholesky factor."""

    inputs: np.ndarray
    roots: np.ndarray

    @property
    def valid(self) -> np.ndarray:
        return np.isfinite(self.inputs).all(1) & np.isfinite(self.roots).all((1, 2))

    def among(self, chosen: np.ndarray) -> "Points":
        return Points(self.inputs[chosen], self.roots[chosen])

    def repeated(self, count: int) -> "Points":
        return Points(self.inputs.repeat(count, 0), self.roots.repeat(count, 0))


Nearby = Callable[[Points], np.ndarray]  # each subject's -2 log L: (points, subjects)


def typical_point(population: Population) -> Points:
    return Points(population.inputs[None].copy(), population.prior.root[None].copy())


def _expit(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x.clip(-30, 30)))


def _logit(p: np.ndarray) -> np.ndarray:
    return np.log(p / (1 - p))


def _spread(x: np.ndarray) -> np.ndarray:
    return _BEND * np.hypot(np.sinh(x), _FLOOR)


def _unspread(ratio: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.sqrt(np.maximum((ratio / _BEND) ** 2 - _FLOOR**2, 0)))


# From a coordinate to a value over its scale, and back.
_CURVES: dict[str, tuple[Curve, Curve]] = {
    "linear": (np.positive, np.positive),
    "lognormal": (np.exp, np.log),
    "logitnormal": (_expit, _logit),
    "sd": (_spread, _unspread),
    "variance": (lambda x: _spread(x) ** 2, lambda ratio: _unspread(np.sqrt(ratio))),
    "pair": (lambda x: _STRONGEST * np.sin(x), lambda r: np.arcsin(np.clip(r / _STRONGEST, -1, 1))),
}


def _curve(population: Population, quantity: Quantity) -> str:
    if quantity.kind == "value":
        random = quantity.name in population.latents
        distribution = population.study.parameters[quantity.name].distribution
        return distribution if random and distribution != "normal" else "linear"
    if quantity.kind in _PAIRS:
        return "pair"
    if quantity.kind == "autocorrelation":
        return "logitnormal"
    return "sd" if quantity.kind.endswith("sd") else "variance"


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """NaN for an indefinite matrix, where NumPy's would refuse the whole batch."""
    roots = np.zeros_like(matrices)
    for j in range(matrices.shape[1]):
        column = matrices[:, j:, j] - np.einsum("kij,kj->ki", roots[:, j:], roots[:, j])
        roots[:, j:, j] = column / np.sqrt(column[:, :1])
    return roots


class Coordinates:
    """One for each estimated quantity. Methods take and give a row for each point."""

    def __init__(self, population: Population) -> None:
        self.population, study = population, population.study
        self._quantities = study.quantities
        self._free = np.flatnonzero([not quantity.fixed for quantity in self._quantities])
        self._typed = np.array([quantity.value for quantity in self._quantities])
        self.curves = np.array([_curve(population, q) for q in population.estimated])
        self._members = {name: np.flatnonzero(self.curves == name) for name in set(self.curves)}
        spreads = np.isin(self.curves, ("sd", "variance"))
        linear = np.where(self.curves == "linear", population.units, 1.0)
        self._scales = np.where(spreads, population.values, linear)
        self._between = self._places(lambda kind: kind in ("variance", "sd"))
        self._occasions = self._places(lambda kind: kind.startswith("occasion"))
        self._pairs = self._places(lambda kind: kind in _PAIRS)
        self.start = self._start()

    def _places(self, wanted: Callable[[str], bool]) -> dict[frozenset[str], int]:
        return {frozenset(q.owners): i for i, q in enumerate(self._quantities) if wanted(q.kind)}

    def _start(self) -> np.ndarray:
        values, omega = self._typed.copy(), self.population.study.omega
        root, names = np.linalg.cholesky(omega), self.population.study.random_effects
        for owners, place in self._pairs.items():
            j, i = sorted(map(names.index, owners))
            values[place] = root[i, j] / np.linalg.norm(root[i, j:])
        return self._through(values[None, self._free] / self._scales, 1)[0]

    def _through(self, given: np.ndarray, direction: int) -> np.ndarray:
        result = np.empty_like(given)
        for name, members in self._members.items():
            result[:, members] = _CURVES[name][direction](given[:, members])
        return result

    def _sd(self, values: np.ndarray, place: int) -> np.ndarray:
        is_sd = self._quantities[place].kind.endswith("sd")
        return values[:, place] if is_sd else np.sqrt(values[:, place])

    def _correlate(self, values: np.ndarray, sds: list[np.ndarray]) -> np.ndarray:
        """The correlations' Cholesky factor. Turns partial correlations into what was typed."""
        names = self.population.study.random_effects
        root = np.zeros((len(values), len(names), len(names)))
        for i, name in enumerate(names):
            left = np.ones(len(values))
            for j in range(i if self._pairs else 0):
                place = self._pairs.get(frozenset((name, names[j])))
                implied, wanted = (root[:, i] * root[:, j]).sum(1), 0.0
                if place is not None:
                    pair = self._quantities[place]
                    unit = sds[i] * sds[j] if pair.kind == "covariance" else 1.0
                    if not pair.fixed:
                        own = values[:, place] * np.sqrt(left) * root[:, j, j]
                        values[:, place] = (implied + own) * unit
                    wanted = values[:, place] / unit
                root[:, i, j] = (wanted - implied) / root[:, j, j]
                left = left - root[:, i, j] ** 2
            root[:, i, i] = np.where(left > 1e-10, np.sqrt(left), np.nan)
        return root

    def _expanded(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every quantity as typed, and the Cholesky factor of Omega."""
        values = np.tile(self._typed, (len(x), 1))
        values[:, self._free] = self._through(x, 0) * self._scales
        sds = [self._sd(values, place) for place in self._between.values()]
        scales = np.reshape(sds, (len(sds), len(x))).T
        return values, self._correlate(values, sds) * scales[:, :, None]

    @np.errstate(all="ignore")
    def values(self, x: np.ndarray) -> np.ndarray:
        """The estimated quantities as typed; NaN where Omega would not be positive definite."""
        values, root = self._expanded(x)
        return values[:, self._free] + 0 * root.sum((1, 2))[:, None]

    def _latent_roots(self, values: np.ndarray, omega_roots: np.ndarray) -> np.ndarray:
        if not self._occasions:
            return omega_roots
        population = self.population
        shared = np.zeros((population.random, omega_roots.shape[1]))
        for column, name in enumerate(population.study.random_effects):
            shared[population.latents[name], column] = 1
        spread = shared @ omega_roots
        covariance = spread @ spread.transpose(0, 2, 1)
        for (name,), place in self._occasions.items():
            own = population.latents[name]
            covariance[:, own, own] += self._sd(values, place)[:, None] ** 2
        return _cholesky(covariance)

    @np.errstate(all="ignore")
    def points(self, x: np.ndarray) -> Points:
        population = self.population
        values, omega_roots = self._expanded(x)
        on_link = np.isin(self.curves, ("lognormal", "logitnormal")) & population.structural
        moved = population.shifts != 0
        amounts = np.where(on_link, x, values[:, self._free] * population.shifts.max(1, initial=0))
        inputs = np.tile(population.inputs, (len(x), 1))
        quantities, places = np.nonzero(moved)
        inputs[:, places] = amounts[:, quantities]
        return Points(inputs, self._latent_roots(values, omega_roots))

    def surface(self, nearby: Nearby, subjects: int) -> Callable[[np.ndarray], np.ndarray]:
        """The function in these coordinates, infinite wherever it has no value."""

        def values(x: np.ndarray) -> np.ndarray:
            points, found = self.points(x), np.full((len(x), subjects), np.inf)
            if (valid := points.valid).any():
                found[valid] = nearby(points.among(valid))
            return np.where(np.isfinite(found), found, np.inf)

        return values

    def nearer_limits(self, x: np.ndarray) -> dict[int, np.ndarray]:
        """For each bounded quantity, the point with that one most of the way to its bound."""
        moved = {
            "sd": np.arcsinh(0.1 * np.sinh(x.clip(-300, 300))),
            "pair": x + 0.9 * (np.pi * (np.floor(x / np.pi) + 0.5) - x),
            "logitnormal": x + 3 * np.sign(x),
        }
        moved["variance"] = moved["sd"]
        return {
            i: np.where(np.arange(len(x)) == i, moved[curve], x)
            for i, curve in enumerate(self.curves)
            if curve in moved
        }
