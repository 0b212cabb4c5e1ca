"""Costly D-criteria of the generated studies, kept by seed in references.csv.

cd scripts; python -m trust_check.references ERROR SECONDS [SEED ...]

computes those with up to three random effects by dense grids, each until its relative 95% error is
ERROR or for about SECONDS of processor time. It skips a row that is already that good or that
costly, so it can be stopped and run again. Delete a row to have it computed afresh. The stored rows
were made with `3e-4 5` for the easy studies, `7e-4 60` for the rest and `7e-4 110` for the hardest.
"""

import csv
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trust_check.dense.sampling import SPREAD
from trust_check.grid import MOST_RANDOM_EFFECTS, grid_criterion
from trust_check.studies import generated_study

STORE = Path(__file__).with_name("references.csv")
SEEDS = range(200)
_COMPILING_SEEDS = (44, 84)  # between them, they run every kernel
_WIDER_SPREADS = {111: 2.0}  # only subjects with almost no clearance tell of its residual error


class Reference(NamedTuple):
    seed: int
    title: str
    method: str
    d_criterion: float
    error: float  # the relative 95% half-width
    seconds: float


def read_references(store: Path = STORE) -> dict[int, Reference]:
    if not store.exists():
        return {}
    with store.open(newline="") as file:
        _, *rows = csv.reader(file)
    return {
        int(seed): Reference(int(seed), title, method, *map(float, numbers))
        for seed, title, method, *numbers in rows
    }


def write_reference(reference: Reference, store: Path = STORE) -> None:
    """Adds or replaces the row of its seed. The file is always whole; use one writer at a time."""
    rows = sorted((read_references(store) | {reference.seed: reference}).values())
    draft = store.with_suffix(".draft")
    with draft.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Reference._fields)
        for *labels, d_criterion, error, seconds in rows:
            writer.writerow([*labels, f"{d_criterion:.9g}", f"{error:.3g}", f"{seconds:.1f}"])
    draft.replace(store)


def compute_references(seeds: Iterable[int], error: float, seconds: float) -> None:
    for seed in _COMPILING_SEEDS:
        grid_criterion(generated_study(seed), seconds=0)
    for seed in seeds:
        study, stored = generated_study(seed), read_references().get(seed)
        # The subjects double, so a run that is out of time has used over half of it.
        settled = stored and (stored.error <= error or stored.seconds > seconds / 2)
        if settled or len(study.random_effects) > MOST_RANDOM_EFFECTS:
            continue
        start = time.process_time()
        answer = grid_criterion(study, error, seconds, spread=_WIDER_SPREADS.get(seed, SPREAD))
        reference = Reference(seed, study.title, "grid", *answer, time.process_time() - start)
        write_reference(reference)
        print(reference, flush=True)


if __name__ == "__main__":
    error, seconds, *seeds = sys.argv[1:]
    compute_references(map(int, seeds or SEEDS), float(error), float(seconds))
