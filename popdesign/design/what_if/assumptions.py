"""The ways in which a study may differ from its plan, one at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from popdesign.design.figures import Settings
from popdesign.design.scenarios import BASELINE
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.candidate_set import Candidates
from popdesign.study.designs import Arm, Design
from popdesign.study.observations import ADDITIVE, PROPORTIONAL
from popdesign.study.parameters import BETWEEN_OCCASIONS, BETWEEN_SUBJECTS
from popdesign.study.study import Study
from popdesign.study.timeline import sampling_times
from popdesign.study.times import just_after, just_before, time_item

_SPREADS = {
    "variability": (*BETWEEN_SUBJECTS, *BETWEEN_OCCASIONS, "covariance"),
    "residual": (*ADDITIVE, *PROPORTIONAL),
}


class Case(NamedTuple):
    """All that a ranking depends on."""

    study: Study
    candidates: Candidates
    settings: Settings


class Variation(NamedTuple):
    """`level` is how far `assumption` was moved, and `change` makes that move."""

    scenario: str
    kind: str
    assumption: str
    level: float
    change: Callable[[Case], Case]


AS_PLANNED = Variation(BASELINE, BASELINE, BASELINE, float("nan"), lambda case: case)


@dataclass(frozen=True)
class Levels(check.Value):
    """How far each assumption is moved. See `sensitivity`."""

    factors: Sequence[float] = (0.5, 2)
    values: Mapping[str, Sequence[float]] | None = None
    spreads: Sequence[float] = (0.25, 0.5, 1.5, 2)
    late: Sequence[float] = (0.1, 0.25)
    delays: Sequence[float] | None = None
    lost: Sequence[float] = (0.1, 0.25)


def _positive(levels: Any, key: str) -> list[float]:
    return sorted({check.positive(level, key) for level in check.items(levels, key)})


def _with_values(values: Mapping[str, float], case: Case) -> Case:
    return case._replace(study=case.study.with_values(values))


def _nearby(study: Study, name: str, factors: list[float]) -> list[float]:
    """Multiples of a value, or of its odds if it is a share. A 0 is moved by its SD, if any."""
    parameter = study.parameters[name]
    value, sd = parameter.value, parameter.between_subjects**0.5
    if parameter.distribution == "logitnormal":
        return [factor * value / (1 + (factor - 1) * value) for factor in factors]
    return [factor * value for factor in factors] if value or not factors else [-sd, sd]


def _values(case: Case, levels: Levels) -> Iterator[Variation]:
    study, factors = case.study, _positive(levels.factors, "factors")
    if levels.values is None:
        tried = {name: _nearby(study, name, factors) for name in study.parameters}
    else:
        tried = check.table(levels.values, "values", lambda v: list(check.numbers(v, "It")))
    for name, values in tried.items():
        quantity = check.within("values", study.quantity, name)
        for value in sorted(set(values) - {quantity.value}):
            if levels.values is not None:
                check.within("values", study.with_values, {name: value})
            change = partial(_with_values, {name: value})
            yield Variation(f"{quantity.name} = {value:.6g}", "value", quantity.name, value, change)


def _spreads(kind: str, case: Case, levels: Levels) -> Iterator[Variation]:
    """Every SD of a kind times one factor, with correlations kept."""
    quantities = [q for q in case.study.quantities if q.kind in _SPREADS[kind]]
    label = "residual error" if kind == "residual" else kind
    for factor in _positive(levels.spreads, "spreads"):
        values = {
            q.name: q.value * factor ** (1 if q.kind.endswith("sd") else 2) for q in quantities
        }
        if values and factor != 1:
            change = partial(_with_values, values)
            yield Variation(f"{label} × {factor:g}", kind, label, factor, change)


def _with_arms(change: Callable[[Study, Arm], Arm], case: Case) -> Case:
    def changed(design: Design) -> Design:
        return replace(design, arms=tuple(change(case.study, arm) for arm in design.arms))

    designs = {row: changed(design) for row, design in enumerate(case.candidates)}
    return case._replace(candidates=replace(case.candidates, designs=designs))


def retimed(study: Study, arm: Arm, move: Callable[[float, bool], list[Any]]) -> Arm:
    """The arm with `move`'s times for each sample. Follow-up for an event keeps its length."""

    def times(name: str) -> list[Any]:
        event = study.observations[name].is_event
        samples = sampling_times(study, arm, name)
        return [new for sample in samples for new in (unmoved if event else move)(*sample)]

    return replace(arm, times={name: tuple(times(name)) for name in study.observations})


