"""Fitting a study's model to a data set."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from popdesign.estimation import minimiser
from popdesign.estimation.em import Ascent, Step, ascent_between
from popdesign.estimation.estimators import (
    EXACT_METHODS,
    METHODS,
    OBJECTIVE_OF,
    Estimator,
    Settings,
)
from popdesign.estimation.individuals import individual_estimates
from popdesign.estimation.likelihood.cohort import cohort_of
from popdesign.estimation.likelihood.coordinates import Coordinates, typical_point
from popdesign.estimation.likelihood.impossible import refuse_impossible
from popdesign.estimation.likelihood.sample import Sample
from popdesign.estimation.objectives import CONVENTIONS, DEFAULT_TOLERANCE, Objective, objective
from popdesign.estimation.uncertainty import KINDS, Uncertainty
from popdesign.runtime import limits
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, Table, attributes
from popdesign.study import values as check
from popdesign.study.data.files import read_data
from popdesign.study.data.subjects import Data
from popdesign.study.files import FilePath, dumps, write_text
from popdesign.study.study import Study

_MOST_DRAWS = 100_000
_ASCENT_STAGE = 6


def _remedy(status: str, method: str) -> str:
    if status == minimiser.EXHAUSTED:
        return "Raise `iterations`, or fit again from these estimates."
    if method not in EXACT_METHODS:
        return "Try other starting values, or method 'exact', which copes with kinks."
    if status == minimiser.NOISY:
        return "Raise `effort`, or fix a poorly estimated quantity."
    return "Try other starting values, or a simpler model."


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """`study` holds the estimates. `se_method` says which standard errors `se` holds."""

    study: Study
    data: Data
    method: str
    objective: Objective
    status: str
    iterations: int
    se_method: str
    uncertainty: Uncertainty
    steps: tuple[Step, ...] = ()
    integration_error: float = 0.0  # of the estimates, in standard errors
    jumps: bool = False  # whether a prediction jumps with a random effect

    @property
    def converged(self) -> bool:
        return self.status == minimiser.CONVERGED

    @property
    def names(self) -> tuple[str, ...]:
        return self.uncertainty.coordinates.population.names

    def _named(self, chosen: np.ndarray) -> list[str]:
        return [self.names[index] for index in np.flatnonzero(chosen)]

    @property
    def boundary(self) -> list[str]:
        """The spreads that reached 0, and the correlations and chances that reached a limit."""
        return self._named(self.uncertainty.on_boundary)

    @property
    def inestimable(self) -> list[str]:
        return self._named(self.uncertainty.inestimable)

    @property
    def estimates(self) -> pd.Series:
        return pd.Series(self.uncertainty.values, self.names, name="estimate")

    @property
    def se(self) -> pd.Series:
        return pd.Series(self.uncertainty.se(self.se_method), self.names, name="se")

    @property
    def rse(self) -> pd.Series:
        return (100 * self.se / self.estimates.abs().replace(0, np.nan)).rename("rse")

    @property
    def covariance(self) -> pd.DataFrame:
        return pd.DataFrame(self.uncertainty.covariance(self.se_method), self.names, self.names)

    @cached_property
    def individuals(self) -> pd.DataFrame:
        return individual_estimates(cohort_of(self.study, self.data), self.method)

    @property
    def history(self) -> pd.DataFrame:
        """Each step of method "em", with its changes in Q and in the log-likelihood."""
        return pd.DataFrame(self.steps, columns=Step._fields)

    def draws(self, count: int = 200, seed: int = 0) -> pd.DataFrame:
        """Values drawn from the estimates' uncertainty, a row each. Every row is a valid study."""
        count = check.counting_number(count, "count")
        limits.at_most(_MOST_DRAWS, count, "draws", "Ask for fewer.")
        if self.inestimable or not self.converged:
            reason = f"cannot estimate {', '.join(self.inestimable)}. Fix one of these"
            raise StudyError(
                "The fit's uncertainty is unknown, since it "
                f"{reason if self.converged else 'did not converge. Change the starting values'}, "
                "and fit again."
            )
        found, generator = self.uncertainty, np.random.default_rng(stream(seed))
        root, kept = found.root(self.se_method), np.empty((0, len(self.names)))
        root = np.linalg.qr(root.T).R
        while len(kept) < count:
            x = found.x + generator.standard_normal((count, len(root))) @ root
            values = found.coordinates.values(x)
            kept = np.vstack([kept, values[np.isfinite(values).all(1)]])
        return pd.DataFrame(kept[:count], columns=self.names)

    def studies(self, count: int = 200, seed: int = 0) -> list[Study]:
        """The same draws as studies."""
        return [self.study.with_values(row) for row in self.draws(count, seed).to_dict("records")]

    def save(self, path: FilePath) -> None:
        """Write the study file that holds the estimates, headed by this result as a comment."""
        comment = "".join(f"# {line}".rstrip() + "\n" for line in repr(self).splitlines())
        write_text(f"{comment}\n{dumps(self.study)}", path)

    @property
    def notes(self) -> list[str]:
        notes = []
        if not self.converged:
            remedy = _remedy(self.status, self.method)
            notes.append(f"Not converged: {self.status}. Do not rely on these figures. {remedy}")
        if self.boundary:
            notes.append(
                f"On a boundary, so with no SE: {', '.join(self.boundary)}. The other SEs take "
                "that as known. The data would support a simpler model."
            )
        if self.inestimable:
            notes.append(f"These data cannot estimate {', '.join(self.inestimable)}.")
        if 0.1 < self.integration_error < math.inf:
            notes.append(
                f"Integration error moves the estimates by about {self.integration_error:.1g} SE."
            )
        scaled = any(q.kind.startswith("proportional") for q in self.study.quantities)
        if scaled and self.method in ("foce", "foce-lb"):
            notes.append(
                "Without interaction, every subject gets the typical subject's proportional error. "
                "That can move the estimates far: compare them with 'focei' or 'exact'."
            )
        if self.jumps and self.method not in EXACT_METHODS:
            notes.append(
                f"A prediction jumps as a random effect moves, which '{self.method}' cannot "
                "follow. Estimates and SEs may be far off: use 'exact'."
            )
        if self.steps:
            again = sum(not step.accepted for step in self.steps)
            notes.append(
                f"EM took {len(self.steps) - again} checked steps and rejected {again}. "
                "Newton steps on the same likelihood finished the fit."
            )
        return notes + self.objective.notes

    def blocks(self) -> list[Block]:
        status = "converged" if self.converged else "NOT converged"
        head = (
            f"Fit by {self.method} to {len(self.data):,} subjects and "
            f"{self.data.observation_count:,} observations: {status}"
        )
        columns = (part.tolist() for part in (self.estimates, self.se, self.rse))
        header = ["quantity", "estimate", f"SE ({self.se_method})", "RSE %"]
        table = Table(header, list(zip(self.names, *columns, strict=True)))
        return [head, table, self.objective.headline(), "\n".join(self.notes)]

    def to_dict(self) -> dict[str, Any]:
        plain = "method", "converged", "status", "iterations", "boundary", "inestimable", "notes"
        return {
            **attributes(self, *plain, "se_method", "integration_error"),
            **{key: getattr(self, key).to_dict() for key in ("estimates", "se", "rse")},
            "objective": self.objective.value,
            "convention": self.objective.convention,
            "objective_error": self.objective.error,
            "covariance": self.covariance.to_numpy(),
            "individuals": self.individuals.reset_index().to_dict("records"),
            "history": [step._asdict() for step in self.steps],
        }


