"""Reports and batches, each timed as a whole process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
from distributed import LocalCluster
from pyarrow.csv import CSVWriter, WriteOptions

from benchmarks.harness import DESIGNS, Measurement

WARFARIN = DESIGNS / "warfarin.toml"
GRID = "0.25,0.5,1,2,4,6,12,24,36,48,72,120"
SCREENING = ("--effort", 0.0001)
POOL = (0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 30, 36, 48, 60, 72, 84, 96, 108, 120)


def _run(*arguments: object) -> tuple[float, str]:
    """A command's time on two threads, and its largest memory."""
    command = [sys.executable, "-m", "popdesign", *map(str, arguments)]
    environment = os.environ | {"POPDESIGN_THREADS": "2"}
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, f"{peak / 1e6:,.0f} MB"


def _batch(folder: Path, rows: int, samples: int, *options: object) -> tuple[float, str]:
    """Of random schedules, from CSV to Parquet."""
    generator, table = np.random.default_rng(0), folder / "candidates.csv"
    names = ["candidate", *(f"t{number + 1}" for number in range(samples))]
    schema = pa.schema([(name, pa.float64() if name[0] == "t" else pa.int64()) for name in names])
    with CSVWriter(table, schema, write_options=WriteOptions(quoting_style="none")) as writer:
        for numbers in np.array_split(np.arange(rows), -(-rows // 100_000)):
            times = generator.permuted(np.tile(POOL, (len(numbers), 1)), axis=1)[:, :samples]
            writer.write_table(pa.table([numbers, *np.sort(times).T], schema=schema))
    return _run("batch", WARFARIN, "--candidates", table, "-o", folder / "rows.parquet", *options)


def _reports(folder: Path) -> Iterator[Measurement]:
    report = "report", WARFARIN, "--output", folder / "report.html"
    _run(*report)
    for job, more in (("3 designs", ()), ("220 candidates", ("--choose", 3, "--from", GRID))):
        yield Measurement(f"The full warfarin report, {job}", 2, _run(*report, *more)[0], "10 s")


def _batches(folder: Path) -> Iterator[Measurement]:
    _batch(folder, 100, 4, "--method", "exact,fo-block")
    for rows, target in (
        (10**6, "10 s, under 1 GB"),
        (10**7, "ten times that, in the same memory"),
    ):
        seconds, memory = _batch(folder, rows, 8, "--method", "fo-block")
        job = f"{rows:,} candidates by `fo-block`, CSV to Parquet"
        yield Measurement(job, 2, seconds, target, remark=memory)
    seconds, memory = _batch(folder, 200, 4)
    job = "200 four-sample candidates by `exact`, default effort"
    yield Measurement(job, 2, seconds, "60 s for 10,000", remark=memory)
    on_threads, memory = _batch(folder, 10_000, 4, *SCREENING)
    job = "10,000 of them, screened with `--effort 0.0001`"
    yield Measurement(job, 2, on_threads, "60 s", remark=memory)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        on_dask = _batch(folder, 10_000, 4, *SCREENING, "--scheduler", cluster.scheduler_address)[0]
    remark = f"{on_dask / on_threads:.2f} times two threads"
    yield Measurement("The same on two Dask workers", 2, on_dask, "within 25%", remark=remark)


def measurements() -> Iterator[Measurement]:
    with TemporaryDirectory() as folder:
        yield from _reports(Path(folder))
        yield from _batches(Path(folder))
