"""Fitting, and simulate-and-refit. POPDESIGN_NLMIXR2_RSCRIPT names an Rscript that has nlmixr2."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import popdesign
from benchmarks.harness import DESIGNS, Measurement, timed

THEOPHYLLINE = DESIGNS.parents[1] / "shared" / "reference" / "theophylline.csv"


def nlmixr2(data: Path) -> tuple[float | None, str]:
    """Its time in estimation alone, and a remark."""
    if not (rscript := os.environ.get("POPDESIGN_NLMIXR2_RSCRIPT")):
        return None, ""
    command = [rscript, str(Path(__file__).with_name("estimation_nlmixr2.R")), str(data)]
    path = os.pathsep.join([str(Path(rscript).parent), os.environ["PATH"]])  # for its C compiler
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PATH": path})
    seconds, whole, objective = map(float, printed.split()[-3:])
    return seconds, f", nlmixr2 {objective:.3f}; its whole warm call takes {whole:.2g} s"


def theophylline(folder: Path) -> Measurement:
    study, data = popdesign.load(DESIGNS / "theophylline.toml"), THEOPHYLLINE
    if not data.exists():
        data = folder / "simulated.csv"
        popdesign.simulate(study).to_csv(data, index=False, na_rep=".")
    seconds = timed(lambda _: popdesign.fit(study, data, "focei").se)
    objective = popdesign.fit(study, data, "focei", convention="nonmem").objective
    peer, theirs = nlmixr2(data)
    remark = f"{data.name}; objective {objective.value:.3f}{theirs}"
    job = "Theophylline by `focei`, with SEs"
    return Measurement(job, 1, seconds, "10 times faster than nlmixr2", peer, remark)


def refits() -> Measurement:
    os.environ["POPDESIGN_THREADS"] = "2"
    study = popdesign.load(DESIGNS / "warfarin.toml")
    popdesign.validate(study, "rich", 2)
    start = time.perf_counter()
    found = popdesign.validate(study, "rich", 500)
    seconds, remark = time.perf_counter() - start, f"{found.failed} failed"
    return Measurement(
        "500 warfarin refits on the exact likelihood", 2, seconds, "60 s", None, remark
    )


def measurements() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        yield theophylline(Path(folder))
    yield refits()
