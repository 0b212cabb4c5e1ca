"""Timing a job beside its peer."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

DESIGNS = Path(__file__).parents[2] / "designs"


class Measurement(NamedTuple):
    """`peer` is the other program's time in this run, where it is installed."""

    job: str
    threads: int
    seconds: float
    target: str
    peer: float | None = None
    remark: str = ""


def timed(job: Callable[[int], object], threads: int = 1, budget: float = 1.0) -> float:
    """The median time of warm runs. Each run gets its number, to use as a seed."""
    os.environ["POPDESIGN_THREADS"] = str(threads)
    job(0)
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        job(len(times) + 1)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
