"""The outer search, from layout to layout."""

from collections.abc import Sequence

import numpy as np

from popdesign.design.objective import Objective
from popdesign.design.search.allocation import Allocation
from popdesign.design.search.contest import Contest, Explorer
from popdesign.design.search.exact_explorer import ExactExplorer
from popdesign.design.search.first_order_explorer import FirstOrderExplorer
from popdesign.design.search.layouts import Layout, Layouts
from popdesign.design.search.settings import Settings
from popdesign.design.search.space import Space
from popdesign.fisher.first_order import FIRST_ORDER, has_first_order
from popdesign.runtime.threads import report_progress

_HALVINGS = 5


class Searcher:
    """Under exact information, first-order `guides` say where to begin."""

    def __init__(self, layouts: Layouts, objective: Objective, settings: Settings) -> None:
        self.layouts, self._objective, self._settings = layouts, objective, settings
        self.contests: dict[Layout, Contest] = {}
        self.guides: dict[str, Searcher] = {}
        if settings.method == "exact":
            defined = all(has_first_order(scenario.study) for scenario in objective.scenarios)
            for method in FIRST_ORDER[::-1] if defined else ("fo-block",):
                self.guides[method] = Searcher(layouts, objective, settings._replace(method=method))

    def _explorer(self, layout: Layout, space: Space) -> tuple[Explorer, np.ndarray]:
        if not self.guides:
            return FirstOrderExplorer(space, self._objective, self._settings), space.start
        guided = [guide.contest(layout) for guide in self.guides.values()]
        seeds = np.vstack(
            [*(c.best.point for c in guided), *(c.points for c in guided), space.start]
        )
        return ExactExplorer(space, self._objective, self._settings, seeds[0]), seeds

    def contest(self, layout: Layout) -> Contest:
        made = self.layouts.get(layout)
        assert made
        if layout not in self.contests:
            explorer, seeds = self._explorer(layout, made[0])
            self.contests[layout] = Contest(explorer, made[1], self.layouts.search.minimize, seeds)
        return self.contests[layout]

    @property
    def _leader(self) -> Layout:
        return max(self.contests, key=lambda layout: self.contests[layout].best.merit)

    def _too_dear(self, allocation: Allocation) -> bool:
        minimize = self.layouts.search.minimize
        if not (minimize and self.contests):
            return False
        best = self.contests[self._leader].best
        least = allocation.prices[minimize] @ allocation.subjects(allocation.sizes.lows)
        return bool(best.margin >= 0 and least > best.price * (1 + 1e-9))

    def _visit(self, listed: Sequence[Layout]) -> None:
        for done, layout in enumerate(listed, start=1):
            made = self.layouts.get(layout)
            if made and not self._too_dear(made[1]):
                self.contest(layout)
            if len(listed) > 1:
                report_progress("Numbers of samples and intervals", done, len(listed))

    def _first_visits(self) -> list[Layout]:
        layouts = self.layouts
        if self.guides:
            own = [layouts.present] * (layouts.allow_design and not layouts.search.minimize)
            return [next(iter(self.guides.values())).best_layout(), *own]
        return layouts.openings

    def best_layout(self) -> Layout:
        self._visit(self._first_visits())
        leader = None
        while leader != (leader := self._leader):
            self._visit(list(self.layouts.neighbours(leader)))
        for halving in range(1, _HALVINGS + 1):
            self._visit(list(self.layouts.between(self._leader, halving)))
        return self._leader

    def winner(self) -> Contest:
        contest = self.contests[self.best_layout()]
        contest.finish()
        return contest
