"""Running independent jobs on threads, with progress and prompt interruption."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np

from popdesign.runtime.errors import StudyError

Job = TypeVar("Job")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]  # what is being done, how much of it, of how much

_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)
_worker = threading.local()
_NEVER = np.zeros(1, np.int64)


def thread_count() -> int:
    text = os.environ.get("POPDESIGN_THREADS")
    if not text:
        usable = getattr(os, "sched_getaffinity", None)
        return len(usable(0)) if usable else os.cpu_count() or 1
    if not text.isdecimal() or int(text) < 1:
        raise StudyError(f"POPDESIGN_THREADS is '{text}'. Set it to a whole number, 1 or more.")
    return int(text)


@contextmanager
def reporting_progress(progress: Progress) -> Iterator[None]:
    token = _progress.set(progress)
    try:
        yield
    finally:
        _progress.reset(token)


def report_progress(label: str, done: float, total: float) -> None:
    if progress := _progress.get():
        progress(label, done, total)


def stop_flag() -> np.ndarray:
    """An array whose one item turns 1 when this job's result is no longer wanted."""
    return getattr(_worker, "stop", _NEVER)


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(threads, thread_name_prefix="popdesign")


def _run(function: Callable[[Job], Result], job: Job, stop: np.ndarray) -> Result:
    _worker.stop = stop
    return function(job)


def _unless_stopped(result: Result) -> Result:
    if stop_flag()[0]:
        raise KeyboardInterrupt
    return result


def in_order(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """The jobs' results as they come, with few jobs in flight. Nested calls run serially."""
    if hasattr(_worker, "stop"):
        yield from (_unless_stopped(function(job)) for job in jobs)
        return
    threads, stop = thread_count(), np.zeros(1, np.int64)
    waiting: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            waiting.append(_pool(threads, os.getpid()).submit(_run, function, job, stop))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        stop[0] = 1
        for future in waiting:
            future.cancel()


def free_threads() -> int:
    """How many a caller can use. A job on the pool has only its own."""
    return 1 if hasattr(_worker, "stop") else thread_count()


def side_by_side(function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """For a few jobs of milliseconds. The caller takes a share, to save waking it again."""
    threads = free_threads()
    own = math.ceil(len(jobs) / threads)
    others = [_pool(threads, os.getpid()).submit(_run, function, job, _NEVER) for job in jobs[own:]]
    return [*map(function, jobs[:own]), *(future.result() for future in others)]


def run_all(function: Callable[[Job], Result], jobs: Iterable[Job], label: str) -> list[Result]:
    """Every job's result. Jobs are cut by their content, so threads never change a result."""
    jobs = list(jobs)
    results = []
    for result in in_order(function, jobs):
        results.append(result)
        report_progress(label, len(results), len(jobs))
    return results
