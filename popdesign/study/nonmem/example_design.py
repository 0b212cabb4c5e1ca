"""A design to start from, since a control stream states none."""

from dataclasses import replace
from typing import Any

from popdesign.language.printer import expression_text
from popdesign.runtime.errors import StudyError
from popdesign.study.data.files import read_data
from popdesign.study.designs import Arm, Dose
from popdesign.study.nonmem.compartments import Compartments
from popdesign.study.nonmem.program import Program
from popdesign.study.study import Study

_AMOUNT = 100.0
_TIMES = (0.5, 1.0, 2.0, 4.0, 8.0, 12.0, 24.0)


def placeholder_arm(study: Study, program: Program, compartments: Compartments | None) -> Arm:
    """Each covariate is at the number that the code centres it on, or else at 1."""
    covariates = {
        name: [*(c for c in program.constants_beside(name, ("/", "-")) if c > 1), 1.0][0]
        for name in study.covariates
    }
    doses = (_dose(program, compartments),) if compartments else ()
    return Arm(
        subjects=30, times=() if study.static else _TIMES, doses=doses, covariates=covariates
    )


def _dose(program: Program, compartments: Compartments) -> Dose:
    """Into the default compartment, unless only another has an infusion that the code models."""
    texts = {key: expression_text(tree) for key, tree in program.outputs.items()}
    default = compartments.names[compartments.dosed - 1]
    for state in (default, *compartments.names):
        if f"duration:{state}" in texts:
            return Dose(_AMOUNT, state, duration=texts[f"duration:{state}"])
        if f"rate:{state}" in texts:
            fraction = texts.get(f"bioavailability({state})", "1")
            return Dose(
                _AMOUNT, state, duration=f"{_AMOUNT:g} * {fraction} / {texts[f'rate:{state}']}"
            )
    return Dose(_AMOUNT, default)


def arm_from_data(
    study: Study, data: Any, selector: dict[str, dict[float, str]]
) -> tuple[Arm, str]:
    """The course of the subject with the median number of samples, given to as many as there are.

    `selector` names the data item that tells observations apart, and what its values stand for.
    """
    rows = data.drop(columns=["DVID", "CENS"], errors="ignore")
    for item, observations in selector.items():
        rows["DVID"] = data[item].map(observations)
    if "ID" not in rows:
        raise StudyError("it has no ID")
    sizes = rows.groupby("ID").size().sort_values(kind="stable")
    subject = read_data(study, rows[rows["ID"] == sizes.index[len(sizes) // 2]]).subjects[0]
    return replace(subject.arm, subjects=len(sizes)), subject.id
