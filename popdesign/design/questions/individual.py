"""What one subject's samples say about that subject's own parameters.

The score of a typical value, on its transformed scale, is the posterior mean of the random effects
times the inverse of Omega. So with I the information about typical values, the posterior means
have the covariance Omega I Omega, and the rest of Omega is the mean posterior covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from popdesign.design.questions.answer import Answer
from popdesign.design.search.simulated import alone
from popdesign.fisher.bracket import best_estimate, half_width
from popdesign.fisher.evaluation import check_method
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy, first_estimate
from popdesign.fisher.first_order import circumstances, require_first_order, subject_terms
from popdesign.fisher.simulated import WORK_LIMIT
from popdesign.population.cases import from_packs
from popdesign.population.prior import Population
from popdesign.population.trial import Course, Trial
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Arm, Design
from popdesign.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

_INVERSE_LINKS = {"lognormal": "exp", "logitnormal": "expit", "normal": ""}
_OCCASION = "occasion__number"


@dataclass(eq=False, repr=False)
class Shrinkage(Answer):
    """`posteriors` holds each arm's mean posterior covariance of the random effects."""

    figures = ("converged", "parameters", "posteriors")
    converged: bool
    parameters: tuple[str, ...]
    posteriors: dict[str, np.ndarray]

    @property
    def information(self) -> dict[str, "pd.DataFrame"]:
        """Each arm's individual (Bayesian) information, the prior's included."""
        import pandas as pd

        names = list(self.parameters)
        return {
            arm: pd.DataFrame(np.linalg.inv(c), names, names) for arm, c in self.posteriors.items()
        }


def _only_typical(study: Study) -> Study:
    if not study.random_effects:
        raise StudyError("No parameter varies between subjects, so nothing shrinks.")
    others = tuple(q.name for q in study.quantities if q.name not in study.random_effects)
    return replace(study, fixed=others, designs={})


def _explained(trial: Trial, matrices: np.ndarray) -> np.ndarray:
    """The covariance of the posterior means, from information about the typical values."""
    back = trial.study.omega / trial.population.shifts.max(1)
    return back @ matrices @ back.T


def _knowing_the_subject(population: Population, arms: Sequence[Arm]) -> Trial:
    """A study with no random effects, which estimates the typical subject's latent variables."""
    study, lines = population.study, [population.study.model]
    latents: dict[str, Any] = {}
    for name, places in population.latents.items():
        own = {f"{name}__{i}": population.inputs[place] for i, place in enumerate(places)}
        terms = (
            f"({_OCCASION} == {i}) * {key}" if len(own) > 1 else key for i, key in enumerate(own)
        )
        link = _INVERSE_LINKS[study.parameters[name].distribution]
        lines.append(f"{name} = {link}({' + '.join(terms)})")
        latents |= own
    others = {name: p for name, p in study.parameters.items() if name not in population.latents}
    known = Study("\n".join(lines), latents | others, study.observations)
    fixed = tuple(q.name for q in known.quantities if q.name not in latents)
    return Trial(replace(known, fixed=fixed), [_counting_occasions(arm) for arm in arms])


def _counting_occasions(arm: Arm) -> Arm:
    occasions = tuple(
        replace(occasion, covariates={**occasion.covariates, _OCCASION: number})
        for number, occasion in enumerate(arm.occasions)
    )
    return replace(arm, occasions=occasions, covariates={**arm.covariates, _OCCASION: 0})


def _linearised(trial: Trial, known: Course, seed: int) -> np.ndarray:
    """From the typical subject's own information, that in the residual variance included."""
    population, (cases, weights) = trial.population, circumstances(known, seed)
    own = from_packs(subject_terms(known, "fo", cases)[:, 0], weights.shape[1])
    marginal = np.linalg.solve(np.eye(population.random) + own @ population.covariance, own)
    shifts = population.shifts[:, : population.random]
    return _explained(trial, shifts @ np.tensordot(weights.mean(0), marginal, 1) @ shifts.T)


def _exactly(trial: Trial, tolerance: float, seed: int, effort: float) -> tuple[np.ndarray, bool]:
    """To the tolerance in each share of variance, and to four times it in each posterior SD."""
    estimate, variances = first_estimate(trial, seed), trial.study.omega.diagonal()
    while True:
        upper, gap = (
            _explained(trial, part).diagonal(0, 1, 2) / variances for part in estimate.bracket[:2]
        )
        error = half_width(upper - gap / 2) + gap.mean(0) / 2
        shortfall = (error / np.clip(8 * (1 - upper.mean(0)), 1e-3, 1)).max() / tolerance
        asked = min(tolerance, estimate.errors.high - 1) / max(shortfall, 1)
        if shortfall <= 1 or not estimate.refine(max(asked, 1e-6), effort * WORK_LIMIT / 4):
            return _explained(trial, best_estimate(estimate.bracket)), bool(shortfall <= 1)


def _rows(arm: str, study: Study, posterior: np.ndarray) -> list[dict[str, Any]]:
    left = np.clip(posterior.diagonal() / study.omega.diagonal(), 0, 1).tolist()
    return [
        {
            "arm": arm,
            "parameter": name,
            "shrinkage_sd": 100 * (1 - (1 - share) ** 0.5),
            "shrinkage_variance": 100 * share,
            "posterior_sd": (share * study.parameters[name].between_subjects) ** 0.5,
        }
        for name, share in zip(study.random_effects, left, strict=True)
    ]


def shrinkage(
    study: Study,
    design: str | Design | None = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    effort: float = 1.0,
) -> Shrinkage:
    """Of each random effect between subjects, in percent: by arm, and for all subjects together."""
    check_method(method)
    check_accuracy(tolerance, effort)
    chosen = study.design(design)
    trial = Trial(_only_typical(study), chosen.arms)
    if method == "exact":
        found = [_exactly(alone(trial, arm), tolerance, seed, effort) for arm in chosen.arms]
    else:
        require_first_order(study, method)
        known = _knowing_the_subject(trial.population, chosen.arms)
        found = [(_linearised(trial, course, seed), True) for course in known.courses]
    posteriors = {
        name: study.omega - one for name, (one, _) in zip(chosen.arm_names, found, strict=True)
    }
    rows = [row for name, posterior in posteriors.items() for row in _rows(name, study, posterior)]
    if len(chosen.arms) > 1:
        sizes = [arm.subjects for arm in chosen.arms]
        rows += _rows("all", study, np.average(list(posteriors.values()), 0, sizes))
    converged = all(met for _, met in found)
    notes = [f"Shrinkage by {method}, in percent. Posterior SDs are on the random effects' scale."]
    notes += ["The tolerance was not met. Raise `effort` to go on."] * (not converged)
    return Shrinkage(method, rows, notes, converged, study.random_effects, posteriors)
