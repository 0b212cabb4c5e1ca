"""Which samples share their times, and how many of them there may be."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Arm, Design
from popdesign.study.search import Search
from popdesign.study.search.names import named_arms
from popdesign.study.search.ranges import Range
from popdesign.study.search.sampling import Sampling
from popdesign.study.study import Study
from popdesign.study.times import TimesAt


class Plan(NamedTuple):
    """One list of times, taken in all of `arms` for all of `observations`."""

    arms: tuple[int, ...]
    observations: tuple[str, ...]
    sampling: Sampling
    counts: tuple[int, ...]  # in order


def origin_of(arm: Arm, after_dose: int | str | None) -> float:
    return TimesAt((0.0,), after_dose).absolute(arm.dose_times)[0]


def varies_subjects(search: Search) -> bool:
    limited = search.total_subjects or search.total_samples or search.budget
    return bool(search.subjects or limited or search.minimize in ("subjects", "cost"))


def _samplings(search: Search) -> list[Sampling]:
    """Times vary if the search speaks of them, or of nothing else."""
    shared = Sampling(**search.sampling_keys)
    if search.schedules:
        return [replace(shared, **one.sampling_keys) for one in search.schedules]
    others = search.doses or search.covariates or varies_subjects(search)
    fewer = search.minimize in ("samples", "cost")
    return [shared] if search.sampling_keys or fewer or not others else []


def _groups(
    design: Design, sampling: Sampling, free: list[tuple[int, str]]
) -> Iterator[tuple[tuple[int, ...], tuple[str, ...]]]:
    """Unless the search says otherwise, times that start alike stay alike."""

    def mark(shared: bool | None, own: Hashable, index: int, name: str) -> Hashable:
        return tuple(design.arms[index].times_of(name)) if shared is None else shared or (own,)

    within: dict[tuple[int, Hashable], list[str]] = {}
    for index, name in free:
        key = index, mark(sampling.share_observations, name, index, name)
        within.setdefault(key, []).append(name)
    among: dict[tuple[tuple[str, ...], Hashable], list[int]] = {}
    for (index, _), names in within.items():
        group = tuple(names), mark(sampling.share_arms, index, index, names[0])
        among.setdefault(group, []).append(index)
    return ((tuple(arms), names) for (names, _), arms in among.items())


def _counts(sampling: Sampling, present: int, fewer: bool) -> tuple[int, ...]:
    if sampling.samples:
        samples = sampling.samples
        return tuple(map(int, (samples.choices or Range(*samples.ends, 1).choices or ())))
    if fewer and not defined_by_windows(sampling):
        return tuple(range(1, max(present, 1) + 1))
    return (0,) if defined_by_windows(sampling) else (max(present, 1),)


def defined_by_windows(sampling: Sampling) -> bool:
    """Whether windows and fixed times hold every sample. Their number is then given as 0."""
    counted = any(window.count for window in sampling.windows or ())
    return counted and not (sampling.time_range or sampling.samples)


def plans_of(study: Study, design: Design, search: Search) -> list[Plan]:
    """The time of an event is an outcome, so its follow-up is left as it is."""
    timed = [n for n, o in study.observations.items() if not o.is_event]
    plans, taken, fewer = [], set(), search.minimize in ("samples", "cost")
    for sampling in _samplings(search):
        free = [
            (index, name)
            for index in named_arms(design, sampling.arms)
            for name in timed
            if (index, name) not in taken and not study.static
            if (
                name in sampling.observations
                if sampling.observations
                else design.arms[index].times_of(name)
            )
        ]
        if not free and (sampling.sampling_keys or search.minimize != "cost"):
            raise StudyError(
                "There are no sampling times to vary: the model does not change with time, the "
                "outcome is a time to an event, or an earlier schedule has taken them. Vary "
                "covariates, doses or subjects instead, or rank lengths of follow-up."
            )
        taken.update(free)
        for arms, names in _groups(design, sampling, free):
            present = max(len(design.arms[i].times_of(name)) for i in arms for name in names)
            plans.append(Plan(arms, names, sampling, _counts(sampling, present, fewer)))
    return plans
