"""How each feature's time grows when one thing about a warfarin study grows tenfold."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import popdesign
from benchmarks.features import FEATURES, Case, Feature
from benchmarks.harness import DESIGNS, Measurement
from benchmarks.stopwatch import CAP, as_a_command, in_python

GROWTHS = ("samples", "arms", "doses", "random effects", "candidates")


def grown_case(folder: Path, grown: str = "") -> Case:
    """Warfarin with 8 samples, 1 arm, 3 doses and 3 random effects, or ten times one of them."""
    factors = dict.fromkeys(GROWTHS, 1) | {grown: 10}
    study, doses = popdesign.load(DESIGNS / "warfarin.toml"), 3 * factors["doses"]
    arm = {
        "subjects": 40 // factors["arms"],
        "doses": [{"amount": 70, "into": "depot", "every": 60 / doses, "count": doses}],
    }
    if grown == "random effects":
        arm["occasions"] = [{"start": 12 * number} for number in range(10)]
        varied = {n: replace(p, occasion_variance=0.02) for n, p in study.parameters.items()}
        study = replace(study, parameters=varied)
    times = np.geomspace(0.5, 110, 8 * factors["samples"])
    arms = [arm | {"times": (times * (1 + n / 100)).tolist()} for n in range(factors["arms"])]
    return Case(folder, study, arms, factors["candidates"])


def _growth(feature: Feature, cases: dict[str, Case]) -> Measurement:
    """The command runs at the usual size, and at the slowest size that met the cap."""
    usual = min(in_python(feature, cases[""], 10 * CAP) for _ in ("imports", "warm"))
    sizes = [grown for grown in GROWTHS if feature.candidates or grown != "candidates"]
    times = {grown: in_python(feature, cases[grown], max(CAP, 2 * usual)) for grown in sizes}
    ratios = [
        f"{grown} {seconds / usual:.1f}"
        if seconds < math.inf
        else f"{grown} over {max(CAP / usual, 2):.0f}"
        for grown, seconds in times.items()
    ]
    slowest = max(sizes, key=lambda grown: times[grown] if times[grown] < math.inf else 0)
    small, large = (as_a_command(feature, cases[grown]) for grown in ("", slowest))
    remark = f"Times longer: {', '.join(ratios)}. Command {small:.1f} s; {slowest} {large:.1f} s"
    return Measurement(feature.name, 1, usual, "Ten times longer at most", remark=remark)


def measurements() -> Iterator[Measurement]:
    os.environ["POPDESIGN_THREADS"] = "1"
    with TemporaryDirectory() as folder:
        cases = {name: grown_case(Path(folder, f"case {name}"), name) for name in ("", *GROWTHS)}
        for feature in FEATURES:
            yield _growth(feature, cases)
