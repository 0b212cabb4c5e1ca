"""Parameters, their random effects, and the covariances between those."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study import values as check
from popdesign.study.values import Value

DISTRIBUTIONS = ("lognormal", "normal", "logitnormal")
BETWEEN_SUBJECTS = ("variance", "sd")
BETWEEN_OCCASIONS = ("occasion_variance", "occasion_sd")


@dataclass(frozen=True)
class Parameter(Value):
    """A median on the natural scale, with spreads on the scale where it is normal."""

    value: float
    variance: float | None = None
    sd: float | None = None
    distribution: str = "lognormal"
    occasion_variance: float | None = None
    occasion_sd: float | None = None

    def __post_init__(self) -> None:
        self._set(value=check.number(self.value, "value"))
        self._check(**dict.fromkeys(BETWEEN_SUBJECTS + BETWEEN_OCCASIONS, check.spread))
        check.one_of(self, *BETWEEN_SUBJECTS)
        check.one_of(self, *BETWEEN_OCCASIONS)
        check.choice(self.distribution, "distribution", DISTRIBUTIONS)
        if self.between_subjects or self.between_occasions:
            self._check_support()

    @property
    def between_subjects(self) -> float:
        """The variance between subjects, however it was typed; 0 if there is none."""
        return self.variance or (self.sd or 0.0) ** 2

    @property
    def between_occasions(self) -> float:
        """The variance between occasions, however it was typed; 0 if there is none."""
        return self.occasion_variance or (self.occasion_sd or 0.0) ** 2

    def _check_support(self) -> None:
        if self.distribution == "lognormal" and self.value <= 0:
            raise StudyError(
                f"value = {self.value:g} is not positive, as a lognormal parameter must be. "
                'Give a positive value, or add distribution = "normal".'
            )
        if self.distribution == "logitnormal" and not 0 < self.value < 1:
            raise StudyError(
                f"value = {self.value:g} is not between 0 and 1, as a logitnormal parameter "
                "must be. Give the median itself, not its logit."
            )


@dataclass(frozen=True)
class Covariance(Value):
    """The covariance (`value`) or the `correlation` of two random effects."""

    between: tuple[str, str]
    value: float | None = None
    correlation: float | None = None

    def __post_init__(self) -> None:
        names = tuple(check.text(name, "between") for name in check.items(self.between, "between"))
        if len(names) != 2 or names[0] == names[1]:
            raise StudyError(
                f"between = {check.shown(list(names))}. Name two different parameters."
            )
        self._set(between=names)
        self._check(value=check.number, correlation=check.number)
        check.one_of(self, "value", "correlation")
        if self.value is None and self.correlation is None:
            raise StudyError("Neither value nor correlation is given. Add one.")
        if abs(self.correlation or 0.0) >= 1:
            raise StudyError(f"correlation = {self.correlation:g} must be above -1 and below 1.")


def check_covariances(
    parameters: Mapping[str, Parameter], covariances: tuple[Covariance, ...]
) -> None:
    """Each covariance joins two random effects, once."""
    pairs = set()
    for covariance in covariances:
        for name in covariance.between:
            if name not in parameters:
                raise StudyError(f"'{name}' is not a parameter. {suggestion(name, parameters)}")
            if not parameters[name].between_subjects:
                raise StudyError(f"'{name}' has no random effect. Give it a variance or an sd.")
        if frozenset(covariance.between) in pairs:
            raise StudyError(f"{' and '.join(covariance.between)} are joined twice. Keep one.")
        pairs.add(frozenset(covariance.between))


def omega_matrix(
    parameters: Mapping[str, Parameter], covariances: tuple[Covariance, ...]
) -> np.ndarray:
    """The covariance of the random effects between subjects, in parameter order."""
    names = [name for name, parameter in parameters.items() if parameter.between_subjects]
    omega = np.diag([parameters[name].between_subjects for name in names])
    sd = np.sqrt(np.diag(omega))
    for covariance in covariances:
        i, j = map(names.index, covariance.between)
        omega[i, j] = omega[j, i] = (
            covariance.value or (covariance.correlation or 0) * sd[i] * sd[j]
        )
    if covariances:
        _check_definite(omega, names)
    omega.flags.writeable = False
    return omega


def _check_definite(omega: np.ndarray, names: list[str]) -> None:
    sd = np.sqrt(np.diag(omega))
    with np.errstate(over="ignore"):
        correlation = np.clip(omega / np.outer(sd, sd), -1e6, 1e6)
    if np.linalg.eigvalsh(correlation)[0] > 1e-12:
        return
    strength = np.abs(np.triu(correlation, 1))
    i, j = np.unravel_index(strength.argmax(), strength.shape)
    raise StudyError(
        "Omega is not positive definite: no random effects can have these covariances. The "
        f"strongest correlation is {correlation[i, j]:.3g}, between {names[i]} and {names[j]}. "
        "Make the covariances smaller, or the variances larger."
    )
