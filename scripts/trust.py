"""How often the interval of exact information holds a far costlier answer.

python scripts/trust.py seeds [FIRST LAST]        three reference designs under many seeds
python scripts/trust.py generated [FIRST LAST]    random studies that have a stored reference
python scripts/trust.py references WORK [SEED ...]   stores those that no dense grid can reach

Each run also prints a line of JSON on standard error.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import gettempdir

import pandas as pd
from filelock import FileLock
from trust_check.grid import MOST_RANDOM_EFFECTS
from trust_check.references import SEEDS, Reference, read_references, write_reference
from trust_check.studies import generated_study

import popdesign
from popdesign.fisher.evaluation import from_estimate
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.fisher.simulated import Simulation
from popdesign.population.trial import prepare

DESIGNS = Path(__file__).parents[1] / "designs"
REFERENCE_DESIGNS = [("warfarin", "rich"), ("warfarin", "sparse"), ("sigmoid_emax", "rich")]
REFERENCE_SEED = 10**6


def costlier(study, design, work):
    """On draws of its own, aiming at a third of the tolerance until this much work is done."""
    chosen = study.design(design)
    estimate = Simulation(prepare(study, chosen), REFERENCE_SEED)
    while estimate.work < work / 6 and estimate.refine(DEFAULT_TOLERANCE / 3, 1e6 * work):
        pass
    while (room := work / estimate.work) > 1.2:
        estimate.grow(int(estimate.subjects * min(room, 8)))
    found = from_estimate(chosen, estimate, DEFAULT_TOLERANCE)
    return found.d_criterion, max(1 - found.interval[0], found.interval[1] - 1)


def store_references(work, seeds):
    for seed in seeds:
        study, start = generated_study(seed), time.process_time()
        if len(study.random_effects) > MOST_RANDOM_EFFECTS:
            answer = costlier(study, None, work)
            seconds = time.process_time() - start
            with FileLock(Path(gettempdir(), "popdesign-references.lock")):
                write_reference(Reference(seed, study.title, "simulation", *answer, seconds))


def judged(case, study, design, seed, answer):
    start = time.process_time()
    found = popdesign.information(study, design, seed=seed)
    low, high = found.d_interval
    row = {
        "case": case,
        "converged": bool(found.converged),
        "seconds": time.process_time() - start,
        "half_width": (found.interval[1] - found.interval[0]) / 2,
        "held": bool(low <= answer[0] <= high),
        "error": found.d_criterion / answer[0] - 1 if answer[0] else float(low > 0),
        "reference_error": answer[1],
    }
    print(json.dumps({"seed": seed, **row}), file=sys.stderr, flush=True)
    return row


def generated(seeds):
    references = read_references()
    for seed in filter(references.__contains__, seeds):
        known = references[seed]
        yield judged(known.method, generated_study(seed), None, seed, known[3:5])


def over_seeds(seeds):
    for name, design in REFERENCE_DESIGNS:
        study = popdesign.load(DESIGNS / f"{name}.toml")
        answer = costlier(study, design, 3e8)
        for seed in seeds:
            yield judged(f"{name} {design}", study, design, seed, answer)


def summary(rows):
    errors, far = rows["error"].abs(), 3 * DEFAULT_TOLERANCE
    sharp = rows["reference_error"] < rows["half_width"] / 2
    both = (rows["half_width"] ** 2 + rows["reference_error"] ** 2) ** 0.5
    figures = {
        "runs": len(rows),
        "converged": rows["converged"].sum(),
        "held": rows["held"].sum(),
        "within both errors": (rows["held"] | (errors <= both)).sum(),
        "references twice as sharp": sharp.sum(),
        "of them held": rows["held"][sharp].sum(),
        "converged, yet off by 3 tolerances": (errors[rows["converged"]] > far).sum(),
        "largest error of a converged one %": 100 * errors[rows["converged"]].max(),
        "median seconds": rows["seconds"].median(),
        "most seconds": rows["seconds"].max(),
    }
    return pd.Series(figures, dtype=float).round(3)


def main(check="seeds", *numbers):
    if check == "references":
        return store_references(float(numbers[0]), map(int, numbers[1:] or SEEDS))
    seeds = range(*map(int, numbers or [100 if check == "seeds" else len(SEEDS)]))
    table = pd.DataFrame({"generated": generated, "seeds": over_seeds}[check](seeds))
    print(table.groupby("case").apply(summary).T.assign(all=summary(table)).to_string())
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
