"""A design restated as it was understood."""

from typing import Any

from popdesign.population.trial import Course, Trial
from popdesign.runtime.words import counted, listed
from popdesign.study.designs import Arm
from popdesign.study.timeline import Sample


def arm_names(trial: Trial) -> list[str]:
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
        for name, course in zip(arm_names(trial), trial.courses, strict=True)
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
    for name, course in zip(arm_names(trial), trial.courses, strict=True):
        arm, samples = course.arm, len(course.timeline.samples)
        size = f"{counted(arm.subjects, 'subject')}, {counted(samples, 'sample')} each"
        schedules = filter(None, (_schedule(course, o) for o in trial.study.observations))
        lines.append("; ".join([f"Arm {name}: {size}", *schedules, *_losses(arm)]))
    return lines
