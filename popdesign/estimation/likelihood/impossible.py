"""Saying which subject's data the model cannot have produced, and why."""

import numpy as np

from popdesign.estimation.likelihood.cohort import Cohort, Group, can_vanish
from popdesign.population.cases import from_packs
from popdesign.population.failures import model_error, one_case
from popdesign.population.predictions import predict
from popdesign.runtime.errors import ModelError


def _against_zero(group: Group, index: int) -> str | None:
    """Raises if the typical subject's prediction itself fails."""
    course, case = group.course, one_case(group.cases, index)
    typical = predict(course, case._replace(present=course.typical.present), 1)
    if not np.isfinite(typical.mean + typical.sd).all():
        raise model_error(course, case)
    values = from_packs(group.outcomes, group.size)[index]
    for j, sample in enumerate(course.timeline.samples):
        exact_zero = can_vanish(course.trial.study.observations[sample.observation])
        if exact_zero and case.present[0, j, 0] and (values[j] == 0) != (typical.sd[0, j] == 0):
            predicted = "is not 0" if values[j] == 0 else "is exactly 0"
            return (
                f"'{sample.observation}' is {values[j]:g} at time {case.times[0, j, 0]:g}, where "
                f"the prediction {predicted} and the error is only proportional to it. Add an "
                "additive error to a normal observation, set lloq, or set MDV = 1 on that row"
            )
    return None


def refuse_impossible(cohort: Cohort, objectives: np.ndarray, method: str) -> None:
    """`objectives` has one value for each subject."""
    for place in np.flatnonzero(~np.isfinite(objectives))[:1]:
        group = next(group for group in cohort.groups if place in group.places)
        reason = _against_zero(group, int(np.argmax(group.places == place))) or (
            "the model gives these data no chance, or has no smooth mode for them. Check the "
            "subject's rows and the starting values, or try another method"
        )
        raise ModelError(f"ID {cohort.ids[place]} has no finite '{method}' objective: {reason}.")