def fit(
    study: Study,
    data: Any,
    method: str = "exact",
    *,
    se: str = "sandwich",
    convention: str = "full",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    effort: float = 1.0,
    iterations: int = 500,
) -> Fit:
    """Estimate the study's quantities from data (a path or a DataFrame), starting at its values.

    `method` is "exact", "em", "fo", "foce", "focei", "foce-lb" or "laplace". `se` is "sandwich",
    as NONMEM's default, or "hessian". `tolerance` bounds integration error, in the objective.
    """
    check.choice(se, "se", KINDS)
    check.choice(convention, "convention", CONVENTIONS)
    stream(seed)  # refuses a bad one
    settings = Settings(
        check.choice(method, "method", METHODS),
        check.positive(tolerance, "tolerance"),
        seed,
        check.positive(effort, "effort"),
        check.counting_number(iterations, "iterations"),
    )
    data = read_data(study, data)
    cohort = cohort_of(study, data)
    estimator = Estimator(cohort, Coordinates(cohort.population), settings)
    minimum = estimator.run()
    found = Uncertainty(estimator.coordinates, minimum)
    fitted = study.with_values(
        dict(zip(cohort.population.names, found.values.tolist(), strict=True))
    )
    accuracy: dict[str, Any] = {"tolerance": tolerance, "seed": seed, "effort": effort}
    value = objective(
        fitted, data, OBJECTIVE_OF.get(method, method), convention=convention, **accuracy
    )
    outcome = found.status, minimum.iterations, found.usable(se), found, tuple(estimator.history)
    return Fit(fitted, data, method, value, *outcome, math.sqrt(estimator.noise / 2), cohort.jumps)


def ascent(study: Study, data: Any, values: Mapping[str, float], seed: int = 0) -> Ascent:
    """EM's check for one move: the changes in Q and in the log-likelihood, on going to `values`."""
    candidate = study.with_values(values)
    if [q.name for q in candidate.quantities] != [q.name for q in study.quantities]:
        raise StudyError("values: a spread of 0 leaves Q infinite. Give a positive one.")
    data = read_data(study, data)
    cohort, other = cohort_of(study, data), cohort_of(candidate, data).population
    points = typical_point(cohort.population), typical_point(other)
    before, after = (Sample(cohort, point, _ASCENT_STAGE, stream(seed)) for point in points)
    refuse_impossible(cohort, before.objectives, "exact")
    return ascent_between(before, after)
