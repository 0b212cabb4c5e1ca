"""Windows around the sampling times within which every schedule keeps an efficiency.

Each edge lies where moving that sample alone would cost the same. That cost is then raised until
the worst schedule that can be found within all the windows just keeps the efficiency.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from popdesign.design.objective import Aim, Objective, Scenario
from popdesign.design.questions.answer import Answer
from popdesign.design.search.ascent import Parts
from popdesign.design.search.goals import Goal
from popdesign.design.search.judge import Judge, exact_judge, first_order_judge
from popdesign.design.search.layouts import Layouts
from popdesign.design.search.simulated import level_for
from popdesign.design.search.space import Space
from popdesign.fisher.evaluation import check_method, information
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy
from popdesign.fisher.result import Information
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.threads import report_progress
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.search import Search
from popdesign.study.search.sampling import Sampling
from popdesign.study.study import Study

_STREAM = 4004
_HARMLESS = 0.02  # even a move that loses nothing is charged this share, so that windows can close
_KEPT = ("time_range", "after_dose", "clinic_hours", "clock_start", "day_length", "fixed_times")


@dataclass(eq=False, repr=False)
class SamplingWindows(Answer):
    """The mean is over schedules drawn evenly within the windows, one for each subject."""

    figures = ("least_efficiency", "mean_efficiency")
    least_efficiency: float
    mean_efficiency: float


def _space(study: Study, design: Design, time_range: Any) -> Space:
    """The design's own times, within the limits that its search puts on any time."""

    def loosened(sampling: Sampling) -> dict[str, Any]:
        kept = {
            k: v for k, v in sampling.sampling_keys.items() if k in (*_KEPT, "arms", "observations")
        }
        return kept | ({} if time_range is None else {"time_range": time_range})

    stated = design.search or Search()
    schedules = [loosened(one) for one in stated.schedules or ()] or None
    layouts = Layouts(study, design, Search(**loosened(stated), schedules=schedules))  # type: ignore[arg-type]
    layouts.refuse_impossible()
    made = layouts.get(layouts.present)
    if not made or not len(made[0].start):
        raise StudyError(
            "The design's own times lie outside time_range or clinic_hours. Widen them."
        )
    return made[0]


def _room(space: Space, point: np.ndarray) -> np.ndarray:
    """How far back and forward each sample may go: not past a dose, nor over halfway to another."""
    places = [(d, d.nearest_interval(x)) for d, x in zip(space.domains, point, strict=True)]
    room = np.array([(d.lows[i], d.highs[i]) for d, i in places]).T - point
    for _, columns, _ in space.schedules:
        apart = (point[columns] - point[columns, None]) / 2
        room[0, columns] = np.maximum(room[0, columns], np.where(apart < 0, apart, -np.inf).max(1))
        room[1, columns] = np.minimum(room[1, columns], np.where(apart > 0, apart, np.inf).min(1))
    return room


