"""Finding jumps in predictions, and refusing the one kind whose exact scores would be wrong.

The score of a parameter with no random effect comes from the derivative of each prediction. That
misses a term if the parameter moves a jump past a sample, and random effects move the jump too.
"""

import numpy as np

from popdesign.fisher.moments import random_cases
from popdesign.language.expressions import COMPARISONS
from popdesign.language.tree import Call, Expression
from popdesign.population.cases import from_packs, to_packs
from popdesign.population.failures import refuse_hidden_jumps
from popdesign.population.predictions import predict
from popdesign.population.trial import Course, Trial
from popdesign.runtime.errors import ModelError
from popdesign.runtime.memo import remembered
from popdesign.study.study import Study

_SUBJECTS, _REACH, _HALVINGS = 128, 0.1, 24
_VISIBLE = 0.05  # residual SDs


def _has_step(tree: Expression) -> bool:
    steps = (*COMPARISONS, "floor")
    return isinstance(tree, Call) and (
        tree.function in steps or any(map(_has_step, tree.arguments))
    )


@remembered
def _may_step(study: Study) -> bool:
    equations = study.equations
    tables = equations.variables, equations.bioavailability, equations.rates, equations.initial
    trees = (tree for table in tables for tree in table.values())
    return bool(equations.lags) or any(map(_has_step, trees))


def _surprises(course: Course, subjects: np.ndarray, moved: int, width: float) -> np.ndarray:
    """How far a step of this width in one input departs from its derivatives, in residual SDs.

    A row of `subjects` holds the inputs and then the drawn covariates.
    """
    count = len(course.trial.population.inputs)
    ends = np.vstack([subjects, subjects + width * np.eye(subjects.shape[1])[moved]])
    cases = course.typical._replace(
        inputs=to_packs(ends[:, :count]), covariates=to_packs(ends[:, count:])
    )
    found = predict(course, cases, len(ends))
    means, sds, slopes = (
        np.array(np.split(part, 2)) for part in (found.mean, found.sd, found.gradient[..., moved])
    )
    unexplained = np.abs(means[1] - means[0] - width * slopes.mean(0)) / (sds.max(0) + 1e-300)
    vanishes = (sds.min(0) == 0) & (sds.max(0) > 1e-100)
    return np.nan_to_num(np.where(vanishes, 1.0, unexplained)).max(1, initial=0)


def _at_jumps(course: Course, moved: int, reach: float) -> tuple[np.ndarray, float]:
    """Subjects just short of a jump in one input, found by bisection; and how far short at most."""
    cases, width = random_cases(course, 0, _SUBJECTS)[0], 2 * reach
    parts = (
        np.broadcast_to(part, (cases.packs, *part.shape[1:]))
        for part in (cases.inputs, cases.covariates)
    )
    subjects = np.hstack([from_packs(part, _SUBJECTS) for part in parts])
    subjects[:, moved] -= reach
    for _ in range(_HALVINGS):
        width /= 2
        halves = np.stack([subjects, subjects + width * np.eye(subjects.shape[1])[moved]])
        surprises = _surprises(course, halves.reshape(-1, subjects.shape[1]), moved, width).reshape(
            2, -1
        )
        subjects = halves[surprises.argmax(0), np.arange(len(subjects))][
            surprises.max(0) > _VISIBLE
        ]
        if not len(subjects):
            break
    return subjects, width


@remembered
def random_effects_jump(course: Course) -> bool:
    """Whether a prediction jumps with one, as with the lag of a bolus or a subject's class."""
    sds = np.sqrt(course.trial.population.covariance.diagonal())
    found = (len(_at_jumps(course, moved, sd / 2)[0]) for moved, sd in enumerate(sds))
    return _may_step(course.trial.study) and any(found)


def _moves_an_edge(course: Course, moved: int) -> bool:
    """Whether it meets jumps that subjects with other random effects do not have."""
    population, (subjects, width) = course.trial.population, _at_jumps(course, moved, _REACH)
    if not len(subjects):
        return False
    subjects[:, : population.random] += 1e-3 * np.sqrt(population.covariance.diagonal())
    return bool((_surprises(course, subjects, moved, width) < _VISIBLE / 2).any())


def refuse_wrong_scores(trial: Trial) -> None:
    population = trial.population
    direct = population.shifts[:, population.random :] * population.structural[:, None]
    suspects = np.argwhere(direct) if population.random and _may_step(trial.study) else ()
    for course in trial.courses:
        if trial.likelihood.may_jump:
            refuse_hidden_jumps(course, population.direct)
        for quantity, place in suspects:
            if _moves_an_edge(course, population.random + place):
                name = population.names[quantity]
                raise ModelError(
                    f"parameters.{name}: it has no random effect, yet moves a jump in a prediction "
                    "(a lagged dose, or a comparison) past a sampling time in some subjects. "
                    f"Method 'exact' cannot follow that. Give {name} a variance, or list it in "
                    "fixed; or remove the jump, with an absorption step and some additive error."
                )
