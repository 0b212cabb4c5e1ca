"""How each feature's time grows when one thing about a warfarin study grows tenfold.

Times are of the processor, on one thread. A job that passes the cap is stopped, by a timer
that Windows lacks.
"""

import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from numba.core import event
from trust_check.studies import generated_study

import popdesign
from benchmarks.harness import DESIGNS, Measurement
from popdesign.fisher.first_order import FIRST_ORDER, has_first_order

GROWTHS = ("samples", "arms", "doses", "random effects", "candidates")
_CAP = 1.5  # seconds
_GENERATED = 14
_ROUGH = 0.02  # a tolerance


class Case:
    """Warfarin with 8 samples, 1 arm, 3 doses and 3 random effects, or ten times one of them."""

    def __init__(self, folder: Path, grown: str = "") -> None:
        self.folder, self._factors = folder, dict.fromkeys(GROWTHS, 1) | {grown: 10}
        study, doses = popdesign.load(DESIGNS / "warfarin.toml"), 3 * self._factors["doses"]
        arm = {
            "subjects": 40 // self._factors["arms"],
            "doses": [{"amount": 70, "into": "depot", "every": 60 / doses, "count": doses}],
        }
        if grown == "random effects":
            arm["occasions"] = [{"start": 12 * number} for number in range(10)]
            varied = {n: replace(p, occasion_variance=0.02) for n, p in study.parameters.items()}
            study = replace(study, parameters=varied)
        times = np.geomspace(0.5, 110, 8 * self._factors["samples"])
        arms = [
            arm | {"name": f"a{number}", "times": (times * (1 + number / 100)).tolist()}
            for number in range(self._factors["arms"])
        ]
        self.study, self.path = replace(study, designs={"d": arms}), folder / "study.toml"
        folder.mkdir()
        popdesign.save(self.study, self.path)

    def schedules(self, rows: int) -> Path:
        shape = rows * self._factors["candidates"], 8 * self._factors["samples"]
        path = self.folder / f"schedules{rows}.csv"
        if not path.exists():
            times = np.sort(np.random.default_rng(0).uniform(0.5, 110, shape)).round(2)
            pd.DataFrame(times).add_prefix("t").to_csv(path, index_label="candidate")
        return path

    def candidates(self, rows: int) -> popdesign.Candidates:
        return popdesign.read_candidates(self.study, self.schedules(rows), arm="a0")

    @cached_property
    def data(self) -> Path:
        path = self.folder / "data.csv"
        popdesign.write_data(self.study, popdesign.simulate(self.study), path)
        return path


class Feature(NamedTuple):
    """`command` follows the study file, with {data}, {schedules} and {folder} filled in."""

    name: str
    command: str
    job: Callable[[Case, Any], object]  # given the case and its candidates
    candidates: int = 0


def _information(method: str) -> Feature:
    def job(case: Case, _: Any) -> object:
        return popdesign.information(case.study, method=method, tolerance=_ROUGH).rse

    return Feature(f"information, `{method}`", f"evaluate --method {method} {_TOLERANCE}", job)


_TOLERANCE, _BLOCK = f"--tolerance {_ROUGH}", "--method fo-block"
_LISTED = "--candidates {schedules} --arm a0"
FEATURES = (
    *map(_information, ("fo-block", "fo", "exact")),
    Feature(
        "compare",
        f"evaluate {_TOLERANCE}",
        lambda c, _: str(popdesign.compare(c.study, "d", _ROUGH)),
    ),
    Feature(
        "rank, `fo-block`",
        f"rank {_LISTED} {_BLOCK}",
        lambda c, listed: popdesign.rank(c.study, listed, "fo-block"),
        2000,
    ),
    Feature(
        "rank, `exact`",
        f"rank {_LISTED} {_TOLERANCE}",
        lambda c, listed: popdesign.rank(c.study, listed, "exact", _ROUGH),
        5,
    ),
    Feature(
        "optimize, `fo-block`",
        f"optimize {_BLOCK} --time-range 0,120",
        lambda c, _: popdesign.optimize(c.study, "d", "fo-block", time_range=(0, 120)),
    ),
    Feature(
        "weights, `fo-block`",
        f"weights {_LISTED} {_BLOCK}",
        lambda c, listed: popdesign.optimal_weights(c.study, listed, "fo-block"),
        100,
    ),
    Feature(
        "batch, `fo-block`",
        f"batch {_LISTED} {_BLOCK} --output {{folder}}/rows.parquet",
        lambda c, listed: popdesign.batch(
            c.study, listed, c.folder / "batch.parquet", "fo-block", restart=True
        ),
        2000,
    ),
    Feature(
        "report",
        f"report {_TOLERANCE} --sensitivity none --output {{folder}}/report.html",
        lambda c, _: popdesign.write_report(
            c.study, c.folder / "report.html", tolerance=_ROUGH, sensitivity="none"
        ),
    ),
    Feature(
        "sensitivity, `fo-block`",
        f"sensitivity {_LISTED} {_BLOCK}",
        lambda c, listed: popdesign.sensitivity(c.study, listed, "fo-block"),
        5,
    ),
    Feature(
        "sample size",
        f"sample-size --require rse(CL)<=3 {_TOLERANCE}",
        lambda c, _: popdesign.sample_size(c.study, "d", ["rse(CL)<=3"], tolerance=_ROUGH),
    ),
    Feature(
        "power, `fo-block`",
        f"power --effect CL --null 0.14 {_BLOCK}",
        lambda c, _: popdesign.power(c.study, "d", "CL", "fo-block", null=0.14),
    ),
    Feature(
        "paediatric precision, `fo-block`",
        f"paediatric {_BLOCK}",
        lambda c, _: popdesign.paediatric_precision(c.study, method="fo-block"),
    ),
    Feature(
        "shrinkage",
        f"shrinkage {_TOLERANCE}",
        lambda c, _: popdesign.shrinkage(c.study, tolerance=_ROUGH),
    ),
    Feature(
        "windows, `fo-block`",
        f"windows {_BLOCK}",
        lambda c, _: popdesign.sampling_windows(c.study, method="fo-block"),
    ),
    Feature(
        "simulate", "simulate --output {folder}/new.csv", lambda c, _: popdesign.simulate(c.study)
    ),
    Feature(
        "objective, `exact`",
        "objective {data} --tolerance 0.1",
        lambda c, _: popdesign.objective(c.study, c.data, tolerance=0.1),
    ),
    Feature(
        "fit, `focei`",
        "fit {data} --method focei",
        lambda c, _: popdesign.fit(c.study, c.data, "focei"),
    ),
)


