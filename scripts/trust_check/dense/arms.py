"""One arm of a generated study, as plain numbers for the kernels."""

from typing import NamedTuple

import numpy as np

from popdesign import Study
from trust_check.studies import STRUCTURES

# The parameters of each curve fill the first slots, in this order.
CURVES = {
    "decay": ("start", "k"),
    "emax": ("e0", "emax", "et50"),
    "sigmoid": ("e0", "emax", "et50", "n"),
    "bolus": ("CL", "V"),
    "oral": ("CL", "V", "ka"),
    "two compartments": ("CL", "V", "ka", "Q", "V2"),
    "saturable": ("vmax", "V", "km"),
}
DECAY, EMAX, SIGMOID, BOLUS, ORAL, TWO_COMPARTMENTS, SATURABLE = range(7)

CURVE_SLOTS, SLOTS = 5, 16
_LATER_SLOTS = (
    *("base", "slope", "top", "half", "hill", "additive_sd(effect)", "risk"),
    *("proportional_sd(y)", "additive_sd(y)", "autocorrelation(y)", "dispersion(y)"),
)
BASE, SLOPE, TOP, HALF, HILL, EFFECT_SD, RISK = range(CURVE_SLOTS, 12)
PROPORTIONAL_SD, ADDITIVE_SD, AUTOCORRELATION, DISPERSION = range(12, SLOTS)

ADDITIVE, LOGNORMAL, NORMAL, CENSORED, CORRELATED = range(5)
BINOMIAL, ORDINAL, POISSON, NEGATIVE_BINOMIAL = range(5, 9)
# For each kind of `y`: its code, its features for each sample, and its features that are sums.
_KINDS = {
    "additive": (ADDITIVE, 1, 1),
    "lognormal": (LOGNORMAL, 1, 1),
    "proportional": (NORMAL, 2, 0),
    "combined": (NORMAL, 2, 0),
    "time_to_event": (NORMAL, 2, 0),
    "censored": (CENSORED, 3, 0),
    "correlated": (CORRELATED, 3, 0),
    "bernoulli": (BINOMIAL, 1, 0),
    "binomial": (BINOMIAL, 1, 0),
    "ordinal": (ORDINAL, 2, 0),
    "poisson": (POISSON, 1, 0),
    "negative_binomial": (NEGATIVE_BINOMIAL, 1, 1),
}
HAZARD_NODES = 20


class Arm(NamedTuple):
    """Feature 0 is the constant 1. Those of `y` follow, then any of the effect or the hazard."""

    subjects: float
    times: np.ndarray
    curve: int
    kind: int
    size: float
    trials: int
    lloq: float
    values: np.ndarray  # by slot
    random: np.ndarray  # the slots with a random effect
    sds: np.ndarray
    fixed: np.ndarray  # the other slots in use, ascending
    effect_row: int  # 0 where there is none
    hazard_row: int
    rows: int


class Subject(NamedTuple):
    times: np.ndarray  # the samples, then the hazard's nodes and the end of follow-up
    units: np.ndarray  # the log of each sample's unit, which keeps tiny levels from underflowing
    features: np.ndarray


def arms_of(study: Study) -> list[Arm]:
    return [_arm(study, arm.subjects, np.array(arm.times)) for arm in study.design().arms]


def _arm(study: Study, subjects: float, times: np.ndarray) -> Arm:
    structure, kind = study.title.split(", ")[:2]
    slots = {name: slot for slot, name in enumerate(CURVES[structure])}
    slots |= {name: slot for slot, name in enumerate(_LATER_SLOTS, CURVE_SLOTS)}
    values = np.zeros(SLOTS)
    for quantity in study.quantities:
        if not quantity.name.startswith("variance("):
            values[slots[quantity.name]] = quantity.value
    random = np.array([slots[name] for name in study.random_effects])
    code, each, sums = _KINDS[kind]
    after_y = 1 + each * len(times) + sums
    effect, hazard = "effect" in study.observations, "hazard" in study.observations
    return Arm(
        subjects=float(subjects),
        times=times,
        curve=list(CURVES).index(structure),
        kind=code,
        size=float(STRUCTURES[structure].size),
        trials=study.observations["y"].trials or 1,
        lloq=float(study.observations["y"].lloq or 0),
        values=values,
        random=random,
        sds=np.sqrt(study.omega.diagonal()),
        fixed=np.setdiff1d(np.flatnonzero(values), random),
        effect_row=after_y * effect,
        hazard_row=after_y * hazard,
        rows=after_y + effect * (len(times) + 1) + hazard * (2 * HAZARD_NODES + 1),
    )


def typed_scale(arm: Arm) -> float:
    """What turns the D-criterion of the kernels' scores into that of the quantities as typed."""
    units = [arm.values[arm.random] * arm.sds, arm.sds**2, arm.values[arm.fixed]]
    return float(np.exp(-2 * np.log(np.concatenate(units)).mean()))
