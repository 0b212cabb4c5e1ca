"""Each method's way to its estimates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popdesign.estimation import minimiser
from popdesign.estimation.em import Step, run_em
from popdesign.estimation.likelihood.approximations import (
    APPROXIMATIONS,
    SCORING,
    Approximation,
    require_defined,
)
from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.estimation.likelihood.coordinates import Coordinates, Nearby, Points
from popdesign.estimation.likelihood.impossible import refuse_impossible
from popdesign.estimation.likelihood.integration import affordable
from popdesign.estimation.likelihood.sample import Sample, nearby_likelihood
from popdesign.estimation.minimiser import CONVERGED, NOISY, Minimum, Surface, minimise
from popdesign.fisher.edges import refuse_wrong_scores
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import ModelError

EXACT_METHODS = ("exact", "em")
METHODS = (*EXACT_METHODS, *APPROXIMATIONS, "foce-lb")
# The objective that a method's estimates are reported with, where that has another name.
OBJECTIVE_OF = {"em": "exact", "foce-lb": "foce"}
_BEARABLE = 10  # times the tolerance, once the limit on effort is reached
_PROBE = 0.01
_LEG = 12  # steps on an approximation, which may fall without end, between checks
_LAST_STAGE = 5  # nodes are kept in memory


class Settings(NamedTuple):
    method: str
    tolerance: float  # the fall that fresh nodes may still promise
    seed: int = 0
    effort: float = 1.0
    iterations: int = 500
    near_start: bool = False  # whether the start is known to be close, as in a simulated trial


class Estimator:
    def __init__(self, cohort: Cohort, coordinates: Coordinates, settings: Settings) -> None:
        require_defined(cohort, settings.method)
        if settings.method in EXACT_METHODS and cohort.jumps:
            refuse_wrong_scores(cohort.trial)
        self.cohort, self.coordinates, self.settings = cohort, coordinates, settings
        self.history: list[Step] = []
        self.noise = 0.0

    def _surfaces(self, near: Callable[[Points], Nearby]) -> Callable[[np.ndarray], Surface]:
        coordinates, subjects = self.coordinates, len(self.cohort)
        return lambda x: coordinates.surface(near(coordinates.points(x[None])), subjects)

    def _checked(self, method: str) -> Approximation:
        approximation = Approximation(self.cohort, method)
        start = self._point(self.coordinates.start)
        refuse_impossible(self.cohort, approximation.at(start), self.settings.method)
        return approximation

    def _approximate(self, method: str) -> Minimum:
        surfaces = self._surfaces(self._checked(method).near)
        return minimise(surfaces, self.coordinates.start, self.settings.iterations)

    def _alternating(self) -> Minimum:
        """Lindstrom and Bates: find the modes, then fit the model that is linear about them."""
        approximation, limit = self._checked("foce"), self.settings.iterations
        surfaces = self._surfaces(lambda point: approximation.near(point, search=False))
        x, hessian, share, last = self.coordinates.start, None, 1.0, np.inf
        for cycle in range(1, limit + 1):
            surface = surfaces(x)
            found = minimise(lambda _, fixed=surface: fixed, x, 6, 1e-7, hessian)  # type: ignore[misc]
            fall = surface(x[None]).sum() - found.slope.value
            if not fall > 1e-6:
                return found._replace(iterations=cycle)
            share = min(1.3 * share, 1.0) if fall < last else max(0.5 * share, 0.05)  # it can cycle
            x, hessian, last = x + share * (found.slope.x - x), found.hessian, fall
        return found._replace(status=minimiser.EXHAUSTED, iterations=limit)

    def _sample(self, point: Points, stage: int, round_: int) -> Sample:
        sample = Sample(self.cohort, point, stage, stream(self.settings.seed, round_))
        refuse_impossible(self.cohort, sample.objectives, self.settings.method)
        return sample

    def _sample_on_the_way(self, x: np.ndarray, stage: int, round_: int) -> Sample:
        try:
            return self._sample(self._point(x), stage, round_)
        except ModelError as error:
            if np.array_equal(x, self.coordinates.start):
                raise
            pairs = zip(
                self.cohort.population.names, self.coordinates.values(x[None])[0], strict=True
            )
            reached = ", ".join(f"{name} = {value:.3g}" for name, value in pairs)
            raise ModelError(
                f"The fit reached {reached}, and the model failed there. If one of these has run "
                f"away, the data tell too little of it: list it in fixed. The failure was: {error}"
            ) from None

    def _exact_surfaces(self, stage: int, round_: int) -> Callable[[np.ndarray], Surface]:
        def surface(x: np.ndarray) -> Surface:
            probes = self.coordinates.points(
                x + _PROBE * np.sin(np.outer([1, 2, 4], range(1, len(x) + 1)))
            )
            sample = self._sample_on_the_way(x, stage, round_)
            nearby = nearby_likelihood(sample, probes.among(probes.valid))
            return self.coordinates.surface(nearby, len(self.cohort))

        return surface

    def _allows(self, stage: int, share: float = 1.0) -> bool:
        """One of many refits stops a stage earlier."""
        size, effort = len(self.coordinates.start), share * self.settings.effort
        return stage <= _LAST_STAGE - self.settings.near_start and affordable(
            self.cohort, stage, size * (size + 12) / 10, effort
        )

    def _at_stage(self, stage: int, x: np.ndarray, hessian: np.ndarray | None) -> Minimum:
        """Sets `noise`: the fall that an independent set of nodes still promises from there."""
        surfaces, tolerance = self._exact_surfaces(stage, 0), self.settings.tolerance
        found = minimise(surfaces, x, self.settings.iterations, 0.02 * tolerance, hessian)
        if found.status != CONVERGED:
            self.noise = np.inf
            return found
        x, steps = found.slope.x, found.slope.steps
        fresh = minimiser.slope_at(self._exact_surfaces(stage, 1)(x), x, steps)
        self.noise = minimiser.promised_fall(fresh, found.hessian)
        return found if self.noise <= _BEARABLE * tolerance else found._replace(status=NOISY)

    def _exact(self, x: np.ndarray, hessian: np.ndarray | None = None) -> Minimum:
        """With more nodes each round, until an independent set agrees that this is the maximum."""
        cheap = (stage for stage in (3, 4) if self._allows(stage, 0.02))
        stage, steps = 2 if self.settings.near_start else max([2, *cheap]), 0
        while True:
            found = self._at_stage(stage, x, hessian)
            x, hessian, steps = found.slope.x, found.hessian, steps + found.iterations
            done = self.noise <= self.settings.tolerance or found.status == minimiser.EXHAUSTED
            if done or not self._allows(stage := stage + 1):
                return found._replace(iterations=steps)

    def _exact_from_afar(self) -> Minimum:
        """An approximation covers the distance for as long as the exact objective falls with it."""
        x, hessian, rough = self.coordinates.start, None, Approximation(self.cohort, SCORING)
        if not np.isfinite(rough.at(self._point(x))).all():
            return self._exact(x)
        surfaces, lowest = self._surfaces(rough.near), self._exact_value(x)
        for _ in range(0, self.settings.iterations, _LEG):
            found = minimise(surfaces, x, min(_LEG, self.settings.iterations), 0.05, hessian)
            if not (value := self._exact_value(found.slope.x)) < lowest:
                break
            x, hessian, lowest = found.slope.x, found.hessian, value
            if found.status != minimiser.EXHAUSTED:
                break
        return self._exact(x, hessian)

    def _exact_value(self, x: np.ndarray) -> float:
        """Infinite where the model fails, since an approximation can lead anywhere."""
        try:
            return self._sample(self._point(x), 2, 0).objectives.sum()
        except ModelError:
            return np.inf

    def _point(self, x: np.ndarray) -> Points:
        return self.coordinates.points(x[None])

    def _em(self) -> Minimum:
        self._sample(self._point(self.coordinates.start), 0, 0)  # refuses impossible data
        key, steps = stream(self.settings.seed, 0), self.settings.iterations
        x, self.history = run_em(self.cohort, self.coordinates, key, steps, self._allows)
        return self._exact(x)

    def run(self) -> Minimum:
        match self.settings.method:
            case "em":
                return self._em()
            case "exact" if self.settings.near_start:
                return self._exact(self.coordinates.start)
            case "exact":
                return self._exact_from_afar()
            case "foce-lb":
                return self._alternating()
        return self._approximate(self.settings.method)
