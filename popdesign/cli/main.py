"""The `popdesign` command. Commands import what is heavy only when they run."""

import gc
import os
import sys

import typer

from popdesign.cli import (
    batch,
    evaluate,
    fit,
    optimize,
    questions,
    rank,
    report,
    sensitivity,
    studies,
    validate,
)
from popdesign.cli.output import keeping_users_informed
from popdesign.runtime.errors import StudyError

BAD_INPUT, INTERRUPTED = 2, 130

app = typer.Typer(
    help="Design population studies by exact and first-order Fisher information.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    evaluate.evaluate,
    rank.rank,
    optimize.optimize,
    optimize.weights,
    optimize.curve,
    questions.sample_size,
    questions.power,
    questions.paediatric,
    questions.shrinkage,
    questions.windows,
    sensitivity.sensitivity,
    report.report,
    batch.batch,
    fit.fit,
    fit.objective,
    fit.contrast,
    validate.simulate,
    validate.validate,
    validate.repeat,
    studies.new,
    studies.import_,
    studies.export,
):
    app.command(_command.__name__.strip("_").replace("_", "-"))(_command)


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with keeping_users_informed():
            app(prog_name="popdesign")
    except StudyError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # do not wait for threads, which may be compiling or blocked
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
    finally:
        gc.freeze()  # spares the collection at exit
