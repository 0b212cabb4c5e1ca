"""What a design's subjects are predicted to show over time, and how widely they differ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from popdesign.fisher.moments import random_cases
from popdesign.population.predictions import Predictions, predict
from popdesign.population.trial import Course, Trial
from popdesign.runtime import limits
from popdesign.runtime.draws import normal_draws, pack_numbers, stream, uniforms
from popdesign.runtime.threads import run_all
from popdesign.study.designs import Arm, Design
from popdesign.study.observations import Observation
from popdesign.study.study import Study
from popdesign.study.timeline import sampling_times
from popdesign.study.times import time_item

_SUBJECTS = 1024
_EVEN_POINTS, _DOSE_POINTS, _EVENT_POINTS = 100, 400, 24
_BAND = (0.05, 0.5, 0.95)
_BANDS = ("low", "median", "high", "observed_low", "observed_high")


def profiles(study: Study, design: str | Design | None = None, seed: int = 0) -> pd.DataFrame:
    """A row for each arm, observation and time: the design's own (`sampled`), and many between.

    `low`, `median` and `high` are the 5%, 50% and 95% points of subjects' predictions, and the
    `observed` bounds add residual error. A discrete outcome is shown by its mean, and a time to
    event by the chance of no event yet. Where the model fails for any subject, the row is NaN.
    """
    chosen = study.design(design)
    jobs = [(arm, name) for arm in range(len(chosen.arms)) for name in study.observations]
    parts = run_all(lambda job: _profile(study, chosen, *job, seed), jobs, "Predicting profiles")
    return pd.concat([part for part in parts if part is not None], ignore_index=True)


def _profile(study: Study, design: Design, at: int, name: str, seed: int) -> pd.DataFrame | None:
    arm, observation = design.arms[at], study.observations[name]
    sampled = set(sampling_times(study, arm, name))
    if not sampled:
        return None
    event = observation.is_event
    between = () if study.static else _between(arm, max(sampled)[0], event)
    points = sorted(sampled.union(between))
    # An event has one row, whose time is the end of follow-up. Others take all their times at once.
    step = 1 if event else limits.SAMPLES
    groups = [points[at : at + step] for at in range(0, len(points), step)]
    bands = [_bands(_course(study, design, at, name, group), observation, seed) for group in groups]
    table = pd.DataFrame(np.hstack(bands).T, columns=list(_BANDS))
    labels = {"arm": design.arm_names[at], "observation": name, "time": [t for t, _ in points]}
    return pd.DataFrame(labels | {"sampled": [point in sampled for point in points]}).join(table)


def _between(arm: Arm, end: float, event: bool) -> Iterator[tuple[float, bool]]:
    """Even steps, and ever shorter ones after each dose, where the curve bends most."""
    start = arm.occasions[0].start if arm.occasions else 0.0
    even = np.linspace(start, end, _EVENT_POINTS if event else _EVEN_POINTS)
    yield from ((time, False) for time in even.tolist())
    doses = [time for time in arm.dose_times or (start,) if time < end and not event]
    doses = doses if len(doses) <= _DOSE_POINTS else []
    for dose, following in zip(doses, [*doses[1:], end], strict=False):
        shares = np.linspace(0, 1, min(max(_DOSE_POINTS // len(doses), 4), 60), endpoint=False)
        yield dose, False
        yield from (
            (time, time == dose) for time in (dose + (following - dose) * shares**3).tolist()
        )


def _course(
    study: Study, design: Design, at: int, name: str, points: list[tuple[float, bool]]
) -> Course:
    """Among the other arms, so that the model already compiled for the design serves."""
    times = tuple(time_item(*point) for point in points)
    arms = list(design.arms)
    arms[at] = replace(arms[at], times={name: times}, missed=0.0, dropout_rate=0.0)
    return Trial(study, arms).courses[at]


def _bands(course: Course, observation: Observation, seed: int) -> np.ndarray:
    source, used = stream(seed, 0), course.trial.population.random + course.circumstances
    found = predict(course, random_cases(course, source, _SUBJECTS)[0])
    # The next coordinate of the same Sobol points, so that errors and subjects are jointly even.
    errors = normal_draws(uniforms(source, pack_numbers(1, 0, _SUBJECTS)[0], used + 1)[:, -1])
    observed = found._replace(mean=found.mean + found.sd * errors.reshape(-1, 1))
    with np.errstate(invalid="ignore", over="ignore"):
        inner = np.quantile(_natural(found, observation), _BAND, axis=0)
        outer = np.quantile(_natural(observed, observation), _BAND[::2], axis=0)
    return np.vstack([inner, outer if observation.continuous else np.nan * outer])


def _natural(found: Predictions, observation: Observation) -> np.ndarray:
    if observation.distribution == "lognormal":
        return np.where(found.sd == 0, 0.0, np.exp(found.mean))
    return np.exp(-found.mean) if observation.is_event else found.mean
