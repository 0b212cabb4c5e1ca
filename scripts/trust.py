"""How often the interval of exact information holds a far costlier answer.

python scripts/trust.py generated [FIRST LAST]   random studies, each against a costlier run
python scripts/trust.py grid [FIRST LAST]        those that an independent dense grid can reach
python scripts/trust.py seeds [FIRST LAST]       three reference designs under many seeds
"""

import sys
import time
from pathlib import Path

import pandas as pd
from trust_check.grid import grid_criterion
from trust_check.studies import generated_study

import popdesign
from popdesign.fisher.exact import exact_estimate
from popdesign.fisher.precision import Precision
from popdesign.fisher.simulated import Simulation
from popdesign.population.trial import prepare

TOLERANCE = 0.005
DESIGNS = Path(__file__).parents[1] / "designs"
REFERENCES = [("warfarin", "rich"), ("warfarin", "sparse"), ("sigmoid_emax", "rich")]


def costlier(study, design=None, factor=3):
    """Fresh draws, a search for other modes in every subject, more nodes and more subjects."""
    trial = prepare(study, study.design(design))
    usual = exact_estimate(trial, TOLERANCE, seed=0)
    if isinstance(usual, Simulation):
        better = Simulation(
            trial, 10**6, min(max(usual.stage + 1, 2), 6), max(factor * usual.subjects, 1024)
        )
    else:
        better = Simulation(trial, 10**6, 2, 4096)
    criterion = Precision.of(better.errors.best[None]).d_criterion[0]
    return criterion, max(1 - better.errors.low, better.errors.high - 1)


def trial_row(label, study, design, seed, reference):
    start = time.process_time()
    found = popdesign.information(study, design, seed=seed)
    row = {"case": label, "converged": found.converged, "seconds": time.process_time() - start}
    if answer := reference(found):
        low, high = found.d_interval
        row |= {"held": low <= answer[0] <= high, "reference_error": answer[1]}
        row["error"] = (
            found.d_criterion / answer[0] - 1 if answer[0] else float(found.d_criterion > 0)
        )
    print(row, file=sys.stderr, flush=True)
    return row


def generated(seeds):
    for seed in seeds:
        study = generated_study(seed)
        yield trial_row(
            f"{seed}: {study.title}",
            study,
            None,
            0,
            lambda found: found.converged and costlier(found.study),
        )


def grid(seeds):
    for seed in seeds:
        study = generated_study(seed)
        if answer := grid_criterion(study):
            yield trial_row(f"{seed}: {study.title}", study, None, 0, lambda _, known=answer: known)


def over_seeds(seeds):
    for name, design in REFERENCES:
        study = popdesign.load(DESIGNS / f"{name}.toml")
        answer = costlier(study, design, factor=16)
        for seed in seeds:
            yield trial_row(f"{name} {design}", study, design, seed, lambda _, known=answer: known)


def summary(rows):
    checked = rows.dropna(subset="held")
    return pd.Series(
        {
            "runs": len(rows),
            "converged": rows["converged"].sum(),
            "checked": len(checked),
            "held": checked["held"].sum(),
            "converged but off by 3 tolerances": (
                rows["converged"] & (rows["error"].abs() > 3 * TOLERANCE)
            ).sum(),
            "largest error %": 100 * rows["error"].abs().max(),
            "median reference error %": 100 * rows["reference_error"].median(),
            "median seconds": rows["seconds"].median(),
        }
    )


if __name__ == "__main__":
    check, *limits = sys.argv[1:] or ["seeds"]
    seeds = range(*map(int, limits or [100 if check == "seeds" else 200]))
    table = pd.DataFrame({"generated": generated, "grid": grid, "seeds": over_seeds}[check](seeds))
    print(
        (table.groupby("case").apply(summary).T if check == "seeds" else summary(table))
        .round(3)
        .to_string()
    )
