"""The command that writes a report."""

from pathlib import Path
from typing import Annotated, Any

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import Accuracy, CandidateOptions, TrialChecks, with_groups
from popdesign.cli.output import close_progress, print_json
from popdesign.runtime.errors import StudyError


@with_groups
def report(
    study: options.StudyFile,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    design: options.DesignAlone = None,
    listed: CandidateOptions,
    criterion: options.CriterionName = "D",
    sensitivity: Annotated[
        str, typer.Option(help="That section's method: exact, fo, fo-block, auto or none.")
    ] = "auto",
    validate: Annotated[
        int | None, typer.Option(metavar="N", help="Add a section on N simulated, refitted trials.")
    ] = None,
    checks: TrialChecks,
    accuracy: Accuracy,
    weak: options.Weak = 0.5,
    disagreement: options.Disagreement = 1.25,
    as_json: options.Json = False,
) -> None:
    """Write one self-contained HTML report on the best design."""
    from popdesign.report.verdict import answers

    if output.suffix.lower() not in (".html", ".htm"):
        raise StudyError(f"--output is {output}. A report is HTML, so end its name in .html.")
    if validate is None and any(checks):
        raise StudyError(
            "--precision, --null and --scheduler are for simulated trials. Add --validate N."
        )
    loaded = popdesign.load(study)
    extra = (
        [] if validate is None else [popdesign.validation_section(validate, **checks.keywords())]
    )
    given: dict[str, Any] = {"design": design, "criterion": criterion, "sensitivity": sensitivity}
    given |= {"extra": extra, "weak": weak, "disagreement": disagreement, **accuracy._asdict()}
    findings = popdesign.write_report(loaded, output, listed.of(loaded, design), **given)
    close_progress()
    verdict = {point.question: point.answer for point in answers(findings)}
    if as_json:
        print_json({"output": str(output), "design": findings.name, "verdict": verdict})
    else:
        print(*(f"{q}\n{answer}" for q, answer in verdict.items()), f"Wrote {output}.", sep="\n\n")
