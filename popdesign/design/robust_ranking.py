"""The merit of candidates over several scenarios."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from popdesign.design.objective import Scenario, logarithm
from popdesign.design.race import race
from popdesign.design.schedules import first_order_columns
from popdesign.runtime.threads import report_progress
from popdesign.study.candidate_set import Candidates

_CAUTION = 1.5  # on the D-criterion's interval, which stands in for the criterion's


class Merits(NamedTuple):
    """For each candidate. Efficiency is against the best candidate of the same scenario."""

    geometric_mean: np.ndarray
    least_efficiency: np.ndarray
    converged: np.ndarray  # in every scenario

    def by(self, robust: str) -> np.ndarray:
        return self.least_efficiency if robust == "maximin" else self.geometric_mean


def _merits(values: np.ndarray, best: np.ndarray) -> Merits:
    """`values` is (scenarios, candidates)."""
    efficiencies = values / np.where(best > 0, best, np.inf)[:, None]
    return Merits(
        np.exp(logarithm(values).mean(0)), efficiencies.min(0), np.ones(values.shape[1], bool)
    )


def first_order_merits(
    scenarios: Sequence[Scenario], candidates: Candidates, method: str, seed: int
) -> Merits:
    """One scenario at a time, so that memory does not grow with their number."""
    mean, least = np.ones(len(candidates)), np.ones(len(candidates))
    for scenario in scenarios:
        values = first_order_columns(scenario.study, candidates, method, scenario, seed)[None]
        own = _merits(values, values.max(1))
        mean *= own.geometric_mean ** (1 / len(scenarios))
        least = np.minimum(least, own.least_efficiency)
    return Merits(mean, least, own.converged)


def exact_merits(
    scenarios: Sequence[Scenario],
    candidates: Candidates,
    accuracy: tuple[float, float],
    seed: int,
    robust: str,
    top: int,
) -> Merits:
    """The tolerance is met, in every scenario, for all that could be among the `top`."""

    def figures(some: Candidates, settled: int) -> np.ndarray:
        """(4, scenarios, candidates): value, its bounds, and whether it converged."""
        found = []
        for scenario in scenarios:
            runners = race(scenario.study, some, scenario, accuracy, seed, settled)
            found.append(
                [
                    (r.score.value, r.errors.low, r.errors.high, r.errors.within(accuracy[0]))
                    for r in runners
                ]
            )
            report_progress("Scenarios", len(found), len(scenarios))
        return np.array(found).transpose(2, 0, 1)

    values, lows, highs, converged = found = figures(candidates, 1)
    least, most = (
        _merits(values * end**_CAUTION, values.max(1)).by(robust) for end in (lows, highs)
    )
    rows = np.flatnonzero((most >= np.sort(least)[-top:][0]) & (most > 0) & ~converged.all(0))
    if rows.size:
        found[:, :, rows] = figures(candidates[rows], len(rows))
    return _merits(values, values.max(1))._replace(converged=converged.all(0))
