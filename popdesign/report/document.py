"""The report: its sections in order, written as one file."""

from collections.abc import Callable, Sequence
from typing import Any

from popdesign.design.criteria import criterion_of
from popdesign.design.figures import Settings
from popdesign.design.what_if.analysis import candidates_or_design
from popdesign.fisher.comparison import checked_thresholds
from popdesign.fisher.exact import DEFAULT_TOLERANCE
from popdesign.report import sections
from popdesign.report.findings import SCENARIO_METHODS, Findings
from popdesign.report.page import Section, render
from popdesign.report.provenance import reproduction
from popdesign.report.verdict import verdict
from popdesign.runtime.files import check_place
from popdesign.study import values as check
from popdesign.study.candidates import DesignLike
from popdesign.study.files import FilePath, write_text
from popdesign.study.study import Study

SectionMaker = Callable[[Findings], Section | None]
BODY: tuple[SectionMaker, ...] = (
    verdict,
    sections.design,
    sections.precision,
    sections.directions,
    sections.ranking,
    sections.sensitivity,
)


def write_report(
    study: Study,
    output: FilePath,
    candidates: Any = None,
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    design: DesignLike = None,
    criterion: str = "D",
    sensitivity: str = "auto",
    effort: float = 1.0,
    weak: float = 0.5,
    disagreement: float = 1.25,
    extra: Sequence[SectionMaker] = (),
) -> Findings:
    """Write one HTML file about the best candidate, and return what it was written from.

    The candidates are by default the study's named designs, or `design` alone. `sensitivity` is
    the method of that section, "auto" or "none". Each of `extra` takes the findings and returns a
    further Section.
    """
    check_place(output)
    check.choice(sensitivity, "sensitivity", SCENARIO_METHODS)
    settings = Settings(criterion, tolerance, effort, seed, checked_thresholds(weak, disagreement))
    listed = candidates_or_design(study, candidates, design)
    criterion_of(study, listed.base, criterion)  # a single design would never try it
    findings = Findings(study, listed, settings, sensitivity)
    made = [section for make in (*BODY, *extra, reproduction) if (section := make(findings))]
    subtitle = "The precision that the study design is expected to give, by Fisher information."
    write_text(render(study.title or "Design report", subtitle, made), output)
    return findings