class _Edges:
    """`thorough` is how many values to try, wherever there is a choice."""

    def __init__(
        self, space: Space, parts: Parts, efficiency: float, thorough: int, seed: int
    ) -> None:
        self._parts, self._thorough, self.point = parts, thorough, space.start[0]
        self._random, size = np.random.default_rng(seed), len(self.point)
        self.base = float(parts(space.start).min())
        room = _room(space, self.point)
        shares = np.append(0, np.geomspace(2e-3, 1, thorough))
        self._moves = room[..., None] * shares  # (sides, samples, steps)
        trials = self.point + self._moves[..., None] * np.eye(size)[:, None]
        losses = self.losses(trials.reshape(-1, size)).reshape(self._moves.shape)
        losses = np.maximum.accumulate(np.clip(losses, 0, 10), axis=2)
        self._costs = np.sqrt(losses - _HARMLESS * math.log(efficiency) * shares)

    def losses(self, points: np.ndarray) -> np.ndarray:
        return self.base - self._parts(points).min(1)

    def at(self, cost: float) -> np.ndarray:
        """The earliest times and the latest: (2, samples)."""
        pairs = zip(
            self._costs.reshape(-1, self._thorough + 1),
            self._moves.reshape(-1, self._thorough + 1),
            strict=True,
        )
        return self.point + np.reshape([np.interp(cost, *pair) for pair in pairs], (2, -1))

    def inside(self, edges: np.ndarray, count: int) -> np.ndarray:
        return edges[0] + self._random.random((count, len(self.point))) * (edges[1] - edges[0])

    def _corners(self, edges: np.ndarray) -> np.ndarray:
        size, most = len(self.point), self._thorough**2 // 4
        late = (
            np.array(list(product((0, 1), repeat=size)))
            if 2**size <= most
            else self._random.random((most, size)) < 0.5
        )
        return np.vstack([np.where(late, edges[1], edges[0]), edges])

    def _one_at_a_time(
        self, point: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's worst value while the others stay, and the loss that it gives."""
        trials = np.where(np.eye(len(point), dtype=bool)[:, None], values, point)
        losses = self.losses(trials.reshape(-1, len(point))).reshape(len(point), -1)
        return values.T[np.arange(len(point)), losses.argmax(1)], losses.max(1)

    def worst(self, edges: np.ndarray) -> float:
        """The largest loss: from corners and inner points, then by the moves that add to it."""
        trials = np.vstack([self._corners(edges), self.inside(edges, self._thorough**2 // 16)])
        values, worst = np.linspace(edges[0], edges[1], max(self._thorough // 4, 2)), -math.inf
        while (losses := self.losses(trials)).max() > worst + 1e-9:
            worst, point = float(losses.max()), trials[losses.argmax()]
            moved, each = self._one_at_a_time(point, values)
            # Moves that are harmful alone may cancel, so the worst 1, 2, 4, ... are tried together.
            counts = 1 << np.arange(int((each > worst).sum()).bit_length() + 1)
            trials = np.where(np.argsort(np.argsort(-each)) < counts[:, None], moved, point)
        return worst

    def widest(self, allowed: float) -> tuple[np.ndarray, float]:
        low, high, found = 0.0, math.sqrt(1.1 * allowed), (self.at(0.0), 0.0)
        for turn in range(turns := 4 + self._thorough // 3):
            middle = (low + high) / 2 if turn else high
            edges = self.at(middle)
            if (loss := self.worst(edges)) <= allowed:
                low, found = middle, (edges, loss)
            else:
                high = middle
            report_progress("Widening the windows", turn + 1, turns)
        return found


def _inwards(time: float, edge: float) -> float:
    """An edge with few digits, no farther from its time than it was."""
    if math.isclose(edge, time, rel_tol=1e-9):
        return time
    digits = 2 - math.floor(math.log10(abs(edge - time)))
    scaled = round(edge * 10.0**digits, 6)
    return round((math.floor(scaled) if edge > time else math.ceil(scaled)) / 10.0**digits, digits)


def _rows(space: Space, edges: np.ndarray) -> list[dict[str, Any]]:
    rows, table = [], np.vstack([space.start[0], edges]).T
    from_doses = any(schedule.plan.sampling.after_dose for schedule in space.schedules)
    for plan, columns, _ in space.schedules:
        whose: dict[str, Any] = {
            "arms": ", ".join(space.base.arm_names[index] for index in plan.arms),
            "observations": ", ".join(plan.observations),
        }
        if from_doses:
            whose["after_dose"] = plan.sampling.after_dose
        for time, low, high in sorted(table[columns].tolist()):
            window = {"time": time, "earliest": _inwards(time, low), "latest": _inwards(time, high)}
            rows.append(whose | window)
    return rows


def _judge(
    space: Space, scenario: Scenario, found: Information, accuracy: tuple[float, int, float]
) -> Judge:
    tolerance, seed, effort = accuracy
    if found.method != "exact":
        return first_order_judge(space, Objective([scenario]), found.method)
    level = level_for(found.trial, 2 * tolerance, seed, 0.01 * effort)
    return exact_judge(space, Objective([scenario]), level, seed)


def sampling_windows(
    study: Study,
    design: str | Design | None = None,
    efficiency: float = 0.95,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    criterion: str | None = None,
    time_range: tuple[float, float] | None = None,
    effort: float = 1.0,
) -> SamplingWindows:
    """No window overlaps another, crosses a dose, or leaves `time_range` (0 to the last sample)."""
    check_method(method)
    check_accuracy(tolerance, effort)
    chosen, own_seed = study.design(design), stream(seed, _STREAM)
    allowed, space = (
        -math.log(check.chance(efficiency, "efficiency")),
        _space(study, chosen, time_range),
    )
    criterion = criterion or (chosen.search or Search()).criterion or "D"
    scenario = Scenario(study, chosen, Aim(criterion))
    found = information(study, chosen, method, tolerance, seed, effort=effort)
    if not scenario(found.precision)[0]:
        raise StudyError(f"The design's criterion is 0 by {method}. Evaluate it to see why.")
    judge = _judge(space, scenario, found, (tolerance, own_seed, effort))
    subjects = np.array([arm.subjects for arm in chosen.arms], float)
    thorough = 8 if method == "exact" else 32
    parts = Goal(subjects, False, 0.0).judged_by(judge)
    search = _Edges(space, parts, efficiency, thorough, own_seed)
    edges, loss = search.widest(allowed)
    by_arm = [judge.by_arm(point)[0] for point in search.inside(edges, 4 * thorough)]
    mixed = scenario.figures(np.tensordot(subjects, np.mean(by_arm, axis=0), 1)[None]).parts.min()
    least, mean = math.exp(-loss), math.exp(mixed - search.base)
    verdict = (
        f"By {method}, the worst schedule found within the windows keeps {least:.1%}. "
        f"Times spread evenly within them give {mean:.1%}."
    )
    return SamplingWindows(method, _rows(space, edges), [verdict, *found.notes], least, mean)
