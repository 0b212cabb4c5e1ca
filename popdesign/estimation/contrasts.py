"""The difference between two methods' objectives, and what it may be put down to."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from popdesign.estimation.fitting import Fit
from popdesign.estimation.objectives import CONVENTIONS, Objective, objective
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, Table, attributes
from popdesign.study.study import Study

_RESOLUTION = 1e-4  # of an approximate objective


@dataclass(frozen=True, repr=False)
class Contrast(Shown):
    """Second less first. `crossed` is the second method's objective at the first one's values.

    `reference` is the exact objective at the first one's values, if it was asked for.
    """

    first: Objective
    second: Objective
    crossed: Objective | None = None
    reference: Objective | None = None
    cautions: tuple[str, ...] = ()

    @property
    def difference(self) -> float:
        return self.second.value - self.first.value

    @property
    def log_likelihood_difference(self) -> float:
        return -0.5 * self.difference

    @property
    def approximation(self) -> float:
        """The part due to the method alone, at the first one's values. NaN if that is unknown."""
        return math.nan if self.crossed is None else self.crossed.value - self.first.value

    @property
    def reestimation(self) -> float:
        """The part due to moving from the first one's values to the second one's."""
        return math.nan if self.crossed is None else self.second.value - self.crossed.value

    @property
    def error(self) -> float:
        """The 95% half-width of the difference, from integration."""
        return math.hypot(self.first.error, self.second.error)

    @property
    def errors(self) -> dict[str, float]:
        """Each approximation less the exact objective, at the first one's values."""
        if self.reference is None or self.crossed is None:
            return {}
        approximate = [one for one in (self.first, self.crossed) if one.method != "exact"]
        return {one.method: one.value - self.reference.value for one in approximate}

    @property
    def closer(self) -> str | None:
        """The approximation nearer to `exact`; None without it, or if its error hides which."""
        if self.reference is None or len(self.errors) < 2:
            return None
        (near, name), (far, _) = sorted((abs(error), name) for name, error in self.errors.items())
        same_side = math.prod(self.errors.values()) > 0 and near > self.reference.error
        return (
            name
            if far - near > (0 if same_side else 2 * self.reference.error) + _RESOLUTION
            else None
        )

    def _accuracy(self) -> str:
        if not self.errors or self.reference is None:
            return "This does not say which approximation is closer: only 'exact' can."
        listed = " and ".join(f"{name} is off by {e:+.4g}" for name, e in self.errors.items())
        text = f"Against exact (± {self.reference.error:.2g}) at the same values, {listed}."
        if len(self.errors) < 2:
            return text
        return f"{text} {f'{self.closer} is closer there' if self.closer else 'Neither is closer'}."

    @property
    def notes(self) -> list[str]:
        return [*self.cautions, self._accuracy(), "The difference is not a test statistic."]

    def blocks(self) -> list[Block]:
        first, second = self.first.method, self.second.method
        rows = [(first, self.first.value), (second, self.second.value)]
        rows.append((f"{second} less {first}", self.difference))
        split = self.crossed is not None and self.crossed is not self.second
        if split:
            rows.append((f"  approximation, at the values of {first}", self.approximation))
            rows.append((f"  re-estimation under {second}", self.reestimation))
        where = "at common values" if self.crossed is self.second else "each at its own values"
        head = f"Objectives {where if self.crossed is not None else 'as reported'}, "
        table = Table(["", "-2 log L"], [(name, f"{value:12.4f}") for name, value in rows])
        return [head + CONVENTIONS[self.first.convention], table, "\n".join(self.notes)]

    def to_dict(self) -> dict[str, Any]:
        keys = "difference", "log_likelihood_difference", "approximation", "reestimation", "error"
        return {
            "methods": [self.first.method, self.second.method],
            "objectives": [self.first.value, self.second.value],
            "convention": self.first.convention,
            **attributes(self, *keys, "errors", "closer", "notes"),
        }


def _values(study: Study) -> dict[str, float]:
    return {quantity.name: quantity.value for quantity in study.quantities}


def _structure(study: Study) -> Mapping[str, Hashable]:
    observed = [
        (name, o.distribution, o.combine or "variances", o.lloq, o.uloq, o.trials, o.at_least)
        for name, o in study.observations.items()
    ]
    return {
        "equations": repr(study.equations),
        "quantities": frozenset(_values(study)),
        "distributions": frozenset((n, p.distribution) for n, p in study.parameters.items()),
        "observations": frozenset(observed),
    }


def _refuse_unlike(first: Objective, second: Objective) -> None:
    if first.study and second.study:
        own, other = _structure(first.study), _structure(second.study)
        for part in (part for part in own if own[part] != other[part]):
            raise StudyError(
                f"These objectives are of different models: their {part} differ. Contrast two "
                "methods on one model."
            )
    known = first.data is not None and second.data is not None
    if first.observations != second.observations or (known and first.data != second.data):
        raise StudyError(
            f"These objectives are of different data ({first.observations} and "
            f"{second.observations} observations). Contrast two methods on one data set."
        )


def _objective_of(result: Objective | Fit) -> Objective:
    if not isinstance(result, Objective | Fit):
        raise StudyError(
            f"{result!r} does not say its method or convention. Give the result of objective() "
            "or fit(), or use Objective.reported()."
        )
    return result.objective if isinstance(result, Fit) else result


def _cautions(*results: Objective | Fit) -> list[str]:
    fits = [result for result in results if isinstance(result, Fit)]
    if len({frozenset((q.name, q.value) for q in f.study.quantities if q.fixed) for f in fits}) > 1:
        raise StudyError("These fits are of different models: they fix different quantities.")
    cautions = [f"The fit by {f.method} did not converge." for f in fits if not f.converged]
    cautions += [
        f"The fit by {f.method} is on a boundary: {', '.join(f.boundary)}."
        for f in fits
        if f.boundary
    ]
    if len({_objective_of(result).convention for result in results}) > 1:
        cautions.append("The conventions differed, and were aligned first.")
    return cautions


def contrast(
    first: Objective | Fit, second: Objective | Fit, *, exact: bool = False, seed: int = 0
) -> Contrast:
    """Second less first, in the first's convention, split where their values differ.

    With `exact`, both are also held against the exact objective at the first one's values.
    """
    a, b = _objective_of(first), _objective_of(second)
    _refuse_unlike(a, b)
    b, cautions = b.under(a.convention), _cautions(first, second)
    if a.study is None or b.study is None:
        if exact:
            raise StudyError("exact needs the model and data, which a reported value lacks.")
        unknown = "A reported value's model, data and parameter values cannot be checked."
        return Contrast(a, b, cautions=(*cautions, unknown))

    def at_first(method: str) -> Objective:
        assert a.study is not None
        return objective(a.study, a.data, method, convention=a.convention, seed=seed)

    crossed = b if _values(a.study) == _values(b.study) else at_first(b.method)
    if isinstance(second, Fit) and b.value - crossed.value > 0.01 + b.error + crossed.error:
        cautions.append(
            f"The {b.method} objective is lower at the first values than at the estimates by "
            f"{second.method}, so those are not its global minimum."
        )
    known = [one for one in (a, crossed) if one.method == "exact" and math.isfinite(one.error)]
    reference = known[0] if known else at_first("exact") if exact else None
    return Contrast(a, b, crossed, reference, tuple(cautions))
