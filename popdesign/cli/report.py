"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.fit import assignments
from popdesign.cli.output import close_progress, print_json
from popdesign.cli.rank import chosen_candidates
from popdesign.cli.validate import Null, Targets
from popdesign.runtime.errors import StudyError


def report(
    study: options.StudyFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    candidates: options.CandidatesFile = None,
    design: options.DesignAlone = None,
    choose: options.Choose = None,
    times: options.FromTimes = None,
    arm: options.ArmName = None,
    observation: options.ObservationName = None,
    criterion: options.CriterionName = "D",
    sensitivity: Annotated[
        str, typer.Option(help="That section's method: exact, fo, fo-block, auto or none.")
    ] = "auto",
    validate: Annotated[
        int | None, typer.Option(metavar="N", help="Add a section on N simulated, refitted trials.")
    ] = None,
    precision: Targets = None,
    null: Null = None,
    scheduler: options.Scheduler = None,
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    weak: options.Weak = 0.5,
    disagreement: options.Disagreement = 1.25,
    as_json: options.Json = False,
) -> None:
    """Write one self-contained HTML report on the best design."""
    from popdesign.report.verdict import answers

    if output.suffix.lower() not in (".html", ".htm"):
        raise StudyError(f"--output is {output}. A report is HTML, so end its name in .html.")
    asked = {
        "precision": assignments(precision, "--precision"),
        "null": assignments(null, "--null"),
    }
    if validate is None and (precision or null or scheduler):
        raise StudyError(
            "--precision, --null and --scheduler are for simulated trials. Add --validate N."
        )
    loaded = popdesign.load(study)
    extra = (
        []
        if validate is None
        else [popdesign.validation_section(validate, scheduler=scheduler, **asked)]
    )
    findings = popdesign.write_report(
        loaded,
        output,
        chosen_candidates(loaded, candidates, choose, times, design, arm, observation),
        tolerance,
        seed,
        design=design,
        criterion=criterion,
        sensitivity=sensitivity,
        effort=effort,
        weak=weak,
        disagreement=disagreement,
        extra=extra,
    )
    close_progress()
    verdict = {point.question: point.answer for point in answers(findings)}
    if as_json:
        print_json({"output": str(output), "design": findings.name, "verdict": verdict})
    else:
        print(*(f"{q}\n{answer}" for q, answer in verdict.items()), f"Wrote {output}.", sep="\n\n")
