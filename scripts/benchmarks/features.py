"""Every feature as a Python call and as a command, on a study with one design."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import popdesign

_ROUGH = 0.02  # a tolerance


class Case:
    """The design is "d" and its first arm "a0". Questions are about the first parameter."""

    def __init__(self, folder: Path, study: popdesign.Study, arms: list, factor: int = 1) -> None:
        self.folder, self.path, self._factor = folder, folder / "study.toml", factor
        named = [arm | {"name": f"a{number}"} for number, arm in enumerate(arms)]
        self.study, self._times = replace(study, designs={"d": named}), arms[0]["times"]
        self.end = 1.1 * max(max(arm["times"]) for arm in arms)
        self.name, first = next(iter(study.parameters.items()))
        self.null, self.goal = 0.93 * first.value, f"rse({self.name})<=3"
        folder.mkdir()
        popdesign.save(self.study, self.path)

    def schedules(self, rows: int) -> Path:
        shape, path = (rows * self._factor, len(self._times)), self.folder / f"schedules{rows}.csv"
        if not path.exists():
            times = np.random.default_rng(0).uniform(self._times[0], self.end, shape)
            table = pd.DataFrame(np.sort(times).round(2)).add_prefix("t")
            table.to_csv(path, index_label="candidate")
        return path

    def candidates(self, rows: int) -> popdesign.Candidates:
        return popdesign.read_candidates(self.study, self.schedules(rows), arm="a0")

    @cached_property
    def data(self) -> Path:
        path = self.folder / "data.csv"
        popdesign.write_data(self.study, popdesign.simulate(self.study), path)
        return path


class Feature(NamedTuple):
    """`command` follows the study file, with {case} and {schedules} filled in."""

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
        f"optimize {_BLOCK} --time-range 0,{{case.end}}",
        lambda c, _: popdesign.optimize(c.study, "d", "fo-block", time_range=(0, c.end)),
    ),
    Feature(
        "weights, `fo-block`",
        f"weights {_LISTED} {_BLOCK}",
        lambda c, listed: popdesign.optimal_weights(c.study, listed, "fo-block"),
        100,
    ),
    Feature(
        "batch, `fo-block`",
        f"batch {_LISTED} {_BLOCK} --output {{case.folder}}/rows.parquet",
        lambda c, listed: popdesign.batch(
            c.study, listed, c.folder / "batch.parquet", "fo-block", restart=True
        ),
        2000,
    ),
    Feature(
        "report",
        f"report {_TOLERANCE} --sensitivity none --output {{case.folder}}/report.html",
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
        f"sample-size --require {{case.goal}} {_TOLERANCE}",
        lambda c, _: popdesign.sample_size(c.study, "d", [c.goal], tolerance=_ROUGH),
    ),
    Feature(
        "power, `fo-block`",
        f"power --effect {{case.name}} --null {{case.null}} {_BLOCK}",
        lambda c, _: popdesign.power(c.study, "d", c.name, "fo-block", null=c.null),
    ),
    Feature(
        "paediatric precision, `fo-block`",
        f"paediatric --quantity {{case.name}} {_BLOCK}",
        lambda c, _: popdesign.paediatric_precision(c.study, "d", [c.name], "fo-block"),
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
        "simulate",
        "simulate --force --output {case.folder}/new.csv",
        lambda c, _: popdesign.simulate(c.study),
    ),
    Feature(
        "objective, `exact`",
        "objective {case.data} --tolerance 0.1",
        lambda c, _: popdesign.objective(c.study, c.data, tolerance=0.1),
    ),
    Feature(
        "fit, `focei`",
        "fit {case.data} --method focei",
        lambda c, _: popdesign.fit(c.study, c.data, "focei"),
    ),
)
