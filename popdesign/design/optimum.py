"""The result of a search."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from popdesign.design.objective import with_prior
from popdesign.fisher.derived import derived_targets, precision_frame, precision_rows, targets_of
from popdesign.fisher.notes import restated
from popdesign.fisher.result import Information
from popdesign.runtime.tables import Block, Shown, Table, attributes, cell, table_of
from popdesign.runtime.words import listed
from popdesign.study.designs import Arm, Design
from popdesign.study.files import FilePath, save
from popdesign.study.study import Study
from popdesign.study.values import plain

if TYPE_CHECKING:
    import pandas as pd


def _regimen(arm: Arm) -> str:
    covariates = [f"{k} = {cell(v)}" for k, v in arm.covariates.items() if isinstance(v, float)]
    doses = listed([dose.in_words for dose in arm.doses], "; ")
    return "".join(f"; {part}" for part in (doses, *covariates) if part)


def _described(found: Information) -> str:
    pairs = zip(restated(found.trial), found.design.arms, strict=True)
    return "\n".join(line + _regimen(arm) for line, arm in pairs)


class Rival(NamedTuple):
    """A first-order optimum, judged by exact information."""

    design: Design
    criterion: float
    loss: float
    meets: bool
    converged: bool


@dataclass(eq=False, repr=False)
class Found(Shown):
    """A design with its `information`, which comes from draws that had no part in choosing it."""

    information: Information
    prior: np.ndarray | None

    @property
    def design(self) -> Design:
        return self.information.design

    @property
    def study(self) -> Study:
        """With this design as its first, named "optimal"."""
        return self._named("optimal")

    def _named(self, name: str) -> Study:
        study = self.information.study
        others = {key: design for key, design in study.designs.items() if key != name}
        return replace(study, designs={name: self.design, **others})

    def save(self, path: FilePath, name: str = "optimal") -> None:
        save(self._named(name), path)

    @property
    def _information_notes(self) -> list[str]:
        """What the design alone cannot estimate, the prior may."""
        found = self.information
        return found.notes[0 if self.prior is None else len(found.inestimable) :]

    def _rows(self) -> list[tuple[str, float, float, float]]:
        study, found = self.information.study, self.information
        targets = targets_of(study, self.design, found.names) + derived_targets(study, self.design)
        return precision_rows(with_prior(found.array[None], self.prior), targets)

    @property
    def precision(self) -> "pd.DataFrame":
        """Of every quantity, derived ones too, with any prior information counted."""
        return precision_frame(self._rows())

    def blocks(self) -> list[Block]:
        rse = "RSE %" if self.prior is None else "RSE % with the prior"
        found, table = self.information, Table(["quantity", "value", "SE", rse], self._rows())
        return [_described(found), table, found.headline()]

    def to_dict(self) -> dict[str, Any]:
        rses = {name: rse for name, _, _, rse in self._rows()}
        return {
            "design": plain(self.design),
            "rse": rses,
            "information": self.information.to_dict(),
        }


@dataclass(eq=False, repr=False)
class Optimum(Found):
    """`start` is the criterion of the design from which the search began."""

    criterion_name: str
    criterion: float
    start: float
    start_allowed: bool
    totals: dict[str, float]
    requirements: list[dict[str, Any]]
    first_order: dict[str, Rival]
    notes: list[str]

    def _verdicts(self) -> list[str]:
        start = f"The starting design has {cell(self.start)}"
        start += "." if self.start_allowed else ", but lies outside the search space."
        totals = ", ".join(f"{name} {value:,.10g}" for name, value in self.totals.items())
        lines = [
            f"Criterion {self.criterion_name}: {cell(self.criterion)}. {start}",
            f"In all: {totals}.",
        ]
        for method, rival in self.first_order.items():
            verdict = f"would have lost {rival.loss:.1%}" if rival.loss > 5e-4 else "loses nothing"
            verdict = verdict if rival.meets else "would really have missed the required precision"
            verdict += "" if rival.converged else ", though the tolerance was not met"
            subjects = sum(arm.subjects for arm in rival.design.arms)
            other = f" with {subjects:g} subjects" * (subjects != self.totals["subjects"])
            lines.append(f"The {method} optimum{other} {verdict}.")
        return lines

    def blocks(self) -> list[Block]:
        notes = [*self.notes, *self._information_notes]
        return [
            *super().blocks(),
            table_of(self.requirements),
            "\n".join(self._verdicts()),
            "\n".join(notes),
        ]

    def to_dict(self) -> dict[str, Any]:
        rivals = {m: r._asdict() | {"design": plain(r.design)} for m, r in self.first_order.items()}
        return {
            **super().to_dict(),
            **attributes(self, "criterion_name", "criterion", "start", "start_allowed"),
            **attributes(self, "totals", "requirements", "notes"),
            "first_order": rivals,
        }
