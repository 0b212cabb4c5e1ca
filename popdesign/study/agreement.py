"""Checks that an arm agrees with the model and the observations of its study."""

from typing import TYPE_CHECKING

from popdesign.language.names import TIME
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study import values as check
from popdesign.study.covariates import Drawn
from popdesign.study.designs import Arm, Dose
from popdesign.study.timeline import population_columns, sampling_times
from popdesign.study.times import distinct, just_before

if TYPE_CHECKING:
    from popdesign.study.study import Study


def check_arm(study: "Study", arm: Arm) -> None:
    for number, dose in enumerate(arm.doses, start=1):
        check.within(f"dose {number}", _check_dose, study, dose)
    _check_times(study, arm)
    _check_covariate_names(study, arm)
    needed = study.covariates_of(arm)
    columns = population_columns(arm, needed)
    for name in needed:
        _check_covariate(study, arm, name, columns)
    if arm.occasions:
        _check_occasions(study, arm)


def _check_dose(study: "Study", dose: Dose) -> None:
    states = study.equations.rates
    if dose.into not in states:
        advice = suggestion(dose.into, states) if states else "Give the dose as a covariate."
        raise StudyError(f"into = '{dose.into}' is not a state of the model. {advice}")
    for expression in dose.expressions:
        for name in study.inputs_of(expression):
            if name in states:
                raise StudyError(
                    f"'{expression}' depends on the state '{name}'. "
                    "Use only parameters and covariates here."
                )


def _check_times(study: "Study", arm: Arm) -> None:
    if not isinstance(arm.times, tuple):
        for name in arm.times:
            if name not in study.observations:
                raise StudyError(
                    f"times: '{name}' is not observed. {suggestion(name, study.observations)}"
                )
    total = 0
    for name, observation in study.observations.items():
        times = sampling_times(study, arm, name)
        total += len(times)
        if observation.autocorrelation and len(distinct(time for time, _ in times)) < len(times):
            raise StudyError(
                f"times: '{name}' is sampled twice at one time, where its autocorrelation would "
                "make the two errors identical. Remove the replicate or the autocorrelation."
            )
    if not total:
        raise StudyError("There are no sampling times. Add times = [...].")
    limits.at_most(limits.SAMPLES, total, "samples a subject", "Take fewer.")


def _check_covariate_names(study: "Study", arm: Arm) -> None:
    for owner in (arm, *arm.occasions):
        for name in owner.covariates:  # type: ignore[attr-defined]
            if name in study.defined_names:
                role = "time" if name == TIME else "defined by the model or its parameters"
                raise StudyError(f"covariates: '{name}' is already {role}. Rename or remove one.")


def _check_covariate(study: "Study", arm: Arm, name: str, columns: tuple[str, ...]) -> None:
    by_occasion = [name in occasion.covariates for occasion in arm.occasions]
    if any(by_occasion) and isinstance(arm.covariates.get(name), Drawn):
        raise StudyError(f"'{name}' is both drawn and set by an occasion. Keep one.")
    if name in arm.covariates or (by_occasion and all(by_occasion)):
        return
    if any(by_occasion):
        raise StudyError(
            f"occasion {by_occasion.index(False) + 1} has no value for '{name}'. "
            "Give it one, or give the arm one for all occasions that have none."
        )
    if arm.population is None or name not in columns:
        raise StudyError(_unknown_name(study, arm, name))
    if gap := arm.population.gap(name):
        raise StudyError(
            f"population: {gap} Every subject needs a number for '{name}'. "
            f'where = "{name} == {name}" leaves out those whose cell is empty.'
        )


def _unknown_name(study: "Study", arm: Arm, name: str) -> str:
    columns = arm.population.table if arm.population else ()
    known = [other for other in (*study.defined_names, *arm.covariates, *columns) if other != TIME]
    is_time = name.casefold() in (TIME, "time")
    advice = f"Did you mean '{TIME}', which is time?" if is_time else suggestion(name, known)
    return (
        f"'{name}' is used {study.place_of(name)}, but is neither a parameter, a variable nor a "
        f"covariate of this arm. {advice if advice.startswith('Did') else ''} "
        "Add it to [parameters], or to the arm's covariates."
    ).replace("  ", " ")


def _check_occasions(study: "Study", arm: Arm) -> None:
    study.check_random_effects(len(arm.occasions))
    start = arm.occasions[0].start
    if start > 0:
        sampled = [time for name in study.observations for time, _ in arm.times_of(name)]
        earliest = min([*sampled, *arm.dose_times[:1]], default=start)
        if earliest < just_before(start):
            raise StudyError(
                f"occasions: the first starts at {start:g}, after a dose or sample at "
                f"{earliest:g}. List every occasion, beginning with {{ start = 0 }}."
            )
