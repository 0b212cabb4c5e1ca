"""Exact information beside first order: where they differ, and what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from popdesign.fisher.bracket import Bracket
from popdesign.fisher.directions import (
    Direction,
    Thresholds,
    combination,
    find_directions,
    spectrum,
)
from popdesign.fisher.evaluation import first_order_methods, information
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.fisher.moments import Moments, marginal_moments
from popdesign.fisher.notes import restated, sample_rows
from popdesign.fisher.precision import Precision
from popdesign.fisher.result import Information
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, Table
from popdesign.study.designs import Design
from popdesign.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

_BEYOND = 0.98  # of the complete-data SE, which has a small error of its own
_MOST_SENTENCES = 3


@dataclass(eq=False, repr=False)
class Comparison(Shown):
    """`results` holds each method's Information: exact alone where first order is undefined."""

    results: dict[str, Information]
    thresholds: Thresholds
    seed: int

    @property
    def exact(self) -> Information:
        return self.results["exact"]

    @property
    def _bracket(self) -> Bracket:
        assert self.exact.bracket is not None
        return self.exact.bracket

    @property
    def _first_order(self) -> dict[str, Information]:
        return {method: result for method, result in self.results.items() if method != "exact"}

    @cached_property
    def found(self) -> list[Direction]:
        matrices = {method: result.array for method, result in self._first_order.items()}
        return find_directions(
            self._bracket, matrices, self.exact.trial.population.units, self.thresholds
        )

    def _direction_rows(self) -> list[dict[str, Any]]:
        names = self.exact.names
        return [
            {"method": d.method, "kind": d.kind, "leading": names[np.abs(d.loadings).argmax()]}
            | {key: getattr(d, key) for key in Direction._fields[2:-1]}
            for d in self.found
        ]

    @cached_property
    def directions(self) -> "pd.DataFrame":
        """A row for each direction and method, with a column of loadings for each quantity."""
        import pandas as pd

        head = pd.DataFrame(self._direction_rows())
        names = [f"loading({name})" if name in head else name for name in self.exact.names]
        return head.join(pd.DataFrame([d.loadings for d in self.found], columns=names))

    @cached_property
    def eigenvectors(self) -> list[Direction]:
        """Those of the exact matrix, from the weakest."""
        return self.found[: len(self.exact.names)]

    @property
    def eigenvalues(self) -> "pd.DataFrame":
        """A column for each method, from the smallest, on the unit-free scale of `directions`."""
        import pandas as pd

        spectra = {method: spectrum(result.unit_free) for method, result in self.results.items()}
        return pd.DataFrame(spectra, range(1, len(self.exact.names) + 1))

    @property
    def notes(self) -> list[str]:
        """Every method's, each once."""
        return list(dict.fromkeys(note for one in self.results.values() for note in one.notes))

    @cached_property
    def _se(self) -> dict[str, np.ndarray]:
        parameters = self.exact.study.parameters.values()
        unseen = any(p.between_subjects or p.between_occasions for p in parameters)
        matrix = self._bracket.complete if unseen else self.exact.array
        complete = Precision.of(matrix[None]).se[0]
        return {m: r.precision.se[0] for m, r in self.results.items()} | {"complete": complete}

    @cached_property
    def _rse(self) -> dict[str, np.ndarray]:
        return {name: self.exact.trial.population.relative(se) for name, se in self._se.items()}

    @property
    def rse(self) -> "pd.DataFrame":
        """By each method, and if every subject's parameters were seen ("complete")."""
        import pandas as pd

        return pd.DataFrame(self._rse, self.exact.names)

    @property
    def _missing(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.clip(1 - (self._se["complete"] / self._se["exact"]) ** 2, 0, 1)

    @property
    def missing_information(self) -> "pd.Series":
        """The share of each quantity's complete-data information that the samples do not give."""
        return self.exact.labelled(self._missing, "missing_information")

    @property
    def beyond_bound(self) -> dict[str, list[str]]:
        """For each first-order method, the quantities that it promises impossibly well."""
        names, bound = np.array(self.exact.names), _BEYOND * self._se["complete"]
        return {method: names[self._se[method] < bound].tolist() for method in self._first_order}

    @cached_property
    def _moments(self) -> list[tuple[Moments, Moments]]:
        if not self._first_order:
            raise StudyError("First order has no moments for outcomes that are not continuous.")
        courses = self.exact.trial.courses
        return [marginal_moments(course, stream(self.seed, i)) for i, course in enumerate(courses)]

    @cached_property
    def moments(self) -> "pd.DataFrame":
        """Each sample's marginal mean and variance, by first order and in truth."""
        import pandas as pd

        table = pd.DataFrame(sample_rows(self.exact.trial))[["arm", "observation", "time"]]
        for name, arms in zip(("fo", "exact"), zip(*self._moments, strict=True), strict=True):
            table[f"mean_{name}"] = np.concatenate([arm.mean for arm in arms])
            table[f"variance_{name}"] = np.concatenate([arm.covariance.diagonal() for arm in arms])
        return table

    def covariances(self, arm: str | int = 0) -> dict[str, np.ndarray]:
        """The marginal covariance of an arm's samples, under "fo" and "exact"."""
        first, true = self._moments[self.exact.design.arm_index(arm)]
        return {"fo": first.covariance, "exact": true.covariance}

    @cached_property
    def sentences(self) -> list[str]:
        lines = [*self._weakness()]
        for method in self._first_order:
            lines += [self._verdict(method), *self._impossible(method)]
        return lines

    def _weakness(self) -> Iterator[str]:
        weak = [d for d in self.eigenvectors if self.thresholds.weak < d.se_exact < np.inf]
        for text in self.exact.inestimable:
            yield (
                f"This design cannot estimate {text}. Fix one of its quantities, or sample "
                "differently."
            )
        for d in weak[:_MOST_SENTENCES]:
            yield (
                f"Weak: {combination(self.exact.names, d.loadings)} has a relative SE of "
                f"{self._relative_se(d)}. Add samples that inform it, or fix it from earlier data."
            )
        if not weak and not self.exact.inestimable:
            largest = self._relative_se(self.eigenvectors[0])
            yield f"No direction is weak: the largest relative SE is {largest}."

    def _relative_se(self, direction: Direction) -> str:
        return f"{direction.se_exact:.0%}{self.scale_remark(direction)}"

    def scale_remark(self, direction: Direction) -> str:
        """Says why a relative SE is about twice the RSE in the table, where it is."""
        leading = self.exact.names[np.abs(direction.loadings).argmax()]
        return " (an SD counts as its variance)" if "sd(" in leading else ""

    def _verdict(self, method: str) -> str:
        differing = [d for d in self.found if d.method == method and d.disagrees]
        if not differing:
            sure = "" if self.exact.converged else ", as far as the unconverged exact figures tell"
            return f"{method} agrees with exact information in every direction{sure}."
        worst = max(differing, key=lambda d: max(d.se_ratio, 1 / max(d.se_ratio, 1e-300)))
        size = (
            f"is {worst.se_ratio:.2g} times the true one"
            if worst.se_ratio < np.inf
            else "is infinite"
        )
        mood = "optimistic" if worst.se_ratio < 1 else "pessimistic"
        return (
            f"{method} is too {mood} along {combination(self.exact.names, worst.loadings)}: its SE "
            f"{size}. Plan on the exact figures."
        )

    def _impossible(self, method: str) -> Iterator[str]:
        places = [self.exact.names.index(name) for name in self.beyond_bound[method]]
        if places:
            i = min(places, key=lambda i: self._se[method][i] / self._se["complete"][i])
            figures, unit = (self._se, "") if np.isnan(self._rse[method][i]) else (self._rse, "%")
            promised, bound, true = (
                f"{figures[name][i]:.3g}{unit}" for name in (method, "complete", "exact")
            )
            yield (
                f"{method} promises {promised} for {self.exact.names[i]}, which no analysis can "
                f"reach: even knowing every subject's parameters gives {bound}, and the truth is "
                f"{true}."
            )

    def blocks(self) -> list[Block]:
        missing = np.round(100 * self._missing, 1)
        columns = [self.exact.trial.population.values, *self._rse.values(), missing]
        rows = list(zip(self.exact.names, *(column.tolist() for column in columns), strict=True))
        for same in zip(*(result.derived_rows for result in self.results.values()), strict=True):
            rows.append((*same[0][:2], *(row[3] for row in same), None, None))
        header = ["quantity", "value", *(f"RSE % {name}" for name in self._rse), "missing %"]
        return [
            "\n".join(restated(self.exact.trial)),
            Table(header, rows),
            "\n".join(result.headline() for result in self.results.values()),
            "\n".join(self.notes),
            "\n".join(self.sentences),
        ]

    def to_dict(self) -> dict[str, Any]:
        """The exact result's keys, with the comparison added."""
        loadings = [
            dict(zip(self.exact.names, d.loadings.tolist(), strict=True)) for d in self.found
        ]
        rows = zip(self._direction_rows(), loadings, strict=True)
        return self.exact.to_dict() | {
            "first_order": {
                method: result.to_dict() for method, result in self._first_order.items()
            },
            "directions": [row | {"loadings": loading} for row, loading in rows],
            "beyond_bound": self.beyond_bound,
            "missing_information": dict(zip(self.exact.names, self._missing.tolist(), strict=True)),
            "sentences": self.sentences,
        }


def checked_thresholds(weak: float, disagreement: float) -> Thresholds:
    numeric = isinstance(weak, Real) and isinstance(disagreement, Real)
    if not (numeric and weak > 0 and disagreement >= 1):
        raise StudyError(
            f"weak is {weak!r} and disagreement is {disagreement!r}. Give a positive relative SE "
            "such as 0.5, and a ratio of SEs such as 1.25."
        )
    return Thresholds(weak, disagreement)


def compare(
    study: Study,
    design: str | Design | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    weak: float = 0.5,
    disagreement: float = 1.25,
    effort: float = 1.0,
) -> Comparison:
    """All methods on one design. `weak` is a relative SE, and `disagreement` a ratio of SEs."""
    thresholds, chosen = checked_thresholds(weak, disagreement), study.design(design)
    methods = ("exact", *first_order_methods(study))
    results = {m: information(study, chosen, m, tolerance, seed, effort=effort) for m in methods}
    return Comparison(results, thresholds, seed)
