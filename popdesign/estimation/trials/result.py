"""What the refits of simulated trials show, each figure with its own sampling error."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from popdesign.estimation.estimators import EXACT_METHODS
from popdesign.estimation.minimiser import CONVERGED
from popdesign.estimation.trials.refits import Refit
from popdesign.fisher.result import Information
from popdesign.runtime.tables import Block, Shown, Table, attributes, cell
from popdesign.study.study import Study

_Z = 1.959964
_FEWEST = 20  # converged trials, below which no prediction is judged


class NestedTest(NamedTuple):
    study: Study
    values: Mapping[str, float]
    alpha: float

    @property
    def on_boundary(self) -> int:
        """How many of the values are spreads of zero."""
        return sum(self.study.quantity(name).absent for name in self.values)

    def p_value(self, statistic: np.ndarray) -> np.ndarray:
        """χ²; with one spread of zero, the even mixture of Self and Liang."""
        statistic, freedom = np.maximum(statistic, 0), len(self.values)
        tail = special.chdtrc(freedom, statistic)
        if self.on_boundary != 1:
            return tail
        return 0.5 * (tail + (special.chdtrc(freedom - 1, statistic) if freedom > 1 else 0.0))


class Share(NamedTuple):
    """Of all trials. One whose fit failed counts against it."""

    met: int
    trials: int

    @property
    def value(self) -> float:
        return self.met / self.trials

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        centre = self.met + _Z**2 / 2
        half = _Z * math.sqrt(self.met * (1 - self.value) + _Z**2 / 4)
        return (centre - half) / (self.trials + _Z**2), (centre + half) / (self.trials + _Z**2)

    def __str__(self) -> str:
        low, high = (abs(100 * bound) for bound in self.interval)
        return f"{100 * self.value:.1f}% of trials (95% interval {low:.1f} to {high:.1f}%)"

    def to_dict(self) -> dict[str, Any]:
        return {"share": self.value, "interval": self.interval, **self._asdict()}


def _log_sd_error(estimates: pd.DataFrame) -> pd.Series:
    """The SE of each log SD, which allows for heavy tails but never trusts light ones."""
    count, centred = max(len(estimates), 2), estimates - estimates.mean()
    kurtosis = ((centred**4).mean() / (centred**2).mean() ** 2).clip(lower=3)
    return 0.5 * ((kurtosis - (count - 3) / (count - 1)) / count) ** 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Shown):
    """Bias and spread are of the trials whose fit converged, those on a boundary included."""

    method: str
    seed: int
    predictions: Mapping[str, Information]
    refits: Sequence[Refit]
    targets: Mapping[str, float]
    test: NestedTest | None

    @property
    def trials(self) -> int:
        return len(self.refits)

    def _frame(self, field: str) -> pd.DataFrame:
        rows = [getattr(refit, field) for refit in self.refits]
        names = self.predictions["exact"].names
        return pd.DataFrame(rows, pd.RangeIndex(self.trials, name="trial"), names)

    @cached_property
    def _converged(self) -> np.ndarray:
        return np.array([refit.status == CONVERGED for refit in self.refits])

    @property
    def failures(self) -> dict[str, int]:
        """How many fits failed, by reason."""
        return dict(Counter(refit.status for refit in self.refits if refit.status != CONVERGED))

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Of the trials whose fit converged."""
        return self._frame("estimates")[self._converged]

    @cached_property
    def fits(self) -> pd.DataFrame:
        """A row for every trial: its status, estimates, SEs, and test of the nested model."""
        head = pd.DataFrame(
            [(r.status, r.detail) for r in self.refits], columns=["status", "detail"]
        )
        parts = [head, self._frame("estimates"), self._frame("se").rename(columns="se({})".format)]
        table = pd.concat(parts, axis=1).rename_axis("trial")
        if self.test:
            table["test_statistic"] = statistic = np.array([r.statistic for r in self.refits])
            table["p_value"] = self.test.p_value(statistic)
        return table

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each quantity. `_low` and `_high` are 95% limits of sampling error."""
        exact, estimates = self.predictions["exact"], self.estimates
        truth, reported = exact.labelled(exact.trial.population.values), self._frame("se")
        reported, sd, count = reported[self._converged], estimates.std(), len(estimates)
        student = special.stdtrit(count - 1, 0.975)
        bias, wobble = estimates.mean() - truth, np.exp(student * _log_sd_error(estimates))
        half = student * sd / math.sqrt(count or 1)
        columns = {"value": truth, "bias": bias, "bias_low": bias - half, "bias_high": bias + half}
        columns |= {"empirical_se": sd, "se_low": sd / wobble, "se_high": sd * wobble}
        columns |= {f"se_{method}": found.se for method, found in self.predictions.items()}
        return pd.DataFrame(
            columns
            | {
                "reported_se": reported.median(),
                "coverage": (
                    (estimates - truth).abs() <= _Z * reported.replace(np.inf, np.nan)
                ).mean(),
                "on_boundary": self._frame("on_boundary")[self._converged].sum(),
            }
        ).rename_axis("quantity")

    @cached_property
    def contradicted(self) -> dict[str, list[str]]:
        """For each method, the quantities whose predicted SE lies outside sampling error.

        That error is widened for the number of quantities, so a method that is right about all
        of them is contradicted in about 5% of validations.
        """
        if len(self.estimates) < _FEWEST:
            return {}
        student = special.stdtrit(len(self.estimates) - 1, 1 - 0.025 / len(self.summary))
        allowed, sd = student * _log_sd_error(self.estimates), self.summary["empirical_se"]
        return {
            method: list(sd.index[np.isfinite(found.se) & (np.log(found.se / sd).abs() > allowed)])
            for method, found in self.predictions.items()
        }

    @cached_property
    def precision_met(self) -> dict[str, Share]:
        """The trials whose own reported RSE meets each target, and "all" of them at once."""
        rse = 100 * self._frame("se") / self._frame("estimates").abs()
        met = {name: (rse[name] <= most) & self._converged for name, most in self.targets.items()}
        met |= {"all": pd.DataFrame(met).all(axis=1)} if len(met) > 1 else {}
        return {name: Share(int(trials.sum()), self.trials) for name, trials in met.items()}

    @property
    def rejected(self) -> Share | None:
        """The trials that reject the nested model: the power, or the test's size if it is true."""
        if self.test is None:
            return None
        return Share(int((self.fits["p_value"] < self.test.alpha).sum()), self.trials)

    def _verdict(self, method: str, names: list[str]) -> str:
        if not names:
            return f"{method}: every finite SE agrees with the refits, within sampling error."
        ratios = self.summary[f"se_{method}"] / self.summary["empirical_se"]
        listed = ", ".join(f"{name} ({ratios[name]:.2f})" for name in names)
        return f"{method}: the refits contradict its SE (as a multiple of theirs) for {listed}."

    def _share_lines(self) -> list[str]:
        lines = [
            f"RSE of {name} at most {self.targets[name]:g}%: {share}."
            if name in self.targets
            else f"Every precision target at once: {share}."
            for name, share in self.precision_met.items()
        ]
        if self.test:
            values = ", ".join(f"{name} = {value:g}" for name, value in self.test.values.items())
            lines.append(f"Rejecting {values} at the {self.test.alpha:g} level: {self.rejected}.")
            if untested := int(self.fits["p_value"][self._converged].isna().sum()):
                lines.append(f"The nested fit failed in {untested}; they count as not rejecting.")
        return lines

    @property
    def findings(self) -> list[str]:
        """In plain sentences."""
        lines = [self._verdict(*item) for item in self.contradicted.items()]
        lines = lines or [f"Fewer than {_FEWEST} fits converged: too few to judge a prediction."]
        if self.contradicted.get("exact"):
            lines.append(
                "Exact information is a large-sample bound. Where the refits differ, believe them."
                if self.method in EXACT_METHODS
                else f"That may come from the small sample, or from fitting by {self.method}."
            )
        if not self.predictions["exact"].converged:
            lines.append("Exact information did not meet its tolerance, so its SEs are rough.")
        if bounded := {n: count for n, count in self.summary["on_boundary"].items() if count}:
            listed = ", ".join(f"{name} in {count}" for name, count in bounded.items())
            lines.append(f"Estimates on a boundary, which are included: {listed}.")
        if self.failed:
            reasons = "; ".join(f"{reason}: {count}" for reason, count in self.failures.items())
            lines.append(
                f"Failed fits ({reasons}) are left out of bias and spread, which may flatter "
                "both, and count against every share."
            )
        return lines + self._share_lines()

    def headline(self) -> str:
        return (
            f"{self.trials:,} simulated trials, refitted by {self.method}: "
            f"{self.trials - self.failed:,} converged, {self.failed:,} failed"
        )

    def table(self) -> Table:
        header = ["quantity", "value", "bias", "±", "empirical SE", "95% interval"]
        rows = [
            [
                *(name, row["value"], row["bias"], row["bias_high"] - row["bias"]),
                row["empirical_se"],
                f"{cell(row['se_low'])} to {cell(row['se_high'])}",
                *(row[f"se_{method}"] for method in self.predictions),
                round(100 * row["coverage"], 1),
            ]
            for name, row in self.summary.to_dict("index").items()
        ]
        return Table(
            [*header, *(f"SE {method}" for method in self.predictions), "coverage %"], rows
        )

    def blocks(self) -> list[Block]:
        return [self.headline(), self.table(), "\n".join(self.findings)]

    def to_dict(self) -> dict[str, Any]:
        plain = "method", "seed", "trials", "failed", "failures", "contradicted", "findings"
        return {
            **attributes(self, *plain),
            "summary": self.summary.to_dict("index"),
            "precision_met": {name: share.to_dict() for name, share in self.precision_met.items()},
            "rejected": self.rejected.to_dict() if self.rejected else None,
        }
