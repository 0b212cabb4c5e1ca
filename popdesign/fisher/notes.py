"""A design restated as it was understood."""

from copy import copy
from typing import Any

import numpy as np

from popdesign.fisher.moments import random_cases
from popdesign.population.predictions import predict
from popdesign.population.trial import Course, Trial
from popdesign.runtime.words import counted, listed
from popdesign.study.designs import Arm
from popdesign.study.timeline import Sample
from popdesign.study.times import just_after, just_before

_SORTS = 64  # of subject, drawn wide


def _names(trial: Trial) -> list[str]:
    return [course.arm.name or str(i) for i, course in enumerate(trial.courses, start=1)]


def sample_rows(trial: Trial) -> list[dict[str, Any]]:
    return [
        {
            "arm": name,
            "observation": sample.observation,
            "time": sample.time,
            "side": "after" if sample.after_dose else "before",
            "dose_number": sample.dose_number,
            "time_after_dose": sample.time_after_dose,
        }
        for name, course in zip(_names(trial), trial.courses, strict=True)
        for sample in course.timeline.samples
    ]


def _since_dose(sample: Sample) -> str:
    if sample.unlisted_dose:
        return " (steady-state trough)"
    return (
        f" (dose {sample.dose_number} + {sample.time_after_dose:g})" if sample.dose_number else ""
    )


def _schedule(course: Course, observation: str) -> str:
    samples = [sample for sample in course.timeline.samples if sample.observation == observation]
    study = course.trial.study
    if study.static and not course.arm.times:
        return observation
    if samples and study.observations[observation].is_event:
        return f"{observation} followed up to {samples[0].time:g}"
    single = course.arm.dose_times == (0.0,) and not course.repeats
    times = [f"{s.time:g}" + ("" if single else _since_dose(s)) for s in samples]
    return (
        f"{observation} at {listed(times)}" + (" after dose 1" if single else "") if times else ""
    )


def _losses(arm: Arm) -> list[str]:
    stated = {"chance of a missed sample": arm.missed, "dropout rate": arm.dropout_rate}
    return [f"{what} {value:g}" for what, value in stated.items() if value]


def restated(trial: Trial) -> list[str]:
    lines = []
    for name, course in zip(_names(trial), trial.courses, strict=True):
        arm, samples = course.arm, len(course.timeline.samples)
        size = f"{counted(arm.subjects, 'subject')}, {counted(samples, 'sample')} each"
        schedules = filter(None, (_schedule(course, o) for o in trial.study.observations))
        lines.append("; ".join([f"Arm {name}: {size}", *schedules, *_losses(arm)]))
    return lines


def _samples_where(course: Course, chosen: np.ndarray) -> str:
    samples = course.timeline.samples
    return listed(
        [f"{samples[j].observation} at {samples[j].time:g}" for j in np.flatnonzero(chosen)]
    )


def _exactly_zero(course: Course) -> tuple[np.ndarray, np.ndarray]:
    """The samples that are so for the typical subject, and for subjects of every sort."""
    population = course.trial.population
    normal = np.array([o.distribution.endswith("normal") for o in population.observed])
    typical = (predict(course, course.typical, 1).sd[0] == 0) & normal[
        course.record.rows["observation"]
    ]
    if not typical.any():
        return typical, typical
    cases = random_cases(course, 0, _SORTS, spread=2.0)[0]
    return typical, typical & ~(predict(course, cases).sd > 0).any(0)


def _on_side(course: Course, side: float) -> np.ndarray:
    """The typical predictions, were every sample on this side of a dose at its time."""
    twin, rows = copy(course), course.record.rows.copy()
    rows["side"] = side
    twin.record = course.record._replace(rows=rows)
    return predict(twin, course.typical, 1).mean[0]


def _side_matters(course: Course) -> np.ndarray:
    times, doses = course.record.rows["time"], np.array(course.arm.dose_times)
    dosed = doses.searchsorted(times * just_before(1)) < doses.searchsorted(
        times * just_after(1), "right"
    )
    if not dosed.any():
        return dosed
    return dosed & ~np.isclose(_on_side(course, -1), _on_side(course, 1), 1e-4, 0, equal_nan=True)


def _arm_notes(course: Course) -> list[str]:
    (typical, certain), matters = _exactly_zero(course), _side_matters(course)
    before = course.record.rows["side"] < 0
    notes = {
        "is certain to be zero, with no error, and was left out": certain,
        "is exactly zero for the typical subject but not for all, and first order leaves it out": (
            typical & ~certain
        ),
        'was taken before the dose given at that time (say side = "after" otherwise)': (
            matters & before
        ),
        "was taken after the dose given at that time": matters & ~before,
    }
    return [
        f"{_samples_where(course, chosen)} {text}."
        for text, chosen in notes.items()
        if chosen.any()
    ]


def design_notes(trial: Trial) -> list[str]:
    pairs = zip(_names(trial), trial.courses, strict=True)
    return [f"Arm {name}: {note}" for name, course in pairs for note in _arm_notes(course)]
