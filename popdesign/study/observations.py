"""What is observed, and how it scatters around the model's prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.values import Value

ADDITIVE = ("additive_sd", "additive_variance")
PROPORTIONAL = ("proportional_sd", "proportional_variance")
ESTIMATED = (*PROPORTIONAL, *ADDITIVE, "autocorrelation", "dispersion")

_CONTINUOUS = (*ADDITIVE, "lloq", "uloq", "autocorrelation")
_KEYS = {
    "normal": (*_CONTINUOUS, *PROPORTIONAL, "combine"),
    "lognormal": _CONTINUOUS,
    "bernoulli": (),
    "binomial": ("trials",),
    "ordinal": ("at_least",),
    "poisson": (),
    "negative_binomial": ("dispersion",),
    "time_to_event": (),
}
DISTRIBUTIONS = tuple(_KEYS)

_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(ADDITIVE + PROPORTIONAL, check.spread),
    "combine": lambda value, key: check.choice(value, key, ("variances", "sds")),
    "lloq": check.number,
    "uloq": check.number,
    "autocorrelation": lambda value, key: check.bounded(value, key, 0.0, 1.0),
    "trials": check.counting_number,
    "at_least": lambda value, key: tuple(check.text(v, key) for v in check.items(value, key)),
    "dispersion": check.positive,
}


@dataclass(frozen=True)
class Observation(Value):
    """One kind of measurement. A key that is not set is None; `combine` then means variances."""

    distribution: str = "normal"
    additive_sd: float | None = None
    additive_variance: float | None = None
    proportional_sd: float | None = None
    proportional_variance: float | None = None
    combine: str | None = None
    lloq: float | None = None
    uloq: float | None = None
    autocorrelation: float | None = None
    trials: int | None = None
    at_least: tuple[str, ...] | None = None
    dispersion: float | None = None

    def __post_init__(self) -> None:
        keys = _KEYS[check.choice(self.distribution, "distribution", DISTRIBUTIONS)]
        for key in _CHECKS:
            if getattr(self, key) is not None and key not in keys:
                raise StudyError(
                    f"{key} does not apply to a {self.distribution} observation, which takes "
                    f"{', '.join(keys) or 'no other key'}. Remove it."
                )
        self._check(**_CHECKS)
        if self.continuous:
            self._check_error()
            self._check_limits()
        elif keys and not getattr(self, keys[0]):
            raise StudyError(f"A {self.distribution} observation needs {keys[0]}. Add it.")

    @property
    def continuous(self) -> bool:
        return self.distribution in ("normal", "lognormal")

    @property
    def is_event(self) -> bool:
        return self.distribution == "time_to_event"

    @property
    def limited(self) -> bool:
        """Whether it has a limit of quantification."""
        return self.lloq is not None or self.uloq is not None

    def _check_error(self) -> None:
        check.one_of(self, *ADDITIVE)
        check.one_of(self, *PROPORTIONAL)
        if not any(getattr(self, key) for key in ADDITIVE + PROPORTIONAL):
            keys = [key for key in ADDITIVE + PROPORTIONAL if key in _KEYS[self.distribution]]
            raise StudyError(f"There is no residual error. Give a positive {' or '.join(keys)}.")

    def _check_limits(self) -> None:
        given = [limit for limit in (self.lloq, self.uloq) if limit is not None]
        if len(given) == 2 and given[0] >= given[1]:
            raise StudyError(f"lloq = {self.lloq:g} is not below uloq = {self.uloq:g}. Swap them.")
        if given and self.distribution == "lognormal" and given[0] <= 0:
            raise StudyError(
                f"A limit of {given[0]:g} cannot be reached by a lognormal observation. "
                "Give a positive limit, on the natural scale."
            )
        if given and self.autocorrelation:
            raise StudyError("autocorrelation cannot be combined with lloq or uloq. Keep one.")
