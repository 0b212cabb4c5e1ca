"""Seeded random studies: structure, variability, residual error, samples and kind of outcome."""

import math
from typing import Any, NamedTuple

import numpy as np

import popdesign

DOSE, HORIZON = 100.0, 48.0
KINDS = (
    *("additive", "proportional", "proportional", "combined", "combined", "lognormal"),
    *("censored", "correlated", "bernoulli", "binomial", "ordinal", "poisson"),
    *("negative_binomial", "time_to_event"),
)


class Structure(NamedTuple):
    """`level` is the model's output, and `size` its usual magnitude."""

    text: str
    values: dict[str, float]
    size: float
    into: str | None = None


_ORAL = "d/dt(depot) = -ka * depot\n"
_TWO = "- (CL + Q) / V * central + Q / V2 * outer\nd/dt(outer) = Q / V * central - Q / V2 * outer\n"
_ONE_VALUES = {"CL": 1.0, "V": 12.0}
_TWO_VALUES = {**_ONE_VALUES, "Q": 3.0, "V2": 20.0}
STRUCTURES = {
    "decay": Structure("level = start * exp(-k * t)", {"start": 10, "k": 0.05}, 4),
    "emax": Structure("level = e0 + emax * t / (et50 + t)", {"e0": 2, "emax": 8, "et50": 6}, 6),
    "sigmoid": Structure(
        "level = e0 + emax * t^n / (et50^n + t^n)", {"e0": 2, "emax": 8, "et50": 8, "n": 2}, 6
    ),
    "bolus": Structure(
        "d/dt(central) = -CL / V * central\nlevel = central / V", _ONE_VALUES, 3, "central"
    ),
    "oral": Structure(
        f"{_ORAL}d/dt(central) = ka * depot - CL / V * central\nlevel = central / V",
        {**_ONE_VALUES, "ka": 0.8},
        3,
        "depot",
    ),
    "two compartments": Structure(
        f"{_ORAL}d/dt(central) = ka * depot {_TWO}level = central / V",
        {**_TWO_VALUES, "ka": 1.5},
        2,
        "depot",
    ),
    "saturable": Structure(
        "d/dt(central) = -vmax * level / (km + level)\nlevel = central / V",
        {"V": 12, "vmax": 2.5, "km": 4},
        4,
        "central",
    ),
}
_RESPONSE = "\neffect = base + slope * t + top * level^hill / (half^hill + level^hill)"
_RESPONSE_VALUES = {"base": 5.0, "slope": 0.1, "top": 10.0, "half": 2.0, "hill": 1.5}
_LINK = "\nratio = level / {size}\ny = "


def _outcome(kind: str, error: float, size: float) -> tuple[str, dict[str, Any]]:
    """The model's line for `y`, and its observation."""
    both = {"proportional_sd": error, "additive_sd": error * size / 2}
    odds = "ratio / (1 + ratio)"
    line, observation = {
        "additive": ("level", {"additive_sd": error * size}),
        "proportional": ("level", {"proportional_sd": error}),
        "combined": ("level", both),
        "lognormal": ("level", {"distribution": "lognormal", "additive_sd": error}),
        "censored": ("level", {**both, "lloq": size / 4}),
        "correlated": ("level", {"proportional_sd": error, "autocorrelation": 0.5}),
        "bernoulli": (odds, {}),
        "binomial": (odds, {"trials": 10}),
        "ordinal": (f"{odds}\nhigh = ratio / (3 + ratio)", {"at_least": ["y", "high"]}),
        "poisson": ("8 * ratio", {}),
        "negative_binomial": ("8 * ratio", {"dispersion": 0.2}),
        "time_to_event": ("level", {"proportional_sd": error}),
    }[kind]
    if KINDS.index(kind) >= KINDS.index("bernoulli") and kind != "time_to_event":
        observation["distribution"] = kind
    return _LINK.format(size=size) + line, observation


def _log_uniform(generator: np.random.Generator, low: float, high: float, size: Any = None) -> Any:
    return np.exp(generator.uniform(math.log(low), math.log(high), size))


def _arms(generator: np.random.Generator, samples: int, needed: int, into: str | None) -> list[Any]:
    """Sparse studies have several arms, so that together they cover the curve."""
    count = math.ceil((needed + 1) / samples)
    shares = (np.arange(count * samples) + generator.uniform(0.1, 0.9, count * samples)) / (
        count * samples
    )
    times = 0.3 * (HORIZON / 0.3) ** shares
    doses = [{"amount": DOSE, "into": into}] if into else []
    return [
        {"subjects": 60 / count, "times": times[arm::count].tolist(), "doses": doses}
        for arm in range(count)
    ]


def generated_study(seed: int) -> popdesign.Study:
    generator = np.random.default_rng(seed)
    kind, name = KINDS[seed % len(KINDS)], generator.choice(list(STRUCTURES))
    text, values, size, into = STRUCTURES[name]
    error = float(_log_uniform(generator, 0.01, 0.5))
    line, observation = _outcome(kind, error, size)
    text, observations = text + line, {"y": observation}
    if kind == "time_to_event":
        text, values = text + "\nhazard = risk * ratio", {**values, "risk": 0.03}
        observations["hazard"] = {"distribution": kind}
    elif into and generator.random() < 0.4:
        text, values = text + _RESPONSE, {**values, **_RESPONSE_VALUES}
        observations["effect"] = {"additive_sd": 10 * error}
    varying = generator.permutation(list(values))[: generator.integers(1, len(values) + 1)]
    parameters = {
        key: {"value": value * float(_log_uniform(generator, 0.7, 1.4))}
        | ({"variance": float(_log_uniform(generator, 0.02, 1))} if key in varying else {})
        for key, value in values.items()
    }
    samples = max(int(generator.integers(1, 31)) // len(observations), 1)
    return popdesign.Study(
        text,
        parameters,
        observations,
        {"generated": _arms(generator, samples, len(values), into)},
        title=f"{name}, {kind}, {len(varying)} random, {samples} times, error {error:.0%}",
    )
