"""Commands that make study files and data sets: new, import and export."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from popdesign.runtime.errors import StudyError

Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="The file to write; else standard output.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def new(
    model: Annotated[
        str | None, typer.Argument(help="Such as oral_2cpt or bolus_1cpt+emax; none lists them.")
    ] = None,
    output: Output = None,
    force: Force = False,
) -> None:
    """Write a commented study file from a library model."""
    from popdesign.study.library import new_study_text

    if model is None:
        typer.echo(_library_listing())
    else:
        deliver(new_study_text(model), output, force)


def import_(
    control_stream: Annotated[Path, typer.Argument(help="A NONMEM control stream.")],
    output: Output = None,
    force: Force = False,
) -> None:
    """Write a study file from a NONMEM control stream and its final estimates."""
    from popdesign.study.nonmem import nonmem_study_text

    deliver(nonmem_study_text(control_stream), output, force)


def export(
    study: Annotated[Path, typer.Argument(help="A study file.")],
    design: Annotated[str | None, typer.Option(help="The design; by default the first.")] = None,
    output: Output = None,
    seed: Annotated[int, typer.Option(help="For covariates that are drawn.")] = 0,
    force: Force = False,
) -> None:
    """Write a design as a data set in NONMEM's layout, with DV left empty."""
    from popdesign.study.data.files import data_text
    from popdesign.study.data.planned import design_data
    from popdesign.study.files import load

    loaded = load(study)
    deliver(data_text(loaded, design_data(loaded, design, seed)), output, force)


def _library_listing() -> str:
    from popdesign.study.library import library_parts

    lines = [
        "A model is named ROUTE_COMPARTMENTS[_ELIMINATION][+RESPONSE], as in oral_2cpt_mm+emax."
    ]
    for kind, parts in library_parts().items():
        lines += ["", kind.capitalize(), *(f"  {name:<22}{title}" for name, title in parts.items())]
    return "\n".join(lines)


def refuse_existing(output: Path | None, force: bool) -> None:
    if output and output.exists() and not force:
        raise StudyError(f"{output} already exists. Choose another name, or add --force.")


def deliver(text: str, output: Path | None, force: bool) -> None:
    from popdesign.study.files import write_text

    refuse_existing(output, force)
    if output is None:
        sys.stdout.write(text)
    else:
        write_text(text, output)
        typer.echo(f"Wrote {output}", err=True)
