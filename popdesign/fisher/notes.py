"""A design restated as it was understood."""

from typing import Any

import numpy as np

from popdesign.population.predictions import predict
from popdesign.population.trial import Course, Trial
from popdesign.runtime.packs import LANES
from popdesign.runtime.tables import cell

_MOST_SHOWN = 24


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


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_SHOWN
    return ", ".join(items[:_MOST_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _schedule(course: Course, observation: str) -> str:
    samples = [sample for sample in course.timeline.samples if sample.observation == observation]
    single = course.arm.dose_times == (0.0,) and not course.repeats
    times = [
        f"{s.time:g}"
        + (
            f" (dose {s.dose_number} + {s.time_after_dose:g})"
            if s.dose_number and not single
            else ""
        )
        for s in samples
    ]
    return (
        f"{observation} at {_listed(times)}" + (" after dose 1" if single else "") if times else ""
    )


def restated(trial: Trial) -> list[str]:
    lines = []
    for name, course in zip(_names(trial), trial.courses, strict=True):
        schedules = filter(None, (_schedule(course, o) for o in trial.study.observations))
        size = f"{cell(course.arm.subjects)} subjects, {len(course.timeline.samples)} samples each"
        lines.append(f"Arm {name}: {size}; {'; '.join(schedules)}")
    return lines


def _samples_where(course: Course, chosen: np.ndarray) -> str:
    samples = course.timeline.samples
    return _listed(
        [f"{samples[j].observation} at {samples[j].time:g}" for j in np.flatnonzero(chosen)]
    )


def _arm_notes(course: Course) -> list[str]:
    population, cases = course.trial.population, course.typical
    inputs = cases.inputs.copy()
    inputs[0, : population.random] += np.outer(
        np.sqrt(population.covariance.diagonal()), np.linspace(-4, 4, LANES)
    )
    normal = [o.distribution.endswith("normal") for o in population.observed]
    certain = (predict(course, cases._replace(inputs=inputs)).sd == 0).all(0)
    certain &= np.array(normal)[course.record.rows["observation"]]
    sides = course.record.rows["side"][:, None]
    moved = cases._replace(times=cases.times - sides * 1e-11 * (cases.times + 1e-100))
    used, other = (predict(course, one, 1).mean[0] for one in (cases, moved))
    dosed = np.isclose(course.record.rows["time"][:, None], course.arm.dose_times, 1e-11, 0).any(1)
    matters = dosed & (np.abs(used - other) > 1e-4 * np.abs(used) + 1e-60)
    notes = {
        "is certain to be zero, with no error, and was left out": certain,
        'was taken before the dose given at that time (say side = "after" otherwise)': matters
        & (sides[:, 0] < 0),
        "was taken after the dose given at that time": matters & (sides[:, 0] > 0),
    }
    return [
        f"{_samples_where(course, chosen)} {text}."
        for text, chosen in notes.items()
        if chosen.any()
    ]


def design_notes(trial: Trial) -> list[str]:
    pairs = zip(_names(trial), trial.courses, strict=True)
    return [f"Arm {name}: {note}" for name, course in pairs for note in _arm_notes(course)]
