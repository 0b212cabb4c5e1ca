"""Samples that do not count as a reader might expect: zeros, kinks, and those at a dose."""

import math
from collections.abc import Callable
from copy import copy

import numpy as np

from popdesign.fisher.moments import random_cases
from popdesign.fisher.notes import arm_names
from popdesign.population.cases import to_packs
from popdesign.population.predictions import predict
from popdesign.population.trial import Course, Trial
from popdesign.runtime.words import listed
from popdesign.study.observations import Observation
from popdesign.study.times import just_after, just_before

_SORTS = 64  # of subject, drawn wide
_LOOKS_BACK = np.geomspace(1e-6, 1, 128)  # shares of the time since the last dose
_TINY = 1e-100  # no jump to zero starts from here
_NUDGE = 1e-6  # SDs: across a kink, yet too short to feel a smooth bend


def _samples_where(course: Course, chosen: np.ndarray) -> str:
    samples = course.timeline.samples
    return listed(
        [f"{samples[j].observation} at {samples[j].time:g}" for j in np.flatnonzero(chosen)]
    )


def _of_samples(course: Course, test: Callable[[Observation], bool]) -> np.ndarray:
    observations = course.trial.study.observations
    return np.array([test(observations[sample.observation]) for sample in course.timeline.samples])


def _exactly_zero(course: Course) -> tuple[np.ndarray, np.ndarray]:
    """The samples that are so for the typical subject, and for subjects of every sort."""
    continuous = _of_samples(course, lambda observation: observation.continuous)
    typical = (predict(course, course.typical, 1).sd[0] == 0) & continuous
    if not typical.any():
        return typical, typical
    cases = random_cases(course, 0, _SORTS, spread=2.0)[0]
    return typical, typical & ~(predict(course, cases).sd > 0).any(0)


def _faded(course: Course) -> np.ndarray:
    """Whether the typical prediction was already tiny when it last differed from zero."""
    samples, times = course.timeline.samples, course.record.rows["time"]
    unlisted = np.array([sample.unlisted_dose for sample in samples])
    since = np.array([s.time_after_dose if s.dose_number else s.time for s in samples]) * ~unlisted
    earlier = np.maximum.accumulate(times - np.outer(1 - _LOOKS_BACK, since), axis=1)
    found = predict(course, course.typical._replace(times=to_packs(earlier)), len(earlier))
    logged = _of_samples(course, lambda observation: observation.distribution == "lognormal")
    tiny = np.where(logged, found.mean < math.log(_TINY), np.abs(found.mean) < _TINY)
    seen = found.sd > 0
    last = len(seen) - 1 - seen[::-1].argmax(0)
    given = any(dose.steady_state and dose.amount for dose in course.arm.doses)
    return (seen & tiny)[last, np.arange(len(samples))] | (unlisted & given)


def _on_a_kink(course: Course) -> tuple[np.ndarray, np.ndarray]:
    """Where the derivatives differ on either side: for the typical subject, and for another."""
    population = course.trial.population
    scales = np.ones(population.differentiated)
    scales[: population.random] = np.sqrt(population.covariance.diagonal())
    direction = scales * np.sin(np.arange(1, len(scales) + 1))  # along which nothing cancels
    elsewhere = 0.3 * direction * (np.arange(len(scales)) < population.random)
    inputs = np.tile(population.inputs, (2, 2, 1))
    inputs[..., : len(scales)] += np.multiply.outer([_NUDGE, -_NUDGE], direction)[:, None]
    inputs[:, 1, : len(scales)] += elsewhere
    found = predict(course, course.typical._replace(inputs=to_packs(inputs.reshape(4, -1))), 4)
    above, below = np.split(found.gradient * scales, 2)
    sds = np.maximum(*np.split(found.sd, 2))
    with np.errstate(invalid="ignore"):
        jumps, sizes = np.abs(above - below).max(2), np.abs([above, below]).max((0, 3))
    typical, other = (jumps > 0.05 * sizes) & (jumps > 1e-3 * sds)
    return typical, typical & other


def _on_side(course: Course, side: float) -> np.ndarray:
    """The typical predictions, were every sample on this side of a dose at its time."""
    twin, rows = copy(course), course.record.rows.copy()
    rows["side"] = side
    twin.record = course.record._replace(rows=rows)
    return predict(twin, course.typical, 1).mean[0]


def _side_matters(course: Course) -> np.ndarray:
    times, doses = course.record.rows["time"], np.array(course.arm.dose_times)
    earlier = doses.searchsorted(times * just_before(1))
    dosed = earlier < doses.searchsorted(times * just_after(1), "right")
    if not dosed.any():
        return dosed
    return dosed & ~np.isclose(_on_side(course, -1), _on_side(course, 1), 1e-4, 0, equal_nan=True)


def _zeros(course: Course) -> dict[str, np.ndarray]:
    typical, always = _exactly_zero(course)
    faded = typical & _faded(course) if typical.any() else typical
    return {
        "is certain to be zero, with no error, and was left out": always & ~faded,
        "is exactly zero for the typical subject but not for all, and first order leaves it out": (
            typical & ~always & ~faded
        ),
        "is too small to tell from zero for the typical subject, and is left out wherever that is "
        "so. Check the units, sample earlier, or add an additive error": faded,
    }


def _sides(course: Course) -> dict[str, np.ndarray]:
    matters, before = _side_matters(course), course.record.rows["side"] < 0
    return {
        'was taken before the dose given at that time (say side = "after" otherwise)': (
            matters & before
        ),
        "was taken after the dose given at that time": matters & ~before,
    }


def _kinks(course: Course, first_order: bool) -> dict[str, np.ndarray]:
    """Exact information averages over subjects, so only a kink that all of them share harms it."""
    typical, always = _on_a_kink(course)
    kink = "falls exactly on a kink or jump in the prediction, such as the end of a lag"
    return {
        f"{kink}. Its information is one-sided, and changes if the time moves at all": always,
        f"{kink}, for the typical subject. First order takes one side of it, so prefer 'exact'": (
            typical & ~always & first_order
        ),
    }


def design_notes(trial: Trial, first_order: bool) -> list[str]:
    return [
        f"Arm {name}: {_samples_where(course, chosen)} {text}."
        for name, course in zip(arm_names(trial), trial.courses, strict=True)
        for text, chosen in (_zeros(course) | _sides(course) | _kinks(course, first_order)).items()
        if chosen.any()
    ]
