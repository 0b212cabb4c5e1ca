"""Saying why a model gave no number for a subject."""

import numpy as np

from popdesign.model import layout
from popdesign.population.cases import Cases, from_packs, in_every_lane, to_packs
from popdesign.population.nodes import FAILED_INPUTS, FATAL
from popdesign.population.predictions import predict
from popdesign.population.trial import Course
from popdesign.runtime.errors import ModelError
from popdesign.runtime.packs import LANES

_SOLVER_FAILURES = {
    layout.STEP_TOO_SMALL: "the differential equations blow up or have no value",
    layout.TOO_MANY_STEPS: "the differential equations need too many steps",
    layout.NO_STEADY_STATE: "the repeated dose reaches no steady state",
    layout.TOO_MANY_PENDING: f"over {layout.PENDING_LIMIT} doses or infusions are under way",
    layout.TOO_MANY_SWITCHES: f"a rate has switched over {layout.SWITCH_LIMIT:,} times",
}
_REMEDY = (
    "Look for a division by zero, the log or root of a negative number, a negative lag or "
    "duration, or a probability outside 0 to 1. A lognormal or logitnormal distribution keeps a "
    "parameter in range."
)


def one_case(cases: Cases, index: int) -> Cases:
    pack, place = divmod(index, LANES)
    parts = (in_every_lane(part[min(pack, len(part) - 1), :, place]) for part in cases[:4])
    return Cases(*parts, cases.columns)  # type: ignore[call-arg]


def _subject(course: Course, case: Cases) -> str:
    trial, inputs = course.trial, case.inputs[0, :, 0]
    values = {name: [parameter.value] for name, parameter in trial.study.parameters.items()}
    values |= trial.population.parameters_at(inputs)
    covariates = course.record.covariates[0].copy()
    covariates[case.columns] = case.covariates[0, :, 0]
    values |= {name: [v] for name, v in zip(trial.structure.covariates, covariates, strict=False)}
    return ", ".join(f"{name} = {' / '.join(f'{v:.4g}' for v in values[name])}" for name in values)


def _symptom(course: Course, case: Cases) -> str:
    found = predict(course, case._replace(present=course.typical.present), 1)
    if found.failure[0]:
        return f"at time {found.failed_at[0]:.6g} {_SOLVER_FAILURES[int(found.failure[0])]}"
    for part, values in (("value", found.mean + found.sd), ("derivative", found.gradient.sum(-1))):
        for j in np.flatnonzero(~np.isfinite(values[0]))[:1]:
            name, time = course.timeline.samples[j].observation, case.times[0, j, 0]
            return f"'{name}' has no valid {part} (NaN or out of range) at time {time:.6g}"
    return "the observations have no valid density (NaN or out of range)"


def model_error(course: Course, case: Cases) -> ModelError:
    arm = course.arm.name or course.trial.courses.index(course) + 1
    return ModelError(
        f"model: {_symptom(course, case)}, for a subject of arm {arm} with "
        f"{_subject(course, case)}. {_REMEDY}"
    )


def failed_subject(course: Course, cases: Cases, index: int, report: np.ndarray) -> BaseException:
    """Why a kernel gave up at this case."""
    if index < 0:
        return ModelError(f"model: a subject's score is NaN or infinite. {_REMEDY}")
    if not report[FATAL]:
        return KeyboardInterrupt()
    case = one_case(cases, index)
    case.inputs[0, : len(report) - FAILED_INPUTS] = report[FAILED_INPUTS:, None]
    return model_error(course, case)


def refuse_failed(course: Course, cases: Cases, results: np.ndarray) -> None:
    """`results` is (packs, ..., LANES)."""
    if not np.isfinite(results).all():
        by_case = from_packs(results, len(results) * LANES).reshape(len(results) * LANES, -1)
        index = int(np.argmin(np.isfinite(by_case).all(axis=1)))
        raise model_error(course, one_case(cases, index))


def refuse_hidden_jumps(course: Course, differentiated: range) -> None:
    """Derivatives miss the moment at which a rate jumps, so check them where one might."""
    inputs, step = course.trial.population.inputs, 1e-3
    moves = np.eye(len(inputs))[differentiated] * step
    subjects = np.vstack([inputs, inputs + moves, inputs - moves])
    found = predict(course, course.typical._replace(inputs=to_packs(subjects)), len(subjects))
    above, below = np.split(found.mean[1:], 2)
    differences, slopes = (above - below) / (2 * step), found.gradient[0].T[differentiated]
    allowed = 0.02 * np.abs(slopes).max(axis=1, initial=0)[:, None] + 0.005 * np.abs(found.mean[0])
    if np.any(np.abs(differences - slopes) > allowed):
        raise ModelError(
            "model: a rate jumps at a moment that depends on the parameters, through a comparison "
            "or floor() of a state, so its derivatives are not defined. Smooth the step, as in "
            "expit((conc - threshold) / width), or compare t itself with a parameter."
        )
