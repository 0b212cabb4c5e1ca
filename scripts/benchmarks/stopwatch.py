"""Processor time of a feature. A job past its cap is stopped, by a timer that Windows lacks."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from numba.core import event

from benchmarks.features import Case, Feature

CAP = 1.5  # seconds


class _TimeUp(BaseException):
    """Like an interrupt, it passes every handler of errors."""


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


def once(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def _capped(job: Callable[[], object], cap: float) -> float:
    signal.signal(signal.SIGALRM, _time_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, cap)
        with event.install_listener("numba:compiler_lock", _Compiling()) as compiling:
            return once(job) - compiling.seconds
    except _TimeUp:
        return math.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _time_up(*_: object) -> None:
    raise _TimeUp


def in_python(feature: Feature, case: Case, cap: float = CAP) -> float:
    """The least of a few runs, or infinity."""
    listed = case.candidates(feature.candidates) if feature.candidates else None
    times = [_capped(lambda: feature.job(case, listed), cap)]
    while sum(times) < 0.1 and len(times) < 5:
        times.append(_capped(lambda: feature.job(case, listed), cap))
    return min(times)


def as_a_command(feature: Feature, case: Case) -> float:
    places = {"case": case, "schedules": feature.candidates and case.schedules(feature.candidates)}
    name, *options = (word.format(**places) for word in feature.command.split())
    start = sum(os.times()[2:4])
    command = [sys.executable, "-m", "popdesign", name, case.path, *options]
    subprocess.run(command, capture_output=True, check=True)
    return sum(os.times()[2:4]) - start
