"""Information and ranking, beside PopED where R has it (POPED_RSCRIPT, or else Rscript)."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import popdesign
from benchmarks.harness import DESIGNS, Measurement, timed

_PEER = Path(__file__).with_name("poped")
_GRID = [0.25, 0.5, 1, 2, 4, 6, 12, 24, 36, 48, 72, 120]
_CANDIDATES = 100_000


@cache
def poped(study: str, method: str) -> tuple[float, float] | None:
    """PopED's seconds and D-criterion."""
    program = shutil.which(os.environ.get("POPED_RSCRIPT", "Rscript"))
    if (
        not program
        or subprocess.run([program, "-e", "library(PopED)"], capture_output=True).returncode
    ):
        return None
    with TemporaryDirectory() as folder:
        shutil.copy(_PEER / "models.c", folder)
        command = [program, _PEER / "information.R", study, method]
        output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    seconds, criterion = map(float, output.split())
    return seconds, criterion


def _poped_seconds(study: str) -> float | None:
    peer = poped(study, "fo-block")
    return peer and peer[0]


def _load(name: str) -> popdesign.Study:
    if name != "year_of_doses":
        return popdesign.load(DESIGNS / f"{name}.toml")
    study = _load("two_compartment")
    (arm,) = study.design().arms
    doses, times = [replace(arm.doses[0], count=365)], [24 * 359 + t for t in arm.times]
    return study.with_designs(daily=[replace(arm, doses=doses, times=times)])


def _first_order(name: str, method: str, target: str) -> Measurement:
    study, peer = _load(name), poped(name, method)

    def job(seed: int) -> float:
        return popdesign.information(study, method=method, seed=seed).d_criterion

    remark = f"D {job(0):.6g}" + (f", PopED {peer[1]:.6g}" if peer else "")
    return Measurement(f"{name}, `{method}`", 1, timed(job), target, peer and peer[0], remark)


def _exact(
    name: str, design: str, target: str, threads: int = 1, tolerance: float = 0.005
) -> Measurement:
    study, converged = _load(name), []

    def job(seed: int) -> float:
        found = popdesign.information(study, design, tolerance=tolerance, seed=seed)
        converged.append(found.converged)
        return found.d_criterion

    seconds, peer = timed(job, threads), _poped_seconds(name) if name == "warfarin" else None
    remark = f"to {tolerance:.1%}; {sum(converged)} of {len(converged)} seeds converged"
    return Measurement(f"{name} `{design}`, `exact`", threads, seconds, target, peer, remark)


def _many_candidates() -> Measurement:
    study = _load("warfarin")
    times = np.sort(np.random.default_rng(0).uniform(0.25, 120, (_CANDIDATES, 8)))
    with TemporaryDirectory() as folder:
        path, header = Path(folder, "schedules.csv"), ",".join(f"t{i}" for i in range(1, 9))
        table = np.column_stack([np.arange(_CANDIDATES), times])
        np.savetxt(path, table, "%g", ",", header=f"candidate,{header}", comments="")
        candidates = popdesign.read_candidates(study, path)
    seconds = timed(lambda _: popdesign.rank(study, candidates, "fo-block").d_criterion)
    job, target = f"`rank` of {_CANDIDATES:,} by `fo-block`, each", "1,000 times faster; 1.2 µs"
    return Measurement(job, 1, seconds / _CANDIDATES, target, _poped_seconds("warfarin"))


def _exact_ranking() -> Iterator[Measurement]:
    study = _load("warfarin")
    candidates = popdesign.subsets(study, "rich", times=_GRID, choose=3)

    def job(seed: int) -> object:
        return popdesign.rank(study, candidates, seed=seed).d_criterion

    one, two = (timed(job, threads, budget=4) for threads in (1, 2))
    yield Measurement(
        "`rank` of 220 by `exact`",
        2,
        two,
        "2 s; 1.7 times one thread",
        None,
        f"{one / two:.2f} times one thread",
    )


def _process(arguments: list[object], cache_folder: str) -> float:
    start, settings = (
        time.perf_counter(),
        {"POPDESIGN_CACHE": cache_folder, "POPDESIGN_THREADS": "1"},
    )
    command = [sys.executable, "-m", "popdesign", "evaluate", *map(str, arguments)]
    subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
    return time.perf_counter() - start


def _whole_processes() -> Iterator[Measurement]:
    """In a cache of their own, so that each first time is one."""
    warfarin = DESIGNS / "warfarin.toml"
    with TemporaryDirectory() as folder:
        yield Measurement(
            "`popdesign evaluate`, first time ever", 1, _process([warfarin], folder), "60 s"
        )
        warm = statistics.median(_process([warfarin, "--seed", seed], folder) for seed in range(5))
        yield Measurement("`popdesign evaluate`, warm", 1, warm, "1.5 s, then 1 s")
        new = _process([DESIGNS / "two_compartment.toml"], folder)
        yield Measurement("`popdesign evaluate`, new model (two_compartment)", 1, new, "5 s")
        hcv = _process([DESIGNS / "hcv.toml", "--method", "fo"], folder)
        yield Measurement("hcv `fo`, compiling it and the steppers", 1, hcv, "10 s")


def measurements() -> Iterator[Measurement]:
    yield _exact("warfarin", "rich", "no slower than first order")
    yield _exact("warfarin", "rich", "half of first order", threads=2)
    yield _exact("warfarin", "sparse", "20 times first order at most")
    yield _first_order("warfarin", "fo-block", "30 times faster")
    yield _many_candidates()
    yield _first_order("two_compartment", "fo-block", "1,000 times faster")
    yield _first_order("year_of_doses", "fo-block", "cheap")
    yield _first_order("hcv", "fo-block", "200 times faster")
    yield _first_order("hcv", "fo", "200 times faster")
    yield _first_order("tmdd", "fo-block", "100 times faster")
    yield _exact("logistic", "parallel", "50 ms")
    yield from _exact_ranking()
    yield from _whole_processes()
    yield _exact("hcv", "weekly", "10 s", threads=2, tolerance=0.01)
