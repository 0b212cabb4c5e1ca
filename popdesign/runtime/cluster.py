"""Running independent jobs in order, on this machine's threads or on a Dask cluster."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from popdesign.runtime.errors import StudyError
from popdesign.runtime.threads import Job, Result, in_order, report_progress

Scheduler = Any  # None for threads, the address of a Dask scheduler, or a Dask client

_CONNECTING = 10  # seconds
_JOBS_A_THREAD = 4  # in flight, which bounds the memory of results that wait for their turn


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], scheduler: Scheduler = None
) -> Iterator[Result]:
    """Each job's result in the jobs' order. Jobs are drawn only as they are needed.

    For a cluster, `function`, jobs and results must pickle. `function` is sent once, so bind the
    study to it: each worker then compiles or loads the model once. A job runs on one thread, and
    runs again elsewhere if its worker dies.
    """
    if scheduler is None:
        yield from in_order(function, jobs)
        return
    with _client(scheduler) as client:
        yield from _on_cluster(function, jobs, client)


@contextmanager
def _client(scheduler: Scheduler) -> Iterator[Any]:
    """A client that was given stays open; one made from an address is closed."""
    if hasattr(scheduler, "submit") and hasattr(scheduler, "nthreads"):
        yield scheduler
        return
    try:
        from distributed import Client
    except ImportError:
        raise StudyError(
            'A scheduler needs Dask. In popdesign\'s folder, run: pip install ".[dask]"'
        ) from None
    try:
        client = Client(scheduler, timeout=_CONNECTING, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise StudyError(
            f"scheduler: cannot connect to {scheduler!r} ({error}). "
            "Give a running scheduler's address, as in tcp://localhost:8786, or a Dask client."
        ) from None
    with client:
        yield client


def _on_cluster(
    function: Callable[[Job], Result], jobs: Iterable[Job], client: Any
) -> Iterator[Result]:
    import cloudpickle

    # A task, unlike scattered data, outlives the worker that holds it. And bytes, unlike tuples,
    # are not searched by Dask for tasks of its own.
    shared = client.submit(_received, cloudpickle.dumps(function), version("popdesign"), pure=False)
    waiting: deque[Any] = deque()
    try:
        for job in jobs:
            waiting.append(client.submit(_run, shared, cloudpickle.dumps(job), pure=False))
            while len(waiting) > _JOBS_A_THREAD * _threads(client):
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())
    finally:
        for future in (*waiting, shared):
            future.release()


def _threads(client: Any) -> int:
    """Asked each time, since workers come and go."""
    with _cluster_faults():
        threads = sum(client.nthreads().values())
    if not threads:
        report_progress("Waiting for a worker to join the cluster", 0, 1)
    return max(threads, 1)


def _result(future: Any) -> Any:
    with _cluster_faults():
        return future.result()


@contextmanager
def _cluster_faults() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker:
        raise StudyError(
            "scheduler: every worker that took one job died. Give the workers more memory, and "
            "install popdesign on each."
        ) from None
    except (CancelledError, OSError) as error:
        raise StudyError(
            f"scheduler: the cluster stopped answering ({error}). Start it, and run this again."
        ) from None


def _received(function: bytes, wanted: str) -> Callable[[Any], Any]:
    if version("popdesign") != wanted:
        raise StudyError(
            f"scheduler: a worker has popdesign {version('popdesign')}, and this machine {wanted}. "
            "Install one version on all."
        )
    return pickle.loads(function)


def _run(function: Callable[[Job], Result], job: bytes) -> Result:
    """Through `in_order`, so that the job's own steps run serially as they do on threads."""
    (result,) = in_order(function, [pickle.loads(job)])
    return result
