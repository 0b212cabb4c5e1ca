"""Candidates by scenarios by methods, streamed to a table in bounded memory, and resumable."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa

from popdesign.design.batches.journal import Journal, journal_for
from popdesign.design.batches.rows import Evaluator, Job
from popdesign.design.batches.spool import Spool, chunks_of
from popdesign.design.batches.summary import BatchSummary
from popdesign.design.criteria import criterion_of
from popdesign.design.figures import Settings
from popdesign.design.scenarios import scenario_studies
from popdesign.fisher.comparison import checked_thresholds
from popdesign.fisher.evaluation import check_method
from popdesign.fisher.exact import DEFAULT_TOLERANCE, check_accuracy
from popdesign.fisher.first_order import require_first_order
from popdesign.population.trial import Trial
from popdesign.runtime.cache import digest
from popdesign.runtime.cluster import Scheduler, ordered_map
from popdesign.runtime.draws import stream
from popdesign.runtime.threads import report_progress
from popdesign.study import values as check
from popdesign.study.candidates import ArmLike, DesignLike
from popdesign.study.designs import Design
from popdesign.study.files import FilePath, dumps
from popdesign.study.study import Study
from popdesign.study.tables.results import check_output, write_parts

_JOBS = 200  # about this many, so that a kill loses little and threads finish together
_JOB_ROWS = {"exact": (1, 32), "fo": (64, 2**13), "fo-block": (64, 2**13)}
_WRITTEN_ROWS = 2**16  # at a time: a row group of a Parquet file


def batch(
    study: Study,
    candidates: Any,
    output: FilePath,
    method: str | Sequence[str] = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    scenarios: Any = None,
    criterion: str = "D",
    design: DesignLike = None,
    arm: ArmLike = None,
    observation: str | None = None,
    effort: float = 1.0,
    weak: float = 0.5,
    disagreement: float = 1.25,
    scheduler: Scheduler = None,
    restart: bool = False,
) -> BatchSummary:
    """Write a row for each scenario, method and candidate to a CSV, Parquet or xlsx file.

    An exact row is what `information` gives, within a sixth of its limit on work. A small `effort`,
    such as 1e-4, screens: each row gets a first look, and its interval says how far that got. An
    interrupted batch resumes when it is called again with the same inputs; `restart` discards what
    it had done.
    """
    settings = Settings(criterion, tolerance, effort, seed, checked_thresholds(weak, disagreement))
    evaluator = Evaluator(scenario_studies(study, scenarios), settings)
    methods = _checked_methods(study, method)
    check_output(output, inputs=(candidates, scenarios))
    with journal_for(Path(output)) as journal, TemporaryFile(dir=journal.folder) as scratch:
        spool = Spool(chunks_of(study, candidates, design, arm, observation), scratch)
        _check_settings(evaluator, next(spool.slices(1)).base)
        run = _Run(evaluator, methods, spool, journal)
        journal.begin(run.inputs(study), restart)
        return run.write(Path(output), scheduler)


def _checked_methods(study: Study, method: str | Sequence[str]) -> list[str]:
    methods = check.words(method, "method")
    for name in methods or [""]:
        check_method(name)
        if name != "exact":
            require_first_order(study, name)
    return methods


def _check_settings(evaluator: Evaluator, base: Design) -> None:
    """What would fail in every row is refused once."""
    settings = evaluator.settings
    check_accuracy(settings.tolerance, settings.effort)
    stream(settings.seed, 0)
    study = next(iter(evaluator.studies.values()))
    Trial(study, base.arms)
    criterion_of(study, base, settings.criterion)


class _Run:
    def __init__(
        self, evaluator: Evaluator, methods: list[str], spool: Spool, journal: Journal
    ) -> None:
        self.evaluator, self.methods, self.spool, self.journal = evaluator, methods, spool, journal
        self.rows_a_method = spool.count * len(evaluator.studies)
        self.total = self.rows_a_method * len(methods)

    def inputs(self, study: Study) -> Mapping[str, object]:
        """All that decides the rows, under the names by which a refusal to resume calls them."""
        settings = asdict(self.evaluator.settings)
        values = [(name, one.quantities) for name, one in self.evaluator.studies.items()]
        return {
            "popdesign version": version("popdesign"),
            "study": digest(dumps(study)),
            "candidates": self.spool.fingerprint,
            "scenario values": digest(values),
            "methods": self.methods,
            **{name: repr(value) for name, value in settings.items()},
        }

    def _jobs(self) -> Iterator[Job]:
        """Cut by the inputs alone, so that a resumed batch cuts them in the same places."""
        for scenario in self.evaluator.studies:
            for method in self.methods:
                fewest, most = _JOB_ROWS[method]
                rows = min(max(self.rows_a_method // _JOBS, fewest), most)
                yield from (Job(scenario, method, part) for part in self.spool.slices(rows))

    def _parts(self, summary: BatchSummary, scheduler: Scheduler) -> Iterator[pa.Table]:
        done = 0
        for part in self.journal.replay():
            done += 1
            summary.add(part)
            yield part
        summary.resumed = summary.rows
        for part in ordered_map(self.evaluator, islice(self._jobs(), done, None), scheduler):
            self.journal.append(part)
            summary.add(part)
            report_progress("Batch rows", summary.rows, self.total)
            yield part

    def write(self, output: Path, scheduler: Scheduler) -> BatchSummary:
        """The table grows inside the journal's folder, and is moved out when it is whole."""
        check_output(output, self.total)
        summary = BatchSummary(output, self.evaluator.settings.tolerance)
        draft = self.journal.folder / f"whole{output.suffix}"
        with closing(self._parts(summary, scheduler)) as parts:  # type: ignore[type-var]
            write_parts(_gathered(parts), draft)
        draft.replace(output)
        self.journal.discard()
        return summary


def _gathered(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = 0
    for part in parts:
        held.append(part)
        rows += len(part)
        if rows >= _WRITTEN_ROWS or len(held) >= _JOBS:
            yield pa.concat_tables(held).combine_chunks()
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held).combine_chunks()
