"""Searching for designs, beside PopED. POPDESIGN_POPED_RSCRIPT names an Rscript that has it."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import popdesign
from benchmarks.harness import DESIGNS, Measurement, timed

GRID = [0.25, 0.5, 1, 2, 4, 6, 12, 24, 36, 48, 72, 120]


def _poped_seconds() -> float | None:
    rscript = shutil.which(os.environ.get("POPDESIGN_POPED_RSCRIPT", "Rscript"))
    if rscript is None:
        return None
    script = Path(__file__).with_name("search_poped.R")
    run = subprocess.run([rscript, script], capture_output=True, text=True)
    return None if run.returncode else float(run.stdout.split()[-2])


def _search(name: str, method: str, last: float, **options: Any) -> Callable[[int], Any]:
    study = popdesign.load(DESIGNS / f"{name}.toml")
    return lambda seed: popdesign.optimize(
        study, None, method, seed=seed, time_range=(0, last), **options
    )


def _weights() -> Callable[[int], Any]:
    study = popdesign.load(DESIGNS / "warfarin.toml")
    return lambda _: popdesign.optimal_weights(
        study, popdesign.subsets(study, None, GRID, 3), "fo-block"
    )


def _row(
    label: str, job: Callable[[int], Any], threads: int, target: str, peer: float | None = None
) -> Measurement:
    found: list[Any] = []
    seconds = timed(lambda seed: found.append(job(seed)), threads)
    logarithm = min(len(one.information.names) * np.log(one.criterion) for one in found)
    return Measurement(label, threads, seconds, target, peer, f"log det {logarithm:.4f} or more")


def measurements() -> Iterator[Measurement]:
    poped, combined = _poped_seconds(), "warfarin_combined"
    label = f"{combined}, 8 free times"
    yield _row(
        f"{label}, fo-block", _search(combined, "fo-block", 120), 1, "100 times PopED", poped
    )
    yield _row(
        f"{label}, exact", _search(combined, "exact", 120), 2, "half of PopED's first order", poped
    )
    yield _row("Weights over 220 schedules, fo-block", _weights(), 1, "100 times PFIM")
    yield _row("hcv, 12 free times, fo-block", _search("hcv", "fo-block", 28), 2, "10 s")
    robust = _search(
        "warfarin", "fo-block", 120, uncertain={"ka": 30, "V": 30, "CL": 30}, draws=200
    )
    yield _row("Robust warfarin design, 200 draws, fo-block", robust, 2, "10 s")
