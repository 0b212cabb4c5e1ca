"""How often the interval of exact information holds a far costlier answer.

python scripts/trust.py seeds [FIRST LAST]       three reference designs under many seeds
python scripts/trust.py generated [FIRST LAST]   random studies, each against a costlier run
python scripts/trust.py grid [FIRST LAST]        those that an independent dense grid can reach
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from trust_check.grid import grid_criterion
from trust_check.studies import generated_study

import popdesign
from popdesign.fisher.evaluation import from_estimate
from popdesign.fisher.exact import DEFAULT_TOLERANCE, exact_estimate
from popdesign.fisher.simulated import WORK_LIMIT, Simulation
from popdesign.population.efforts import LAST_STAGE
from popdesign.population.trial import prepare

DESIGNS = Path(__file__).parents[1] / "designs"
REFERENCES = [("warfarin", "rich"), ("warfarin", "sparse"), ("sigmoid_emax", "rich")]


def default_run(study, design=None, seed=0):
    """What `information` does, keeping the effort that it took."""
    chosen, start = study.design(design), time.process_time()
    estimate = exact_estimate(prepare(study, chosen), DEFAULT_TOLERANCE, seed)
    return from_estimate(chosen, estimate, DEFAULT_TOLERANCE), estimate, time.process_time() - start


def costlier(found, usual, factor):
    """Fresh draws, more nodes, more subjects, and a search for other modes in each of them."""
    stage, subjects = (usual.stage, usual.subjects) if isinstance(usual, Simulation) else (0, 512)
    stage = min(max(stage + 1, 2), LAST_STAGE)
    estimate = Simulation(usual.trial, 10**6, stage, factor * max(subjects, 128))
    better = from_estimate(found.design, estimate, DEFAULT_TOLERANCE)
    return better.d_criterion, max(1 - better.interval[0], better.interval[1] - 1)


def judged(case, found, seconds, answer):
    row = {"case": case, "converged": bool(found.converged), "seconds": seconds}
    row["half_width"] = (found.interval[1] - found.interval[0]) / 2
    if answer:
        low, high = found.d_interval
        row |= {"held": bool(low <= answer[0] <= high), "reference_error": answer[1]}
        row["error"] = found.d_criterion / answer[0] - 1 if answer[0] else float(high > 0)
    print(json.dumps(row), file=sys.stderr, flush=True)
    return row


def generated(seeds):
    for seed in seeds:
        study = generated_study(seed)
        try:
            found, usual, seconds = default_run(study, seed=seed)
            quick = getattr(usual, "work", 0) < WORK_LIMIT / 100
            answer = found.converged and costlier(found, usual, 4 if quick else 1)
        except popdesign.ModelError as error:
            print(json.dumps({"case": f"{seed}: {error}", "converged": False}), file=sys.stderr)
            yield {"converged": False}
        else:
            yield judged(f"{seed}: {study.title}", found, seconds, answer)


def grid(seeds):
    for seed in seeds:
        study = generated_study(seed)
        if answer := grid_criterion(study):
            found, _, seconds = default_run(study, seed=seed)
            yield judged(f"{seed}: {study.title}", found, seconds, answer)


def over_seeds(seeds):
    for name, design in REFERENCES:
        study = popdesign.load(DESIGNS / f"{name}.toml")
        answer = costlier(*default_run(study, design)[:2], factor=16)
        for seed in seeds:
            found, _, seconds = default_run(study, design, seed)
            yield judged(f"{name} {design}", found, seconds, answer)


def summary(rows):
    far = rows["converged"] & (rows["error"].abs() > 3 * DEFAULT_TOLERANCE)
    both = (rows["half_width"] ** 2 + rows["reference_error"] ** 2) ** 0.5
    figures = {
        "runs": len(rows),
        "converged": rows["converged"].sum(),
        "checked": rows["held"].count(),
        "held": rows["held"].sum(),
        "within both errors": (rows["error"].abs() <= both).sum(),
        "converged, yet off by 3 tolerances": far.sum(),
        "largest error %": 100 * rows["error"].abs().max(),
        "median error of the reference %": 100 * rows["reference_error"].median(),
        "median seconds": rows["seconds"].median(),
    }
    return pd.Series(figures, dtype=float).round(3)


if __name__ == "__main__":
    check, *limits = sys.argv[1:] or ["seeds"]
    seeds = range(*map(int, limits or [100 if check == "seeds" else 200]))
    table = pd.DataFrame({"generated": generated, "grid": grid, "seeds": over_seeds}[check](seeds))
    print(
        (table.groupby("case").apply(summary).T if check == "seeds" else summary(table)).to_string()
    )
