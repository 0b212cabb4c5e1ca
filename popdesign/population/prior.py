"""The distribution of a subject's parameters, and how each quantity moves it.

A random parameter has one latent variable, or one for each occasion: its value on the transformed
scale, typical value included. The scores of typical values and spreads then need no derivative of
the model. Other estimated quantities are direct: the model is differentiated by them.

A model's inputs are the latent variables, then the direct quantities, then all that is known.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from popdesign.model.structure import SCALED, Binding
from popdesign.population.kinds.base import Observed
from popdesign.study.quantities import Quantity
from popdesign.study.study import Study

_LINKS = {
    "lognormal": lambda value: (math.log(value), 1 / value),
    "logitnormal": lambda value: (math.log(value / (1 - value)), 1 / (value * (1 - value))),
    "normal": lambda value: (value, 1.0),
}
_SPREADS = ("variance", "sd", "occasion_variance", "occasion_sd")
_PAIRS = ("covariance", "correlation")
_KNOWN_SETTINGS = ("lloq", "uloq", "trials")


class Prior(NamedTuple):
    """For kernels. With x standard normal, the latent inputs are `inputs + root @ x`.

    Let v be `whitener @ x`, then 1, then the direct inputs' scores. Each row (a, i, j) of `terms`
    adds its coefficient times v[i] * v[j] to the complete-data score of quantity a.
    """

    inputs: np.ndarray
    root: np.ndarray
    whitener: np.ndarray
    terms: np.ndarray
    coefficients: np.ndarray
    quantities: int


def _variance(quantity: Quantity) -> tuple[float, float]:
    """The variance, and its derivative by the quantity as typed."""
    value = quantity.value
    return (value * value, 2 * value) if quantity.kind.endswith("sd") else (value, 1.0)


def _magnitude(value: float) -> float:
    """A power of two, so that dividing by it and multiplying back is exact."""
    return math.ldexp(1.0, math.frexp(value)[1])


class Population:
    """Quantity a moves the inputs by `shifts[a]`, and their covariance by `spreads[a]`."""

    def __init__(self, study: Study, occasions: int) -> None:
        self.study = study
        self.estimated = tuple(quantity for quantity in study.quantities if not quantity.fixed)
        self.names = tuple(quantity.name for quantity in self.estimated)
        self.values = np.array([quantity.value for quantity in self.estimated])
        self._inputs: list[float] = []
        self._moves: dict[Quantity, tuple[tuple[int, ...], float]] = {}
        self.latents: dict[str, tuple[int, ...]] = {}
        self._place_latents(occasions)
        self.random = len(self._inputs)
        self._place_direct(fixed=False)
        self.differentiated = len(self._inputs)
        self.direct = range(self.random, self.differentiated)
        self._place_direct(fixed=True)
        self.bindings = tuple(self._binding(q) for q in study.quantities if q.kind == "value")
        self.observed = tuple(map(self._observed, study.observations))
        self.inputs = np.array(self._inputs)
        self.covariance, self.spreads = self._covariance()
        self.structural = np.array([quantity.kind == "value" for quantity in self.estimated])
        self.shifts = np.zeros((len(self.names), self.differentiated))
        for row, quantity in zip(self.shifts, self.estimated, strict=True):
            moved, slope = self._moves.get(quantity, ((), 0.0))
            row[list(moved)] = slope

    def _add(self, value: float, count: int = 1) -> tuple[int, ...]:
        self._inputs += [value] * count
        return tuple(range(len(self._inputs) - count, len(self._inputs)))

    def _place_latents(self, occasions: int) -> None:
        counts: dict[str, int] = {}
        for quantity in (q for q in self.study.quantities if q.kind in _SPREADS):
            counts[quantity.owners[0]] = occasions if "occasion" in quantity.kind else 1
        for quantity in self.study.quantities:
            name = quantity.owners[0]
            if quantity.kind == "value" and name in counts:
                link = _LINKS[self.study.parameters[name].distribution]
                centre, slope = link(quantity.value)
                self.latents[name] = self._add(centre, counts[name])
                self._moves[quantity] = self.latents[name], slope

    def _place_direct(self, fixed: bool) -> None:
        for quantity in self.study.quantities:
            direct = quantity.kind not in _SPREADS + _PAIRS and quantity not in self._moves
            if direct and quantity.fixed == fixed:
                scale = _magnitude(quantity.value) if quantity.kind == "value" else 1.0
                self._moves[quantity] = self._add(quantity.value / scale), 1 / scale

    def _binding(self, quantity: Quantity) -> Binding:
        name, (moved, slope) = quantity.owners[0], self._moves[quantity]
        if name in self.latents:
            return Binding(name, self.study.parameters[name].distribution, moved)
        return Binding(name, SCALED, moved + self._add(1 / slope))

    def _observed(self, name: str) -> Observed:
        observation = self.study.observations[name]
        own = (q for q in self._moves if q.kind != "value" and q.owners == (name,))
        settings = {quantity.kind: self._moves[quantity][0][0] for quantity in own}
        for key in _KNOWN_SETTINGS:
            if (value := getattr(observation, key)) is not None:
                (settings[key],) = self._add(value)
        variables = tuple(observation.at_least or [name])
        return Observed(
            observation.distribution, variables, tuple(settings.items()), observation.combine
        )

    def _pattern(self, quantity: Quantity) -> np.ndarray:
        """The entries of the latent covariance to which it adds."""
        pattern = np.zeros((self.random, self.random))
        first, last = self.latents[quantity.owners[0]], self.latents[quantity.owners[-1]]
        pattern[(first, first) if "occasion" in quantity.kind else np.ix_(first, last)] = 1
        return np.maximum(pattern, pattern.T)

    def _covariance(self) -> tuple[np.ndarray, np.ndarray]:
        quantities = [q for q in self.study.quantities if q.kind in _SPREADS + _PAIRS]
        between = {q.owners[0]: q for q in quantities if q.kind in ("variance", "sd")}
        covariance = np.zeros((self.random, self.random))
        slopes = {quantity: np.zeros_like(covariance) for quantity in self.study.quantities}
        for quantity in quantities:
            pattern, (size, slope) = self._pattern(quantity), _variance(quantity)
            if quantity.kind == "correlation":
                spreads = {between[name]: _variance(between[name]) for name in quantity.owners}
                slope = math.sqrt(math.prod(variance for variance, _ in spreads.values()))
                size *= slope
                for spread, (variance, rate) in spreads.items():
                    slopes[spread] += pattern * (size * rate / (2 * variance))
            covariance += pattern * size
            slopes[quantity] += pattern * slope
        return covariance, np.array([slopes[quantity] for quantity in self.estimated])

    @cached_property
    def prior(self) -> Prior:
        root, one = np.linalg.cholesky(self.covariance), self.random
        whitener = np.ascontiguousarray(np.linalg.inv(root).T)
        forms = np.zeros((len(self.names), self.differentiated + 1, self.differentiated + 1))
        forms[:, :one, :one] = np.tril(self.spreads) - 0.5 * self.spreads * np.eye(one)
        forms[:, one] = np.insert(self.shifts, one, 0.0, axis=1)
        forms[:, one, one] = -0.5 * np.einsum("aij,ij->a", self.spreads, whitener @ whitener.T)
        terms = np.ascontiguousarray(np.argwhere(forms))
        return Prior(self.inputs, root, whitener, terms, forms[forms != 0], len(self.names))

    @cached_property
    def latent_information(self) -> np.ndarray:
        """What one subject's latent variables would tell, were they seen."""
        whitener = self.prior.whitener
        means = self.shifts[:, : self.random] @ whitener
        spreads = (whitener.T @ self.spreads @ whitener).reshape(len(self.names), -1)
        return means @ means.T + 0.5 * spreads @ spreads.T

    @cached_property
    def units(self) -> np.ndarray:
        """For each quantity, the change that counts as 100%, whatever its units or spelling."""
        return np.array([self._unit(quantity) for quantity in self.estimated])

    def _unit(self, quantity: Quantity) -> float:
        """An SD counts as its variance. A location is measured by its spread, if that is larger."""
        places = [self.latents.get(name) for name in quantity.owners]
        sds = [math.sqrt(self.covariance[p[0], p[0]]) for p in places if p]
        if quantity.kind in _PAIRS:
            return math.prod(sds) if quantity.kind == "covariance" else 1.0
        if quantity.kind != "value":
            return quantity.value / 2 if quantity.kind.endswith("sd") else quantity.value
        if self.study.parameters[quantity.owners[0]].distribution != "normal":
            sds = []
        return max([abs(quantity.value), *sds]) or 1.0

    def relative(self, se: np.ndarray) -> np.ndarray:
        """RSEs in percent. A value of 0 has none."""
        return se * self._percent

    @cached_property
    def _percent(self) -> np.ndarray:
        return 100 / np.where(self.values == 0, np.nan, np.abs(self.values))

    @np.errstate(over="ignore")
    def parameters_at(self, inputs: np.ndarray) -> dict[str, list[float]]:
        """The random parameters on their own scale, with a value for each occasion."""
        natural: dict[str, Any] = {
            "lognormal": np.exp,
            "logitnormal": lambda x: 1 / (1 + np.exp(-x)),
        }
        return {
            name: natural.get(self.study.parameters[name].distribution, np.array)(
                inputs[list(places)]
            ).tolist()
            for name, places in self.latents.items()
        }
