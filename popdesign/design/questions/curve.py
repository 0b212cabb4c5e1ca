"""What each further sample is worth."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from popdesign.design.optimization import optimize
from popdesign.design.optimum import Optimum
from popdesign.design.search.layouts import NoDesignError
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.runtime.threads import report_progress
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.study import Study


def _times(best: Optimum) -> tuple[float, ...]:
    """Of the first arm and observation."""
    samples = best.information.trial.courses[0].timeline.samples
    return tuple(sample.time for sample in samples if sample.observation == samples[0].observation)


def efficiency_curve(
    study: Study,
    design: str | Design | None = None,
    samples: Iterable[int] | None = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """The optimum for each number of `samples`, by default up to the design's own.

    `options` are those of `optimize`. `attrs["designs"]` holds the designs, by number of samples.
    """
    chosen = study.design(design)
    most = max(len(arm.times_of(name)) for arm in chosen.arms for name in study.observations)
    listed = range(1, max(most, 1) + 1) if samples is None else check.items(samples, "samples")
    counts = sorted({check.counting_number(count, "samples") for count in listed})
    rows, designs = list[dict[str, Any]](), {}
    for count in counts:
        try:
            best = optimize(study, chosen, method, tolerance, seed, samples=count, **options)
            designs[count] = best.design
            missed = not best.information.converged
            note = f"With {count} samples, the tolerance was not met." * missed
            rows.append({"criterion": best.criterion, "times": _times(best), "note": note})
        except NoDesignError as reason:
            rows.append({"criterion": 0.0, "times": (), "note": str(reason)})
        report_progress("Numbers of samples", len(rows), len(counts))
    if not designs:
        raise NoDesignError(rows[-1]["note"] if rows else "samples is empty. Give at least one.")
    table = pd.DataFrame(rows)
    table.insert(0, "samples", counts)
    table.insert(2, "efficiency", table["criterion"] / table["criterion"].max())
    per_sample = table["criterion"] / counts
    table.insert(3, "efficiency_per_sample", per_sample / per_sample.max())
    table.attrs["designs"] = designs
    return table
