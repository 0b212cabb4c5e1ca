"""The command that evaluates one design."""

from typing import Annotated

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.output import show


def evaluate(
    study: options.StudyFile,
    design: options.DesignName = None,
    method: Annotated[
        str | None, typer.Option(help="exact, fo or fo-block; by default all, compared.")
    ] = None,
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    weak: options.Weak = 0.5,
    disagreement: options.Disagreement = 1.25,
    as_json: options.Json = False,
) -> None:
    """Predict how precisely a design estimates the model."""
    loaded = popdesign.load(study)
    if method is None:
        thresholds = {"weak": weak, "disagreement": disagreement}
        show(
            popdesign.compare(loaded, design, tolerance, seed, effort=effort, **thresholds), as_json
        )
    else:
        show(popdesign.information(loaded, design, method, tolerance, seed, effort=effort), as_json)
