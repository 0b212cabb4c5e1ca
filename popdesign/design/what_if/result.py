"""The tables of a sensitivity analysis, and what they come to in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from popdesign.design.what_if.assumptions import Variation
from popdesign.fisher.directions import Thresholds
from popdesign.fisher.first_order import FIRST_ORDER
from popdesign.runtime.tables import Block, Shown, Table, attributes
from popdesign.runtime.words import in_words, percent
from popdesign.study.tables.results import FORMAT_VERSION

_LABELS = ["scenario", "kind", "assumption", "level"]


def tabulated(
    scenarios: Sequence[Variation], outcomes: Sequence[pd.DataFrame | str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All rows, and the list of scenarios. An outcome is rows, or the reason why there are none."""
    listed = pd.DataFrame([scenario[:-1] for scenario in scenarios], columns=_LABELS)
    parts = {at: one for at, one in enumerate(outcomes) if not isinstance(one, str)}
    rows = pd.concat(parts).droplevel(1)
    table = listed.loc[rows.index].reset_index(drop=True).join(rows.reset_index(drop=True))
    return table, listed.assign(error=[one if isinstance(one, str) else "" for one in outcomes])


@dataclass(eq=False, repr=False)
class Sensitivity(Shown):
    """`table` has a row for each scenario, method and candidate; the other tables are views of it.

    `candidate` is the one that is followed. `scenarios` lists all, with the reason for any that
    could not be evaluated. `visits` is what the candidate loses with each of its sampling times.
    """

    table: pd.DataFrame
    scenarios: pd.DataFrame
    visits: pd.DataFrame
    method: str
    candidate: str
    shortlist: int | None
    thresholds: Thresholds

    @cached_property
    def _ranked(self) -> pd.DataFrame:
        return self.table[self.table["method"] == self.method]

    @cached_property
    def followed(self) -> pd.DataFrame:
        """The rows of `candidate`, by every method."""
        return self.table[self.table["candidate"] == self.candidate].reset_index(drop=True)

    @cached_property
    def rse(self) -> pd.DataFrame:
        """A row for each scenario, method, candidate and quantity."""
        names = {key: key[4:-1] for key in self.table if key.startswith("rse(")}
        keys = [*_LABELS, "candidate", "method"]
        rses = self.table.melt(keys, list(names), "quantity", "rse", ignore_index=False)
        rses["quantity"] = rses["quantity"].map(names)
        return rses.sort_index(kind="stable").reset_index(drop=True)

    @cached_property
    def winners(self) -> pd.DataFrame:
        """For each scenario: its winner, and how `candidate` fares. A tie for first `stays`."""
        own = self.followed[self.followed["method"] == self.method].reset_index(drop=True)
        best = self._ranked.drop_duplicates("scenario")
        stays = (own["rank"] == 1) & (own["criterion"] > 0)
        verdict = {
            "winner": best["candidate"].where(best["criterion"] > 0, "").to_numpy(),
            "stays": stays,
            "rank": own["rank"],
            "loss": 1 - own["efficiency"],
        }
        figures = own[["criterion", "d_relative", "typical_rse", "worst_rse", "converged", "flags"]]
        return own[_LABELS].assign(**verdict).join(figures)

    @cached_property
    def assumed(self) -> pd.DataFrame:
        """The rows of `winners` without those that vary only the numerical effort."""
        return self.winners[self.winners["kind"] != "effort"]

    @property
    def stays_winner(self) -> bool:
        """Whether `candidate` is first, or tied for first, in every scenario evaluated."""
        return bool(self.winners["stays"].all())

    @property
    def worst_loss(self) -> float:
        """The largest share of the best criterion that `candidate` gives up, on any assumption."""
        return float(self.assumed["loss"].max())

    @cached_property
    def worst_losses(self) -> pd.Series:
        """That of each candidate which was ranked under every assumption, from the safest."""
        rows = self._ranked[self._ranked["kind"] != "effort"]
        by_candidate = rows.groupby("candidate", sort=False)["efficiency"]
        losses = 1 - by_candidate.min()[by_candidate.size() == len(self.assumed)]
        return losses.sort_values(kind="stable").rename("worst_loss")

    @cached_property
    def first_order(self) -> pd.DataFrame:
        """For `candidate`: each first-order method's worst ratio of SEs, and whether it is safe."""
        rows = self.followed[self.followed["method"] != self.method].reset_index(drop=True)
        limit = self.thresholds.disagreement
        safe = rows["se_ratio"].between(1 / limit, limit) & ~rows["disagrees"].astype(bool)
        return rows[[*_LABELS, "method", "se_ratio"]].assign(safe=safe)

    @property
    def _has_rivals(self) -> bool:
        return len(self._ranked) > len(self.winners)

    @cached_property
    def sentences(self) -> list[str]:
        topics = self.standing, self.precision, self.details, self.safety, self.caveats
        return [sentence for topic in topics for sentence in topic()]

    def standing(self) -> Iterator[str]:
        """Whether the winner stays the winner, and its worst loss."""
        name, tried = f"“{self.candidate}”", self.assumed[1:]
        if not self.winners["criterion"][0] > 0:
            yield f"{name} cannot estimate all that is asked, even as planned."
        elif self._has_rivals and len(tried):
            lost = tried["scenario"][~tried["stays"]].tolist()
            count = f"{len(tried) - len(lost)} of" if lost else "all"
            rest = f"; not with {in_words(lost)}" if lost else ""
            yield f"{name} is best, or tied for best, in {count} {len(tried)} scenarios{rest}."
            yield from self._losses()

    def _losses(self) -> Iterator[str]:
        worst = self.assumed.loc[self.assumed["loss"].idxmax()]
        if worst.loss >= 0.0005:
            loss = f"{'at least ' if self.shortlist else ''}{worst.loss:.1%}"
            yield f"Its worst loss is {loss}, to “{worst.winner}” with {worst.scenario}."
        name, least = self.worst_losses.index[0], self.worst_losses.iloc[0]
        if not worst.stays and least < 0.8 * worst.loss:
            yield f"A safer choice is “{name}”, whose worst loss is about {least:.1%}."

    def precision(self) -> Iterator[str]:
        """Of typical values where there are any: a variance's RSE grows just by its being small."""
        typical = self.assumed["typical_rse"].notna().all()
        errors = self.assumed["typical_rse" if typical else "worst_rse"]
        if errors[0] < errors.max():
            yield (
                f"For “{self.candidate}”, the largest RSE{' of a typical value' * int(typical)} "
                f"is {percent(errors[0])} as planned, and at worst {percent(errors.max())}, "
                f"with {self.assumed['scenario'][errors.idxmax()]}."
            )

    def details(self) -> Iterator[str]:
        """The sampling time that is needed most, and the effect of numerical effort."""
        if self.visits["loss"].notna().any():
            worst = self.visits.loc[self.visits["loss"].idxmax()]
            yield f"The costliest sampling time to lose is {worst.time:g}, at {worst.loss:.0%}."
        efforts, planned = self.winners.drop(self.assumed.index), self.winners.iloc[0]
        if len(efforts) and planned.criterion > 0:
            moved = (efforts["criterion"] / planned.criterion - 1).abs().max()
            turned = efforts["scenario"][efforts["stays"] < planned.stays].tolist()
            rest = f", and the winner changes with {in_words(turned)}" if turned else ""
            yield f"Another seed or tolerance moves the criterion by up to {moved:.1%}{rest}."

    def safety(self) -> Iterator[str]:
        """Where each first-order method stops being safe."""
        for method in FIRST_ORDER:
            rows = self.first_order[self.first_order["method"] == method]
            rows = rows[rows["kind"] != "effort"]
            if rows.empty:
                continue
            planned = bool(rows["safe"].iloc[0])
            turns = rows["scenario"][rows["safe"] != planned].tolist()
            state, other = ("safe", "unsafe") if planned else ("unsafe", "safe")
            rest = (
                f", and {other} with {in_words(turns, 6)}" if turns else ", and in every scenario"
            )
            yield f"{method} is {state} as planned{rest}."

    def caveats(self) -> Iterator[str]:
        failed = self.scenarios[self.scenarios["error"] != ""]
        if len(failed):
            names = in_words(failed["scenario"].tolist())
            yield f"Could not be evaluated: {names}. The first reason: {failed['error'].iloc[0]}"
        if loose := self.winners["scenario"][~self.winners["converged"]].tolist():
            yield f"The tolerance was not met with {in_words(loose)}. Raise the effort to go on."
        if self.shortlist:
            yield (
                f"Each scenario ranked only the {self.shortlist} leaders as planned, and as many "
                "by each first-order method, so a loss against all candidates may be larger."
            )

    def summary(self) -> Table:
        """A line for each scenario."""
        winners, unsafe = self.winners, self.first_order[~self.first_order["safe"]]
        columns = {"scenario": winners["scenario"]}
        if self._has_rivals:
            columns |= {"winner": winners["winner"], "rank": winners["rank"]}
            columns["loss %"] = (100 * winners["loss"]).round(1)
        columns |= {"criterion": winners["criterion"], "worst RSE %": winners["worst_rse"].round(1)}
        columns["flag"] = (
            winners["flags"].str.findall(r"(?:^|; )(weak|singular)").str[-1].fillna("")
        )
        if len(self.first_order):
            methods = unsafe.groupby("scenario")["method"].agg(", ".join)
            columns["unsafe"] = winners["scenario"].map(methods.to_dict()).fillna("")
        return Table.of_columns(columns)

    def blocks(self) -> list[Block]:
        heading = f"Following {self.candidate}, by {self.method}:"
        return [heading, self.summary(), "\n".join(self.sentences)]

    def to_dict(self) -> dict[str, Any]:
        tables = ("scenarios", "winners", "first_order", "visits", "followed")
        return {
            "format_version": FORMAT_VERSION,
            **attributes(self, "method", "candidate", "stays_winner"),
            "worst_loss": self.worst_loss,
            **{key: getattr(self, key).to_dict("records") for key in tables},
            "sentences": self.sentences,
        }