def unmoved(time: float, after: bool) -> list[Any]:
    return [time_item(time, after)]


def _delayed(share: float, delay: float, study: Study, arm: Arm) -> Arm:
    """A dose or a new occasion waits for the samples before it, so none changes sides."""
    doses = arm.dose_times
    starts = [occasion.start for occasion in arm.occasions[1:]]

    def move(time: float, after: bool) -> list[Any]:
        given = (
            bisect_right(doses, just_after(time))
            if after
            else bisect_left(doses, just_before(time))
        )
        ends = [*doses[given : given + 1], *(s * (1 - 1e-6) for s in starts if s >= time)]
        late = min([time + delay + share * (time - (doses[given - 1] if given else 0)), *ends])
        return [late] if late > just_after(time) else unmoved(time, after)

    return retimed(study, arm, move)


def _late(case: Case, levels: Levels) -> Iterator[Variation]:
    shares = _positive(levels.late, "late") if levels.delays is None else []
    delays = _positive(() if levels.delays is None else levels.delays, "delays")
    moves = [(f"{100 * share:g}% late", share, 0.0) for share in shares]
    moves += [(f"late by {delay:g}", 0.0, delay) for delay in delays]
    for label, share, delay in [] if case.study.static else moves:
        change = partial(_with_arms, partial(_delayed, share, delay))
        yield Variation(f"samples {label}", "late", "late samples", share + delay, change)


def _thinned(chance: float, study: Study, arm: Arm) -> Arm:
    return replace(arm, missed=1 - (1 - arm.missed) * (1 - chance))


def _lost(case: Case, levels: Levels) -> Iterator[Variation]:
    for chance in _positive(levels.lost, "lost"):
        check.bounded(chance, "lost", 0.0, 1.0)
        change = partial(_with_arms, partial(_thinned, chance))
        if any(not o.is_event for o in case.study.observations.values()):
            yield Variation(
                f"{100 * chance:g}% of samples lost", "lost", "lost samples", chance, change
            )


def _with_settings(changes: Mapping[str, Any], case: Case) -> Case:
    return case._replace(settings=replace(case.settings, **changes))


def _effort(case: Case, levels: Levels) -> Iterator[Variation]:
    """Halving the error takes about four times the work."""
    settings = case.settings
    for factor in (0.5, 4):
        tolerance = min(settings.tolerance * factor, 0.99)
        changes = {"tolerance": tolerance, "effort": min(settings.effort / factor**2, 1e6)}
        change = partial(_with_settings, changes)
        yield Variation(f"tolerance = {tolerance:g}", "effort", "tolerance", tolerance, change)
    seed = settings.seed + 1
    yield Variation(
        f"seed = {seed}", "effort", "seed", seed, partial(_with_settings, {"seed": seed})
    )


_KINDS: dict[str, Callable[[Case, Levels], Iterator[Variation]]] = {
    "value": _values,
    "variability": partial(_spreads, "variability"),
    "residual": partial(_spreads, "residual"),
    "late": _late,
    "lost": _lost,
    "effort": _effort,
}
KINDS = tuple(_KINDS)


def variations_of(case: Case, kinds: Any, levels: Levels, method: str) -> list[Variation]:
    """Those that apply: first order has no effort, and a model without time is never late."""
    wanted = {check.choice(kind, "vary", KINDS) for kind in check.words(kinds, "vary")}
    if method != "exact":
        wanted.discard("effort")
    found = [one for kind in KINDS if kind in wanted for one in _KINDS[kind](case, levels)]
    if not found:
        raise StudyError(f"vary = {kinds!r} changes nothing in this study. Vary something else.")
    return found
