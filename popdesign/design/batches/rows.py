"""The rows of a batch for some candidates. This is what a thread or a Dask worker runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from popdesign.design.figures import Columns, Settings, figures_of
from popdesign.runtime.errors import StudyError
from popdesign.study.candidate_set import Candidates
from popdesign.study.study import Study

_COLUMNS = {
    "candidate": pa.string(),
    "scenario": pa.string(),
    "method": pa.string(),
    "times": pa.list_(pa.float64()),
    **dict.fromkeys(("criterion", "d_criterion", "d_low", "d_high"), pa.float64()),
    **dict.fromkeys(("converged", "weak", "disagrees"), pa.bool_()),
    "flags": pa.string(),
    "error": pa.string(),
}


class Job(NamedTuple):
    scenario: str
    method: str
    candidates: Candidates


@dataclass(frozen=True)
class Evaluator:
    studies: Mapping[str, Study]  # by scenario
    settings: Settings

    @cached_property
    def schema(self) -> pa.Schema:
        """A scenario that sets a variance to 0 leaves that quantity's column empty."""
        quantities = (q for study in self.studies.values() for q in study.quantities)
        rses = {f"rse({q.name})": pa.float64() for q in quantities if not q.fixed}
        return pa.schema(_COLUMNS | rses)

    def __call__(self, job: Job) -> pa.Table:
        problems = job.candidates.problems
        bad = np.array(list(problems), int)
        good = np.delete(np.arange(len(job.candidates)), bad)
        parts = [(bad, {"error": list(problems.values())})] if problems else []
        parts += self._evaluated(job, good) if len(good) else ()
        table = pa.concat_tables(self._table(job, *part) for part in parts)
        order = np.concatenate([rows for rows, _ in parts])
        return table.take(np.argsort(order)) if problems else table

    def _evaluated(self, job: Job, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Columns]]:
        """Halves a group that fails, until each failure stands alone."""
        study = self.studies[job.scenario]
        try:
            yield rows, figures_of(study, job.candidates[rows], job.method, self.settings)
        except StudyError as error:
            if len(rows) == 1:
                yield rows, {"error": [str(error)]}
                return
            for half in np.array_split(rows, 2):
                yield from self._evaluated(job, half)

    def _table(self, job: Job, rows: np.ndarray, found: Columns) -> pa.Table:
        """Whatever was not found is left empty."""
        count = len(rows)
        labels = {"scenario": job.scenario, "method": job.method, "flags": "", "error": ""}
        columns: dict[str, Any] = {
            "candidate": pa.array(job.candidates.names[rows]),
            "times": _lists(job.candidates.times[rows]),
            **{name: pa.repeat(text, count) for name, text in labels.items()},
            **found,
        }
        return pa.table(
            [columns.get(field.name, pa.nulls(count, field.type)) for field in self.schema],
            schema=self.schema,
        )


def _lists(times: np.ndarray) -> pa.Array:
    taken = ~np.isnan(times)
    return pa.ListArray.from_arrays(np.append(0, taken.sum(1).cumsum()).astype("i4"), times[taken])
