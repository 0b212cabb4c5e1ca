"""How closely nonlinear equations must be solved for a study's own residual error."""

import numpy as np

from popdesign.fisher.moments import random_cases
from popdesign.population.predictions import Predictions, predict
from popdesign.population.trial import Course
from popdesign.runtime.memo import remembered

_LADDER = 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7
_YARDSTICK = 1e-8
_SUBJECTS, _SPREAD = 16, 1.3
_OF_A_RESIDUAL_SD, _OF_A_GRADIENT = 0.01, 5e-4  # information then moves by under 0.1%


def _is_close(found: Predictions, truth: Predictions) -> bool:
    """Subjects that even the yardstick cannot solve are left to the estimator to report."""
    usable = (truth.sd > 0) & np.isfinite(truth.mean + truth.gradient.sum(-1))
    sd = truth.sd[usable]
    errors, sizes = (
        np.linalg.norm(gradient[usable] / sd[:, None], axis=0)
        for gradient in (found.gradient - truth.gradient, truth.gradient)
    )
    means = np.abs(found.mean - truth.mean)[usable] <= _OF_A_RESIDUAL_SD * sd
    return bool(means.all() and (errors <= _OF_A_GRADIENT * sizes + 1e-9).all())


@remembered
def adequate_tolerance(course: Course) -> float:
    """The loosest at which trial subjects' predictions are as good as exact."""
    if course.trial.likelihood.linear:
        return _YARDSTICK
    cases = random_cases(course, 0, _SUBJECTS, _SPREAD)[0]
    truth = predict(course, cases, tolerance=_YARDSTICK)
    close = (t for t in _LADDER if _is_close(predict(course, cases, tolerance=t), truth))
    return next(close, _YARDSTICK)
