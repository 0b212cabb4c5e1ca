"""Whole numbers of subjects in each arm, under totals and a budget."""

from collections.abc import Mapping

import numpy as np

from popdesign.design.search.ascent import Parts
from popdesign.design.search.plans import varies_subjects
from popdesign.design.search.sizes import MOST_SUBJECTS, SLACK, Sizes
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Arm, Design
from popdesign.study.search import Search
from popdesign.study.search.names import arm_groups
from popdesign.study.search.ranges import Range
from popdesign.study.study import Study
from popdesign.study.timeline import sampling_times


def prices(study: Study, design: Design, search: Search) -> dict[str, np.ndarray]:
    """What one subject of each arm adds to the subjects, the samples and the cost."""
    costs = search.cost_per_sample or 0.0
    each = costs if isinstance(costs, Mapping) else dict.fromkeys(study.observations, costs)

    def counts(arm: Arm) -> list[int]:
        return [len(sampling_times(study, arm, name)) for name in study.observations]

    samples = np.array([counts(arm) for arm in design.arms], float)
    cost = samples @ [each.get(name, 0.0) for name in study.observations]
    return {
        "subjects": np.ones(len(samples)),
        "samples": samples.sum(1),
        "cost": cost + (search.cost_per_subject or 0.0),
    }


class Allocation:
    """Arms that share their number of subjects have one size between them."""

    def __init__(self, study: Study, design: Design, search: Search) -> None:
        self.present = np.array([arm.subjects for arm in design.arms], float)
        self.prices = prices(study, design, search)
        ranges = (search.subjects or (Range(),)) if varies_subjects(search) else ()
        groups = [
            (a, 1 if r.min is None else r.min, r.max or MOST_SUBJECTS)
            for a, r in arm_groups(design, ranges)
        ]
        held = set(range(len(design.arms))).difference(*(arms for arms, _, _ in groups))
        groups += [((arm,), self.present[arm], self.present[arm]) for arm in sorted(held)]
        self._spread = np.array([np.isin(range(len(design.arms)), g[0]) for g in groups], float)
        lows, highs = np.array([group[1:] for group in groups], float).T
        self.free = bool((lows < highs).any())
        totals = self._totals(search)
        rows = np.array([self._spread @ self.prices[price] for price, _ in totals.values()])
        limits = np.array([limit for _, limit in totals.values()], float)
        self.sizes = Sizes(lows, highs, rows.reshape(-1, len(lows)), limits)
        self._refuse_conflicts(totals)
        self.even = self.sizes.along(self.sizes.allow)
        self.start = self.subjects(
            self.even if limits.size else np.clip(self._present_sizes, lows, highs)
        )

    def _totals(self, search: Search) -> dict[str, tuple[str, float]]:
        stated = {"total_subjects": "subjects", "total_samples": "samples", "budget": "cost"}
        totals = {
            k: (price, getattr(search, k)) for k, price in stated.items() if getattr(search, k)
        }
        if self.free and not totals and not search.minimize:
            return {"total_subjects (by default the design's)": ("subjects", self.present.sum())}
        return totals

    def _refuse_conflicts(self, totals: dict[str, tuple[str, float]]) -> None:
        least = self.sizes.lows
        for (key, (price, limit)), row in zip(totals.items(), self.sizes.rows, strict=True):
            needed = row @ least if least.any() else row.min()
            if needed > limit * (1 + SLACK):
                raise StudyError(
                    f"{key} = {limit:g}, but the fewest subjects and samples allowed come to "
                    f"{needed:g} ({price}). Raise it, or lower subjects or samples."
                )

    @property
    def _present_sizes(self) -> np.ndarray:
        return self._spread @ self.present / self._spread.sum(1)

    @property
    def allows_present(self) -> bool:
        sizes = self._present_sizes
        return bool(
            self.sizes.allow(sizes[None])[0] and (self.subjects(sizes) == self.present).all()
        )

    def subjects(self, sizes: np.ndarray) -> np.ndarray:
        return sizes @ self._spread

    def best(self, parts: Parts) -> np.ndarray:
        """`parts` takes rows of subjects by arm."""

        def of_sizes(sizes: np.ndarray) -> np.ndarray:
            return parts(self.subjects(sizes))

        relaxed = self.sizes.relaxed(of_sizes, self.even)
        return self.subjects(self.sizes.rounded(lambda sizes: of_sizes(sizes).min(1), relaxed))

    def cheapest(self, margins: Parts, price: str) -> np.ndarray:
        """With no margin below 0; or else the subjects that come closest."""
        costs, sizes = self._spread @ self.prices[price], self.sizes

        def parts(trials: np.ndarray) -> np.ndarray:
            saving = -np.log(trials @ costs + 1e-9)[:, None]
            return np.hstack([saving, saving + 30 * margins(self.subjects(trials))])

        def score(trials: np.ndarray) -> np.ndarray:
            least = margins(self.subjects(trials)).min(1)
            return np.where(least < 0, least - 1e3, 1e-10 * least - np.log(trials @ costs + 1e-9))

        start = sizes.along(lambda s: sizes.allow(s) & (margins(self.subjects(s)).min(1) < 0))
        return self.subjects(sizes.rounded(score, sizes.relaxed(parts, start)))
