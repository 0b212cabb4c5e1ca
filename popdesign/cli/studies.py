"""Commands that make study files and data sets: new, import and export."""

from pathlib import Path
from typing import Annotated

import typer

from popdesign.cli import options
from popdesign.cli.output import deliver, deliver_data


def new(
    model: Annotated[
        str | None, typer.Argument(help="Such as oral_2cpt or bolus_1cpt+emax; none lists them.")
    ] = None,
    output: options.TextOutput = None,
    force: options.Force = False,
) -> None:
    """Write a commented study file from a library model."""
    from popdesign.study.library import new_study_text

    if model is None:
        typer.echo(_library_listing())
    else:
        deliver(new_study_text(model), output, force)


def import_(
    control_stream: Annotated[Path, typer.Argument(help="A NONMEM control stream.")],
    output: options.TextOutput = None,
    force: options.Force = False,
) -> None:
    """Write a study file from a NONMEM control stream and its final estimates."""
    from popdesign.study.nonmem import nonmem_study_text

    deliver(nonmem_study_text(control_stream), output, force)


def export(
    study: options.StudyFile,
    design: options.DesignName = None,
    output: options.TextOutput = None,
    seed: Annotated[int, typer.Option(help="For covariates that are drawn.")] = 0,
    force: options.Force = False,
) -> None:
    """Write a design as a data set in NONMEM's layout, with DV left empty."""
    from popdesign.study.data.planned import design_data
    from popdesign.study.files import load

    loaded = load(study)
    deliver_data(loaded, design_data(loaded, design, seed), output, force)


def _library_listing() -> str:
    from popdesign.study.library import library_parts

    lines = [
        "A model is named ROUTE_COMPARTMENTS[_ELIMINATION][+RESPONSE], as in oral_2cpt_mm+emax."
    ]
    for kind, parts in library_parts().items():
        lines += ["", kind.capitalize(), *(f"  {name:<22}{title}" for name, title in parts.items())]
    return "\n".join(lines)