class _Compiling(event.Listener):
    """Stops the cap's clock while Numba compiles or loads, and adds up that time."""

    def __init__(self) -> None:
        self.seconds = self._depth = self._left = 0.0

    def on_start(self, _event: event.Event) -> None:
        if not self._depth:
            self._left = signal.setitimer(signal.ITIMER_REAL, 0)[0]
            self.seconds -= time.process_time()
        self._depth += 1

    def on_end(self, _event: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.process_time()
            signal.setitimer(signal.ITIMER_REAL, self._left)


def _once(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def _capped(job: Callable[[], object], cap: float) -> float:
    try:
        signal.setitimer(signal.ITIMER_REAL, cap)
        with event.install_listener("numba:compiler_lock", _Compiling()) as compiling:
            return _once(job) - compiling.seconds
    except TimeoutError:
        return math.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _time_up(*_: object) -> None:
    raise TimeoutError


def _in_python(feature: Feature, case: Case, cap: float = _CAP) -> float:
    """The least of a few runs, or infinity."""
    listed = case.candidates(feature.candidates) if feature.candidates else None
    times = [_capped(lambda: feature.job(case, listed), cap)]
    while sum(times) < 0.1 and len(times) < 5:
        times.append(_capped(lambda: feature.job(case, listed), cap))
    return min(times)


def _as_a_command(feature: Feature, case: Case) -> float:
    places = {"folder": case.folder, "data": "{data}" in feature.command and case.data}
    places["schedules"] = feature.candidates and case.schedules(feature.candidates)
    name, *options = (word.format(**places) for word in feature.command.split())
    start = sum(os.times()[2:4])
    command = [sys.executable, "-m", "popdesign", name, case.path, *options]
    subprocess.run(command, capture_output=True, check=True)
    return sum(os.times()[2:4]) - start


def _growth(feature: Feature, cases: dict[str, Case]) -> Measurement:
    """The command runs at the usual size, and at the slowest size that met the cap."""
    usual = min(_in_python(feature, cases[""], 10 * _CAP) for _ in ("imports", "warm"))
    sizes = [grown for grown in GROWTHS if feature.candidates or grown != "candidates"]
    times = {grown: _in_python(feature, cases[grown], max(_CAP, 2 * usual)) for grown in sizes}
    ratios = [
        f"{grown} {seconds / usual:.1f}"
        if seconds < math.inf
        else f"{grown} over {max(_CAP / usual, 2):.0f}"
        for grown, seconds in times.items()
    ]
    slowest = max(sizes, key=lambda grown: times[grown] if times[grown] < math.inf else 0)
    small, large = (_as_a_command(feature, cases[grown]) for grown in ("", slowest))
    remark = f"Times longer: {', '.join(ratios)}. Command {small:.1f} s; {slowest} {large:.1f} s"
    return Measurement(feature.name, 1, usual, "Ten times longer at most", remark=remark)


def _generated(folder: Path) -> Iterator[Measurement]:
    """In an empty cache, so that a first call compiles its model. The kernels are loaded before."""
    studies = list(filter(has_first_order, map(generated_study, range(_GENERATED))))
    for method in reversed(FIRST_ORDER):
        for name in ("warfarin", "hcv"):
            popdesign.information(popdesign.load(DESIGNS / f"{name}.toml"), method=method)
        with patch.dict(os.environ, POPDESIGN_CACHE=str(folder)):
            for call in ("first call", "warm"):
                times = [
                    _once(lambda s=study, m=method: popdesign.information(s, method=m).rse)
                    for study in studies
                ]
                worst = max(range(len(times)), key=times.__getitem__)
                remark = f"Worst {times[worst]:.2g} s: {studies[worst].title}"
                job = f"{len(studies)} generated studies, `{method}`, {call}, median"
                yield Measurement(job, 1, statistics.median(times), "", remark=remark)


def measurements() -> Iterator[Measurement]:
    os.environ["POPDESIGN_THREADS"] = "1"
    with TemporaryDirectory() as folder:
        yield from _generated(Path(folder, "cache"))
        signal.signal(signal.SIGALRM, _time_up)
        cases = {grown: Case(Path(folder, f"case {grown}"), grown) for grown in ("", *GROWTHS)}
        for feature in FEATURES:
            yield _growth(feature, cases)
