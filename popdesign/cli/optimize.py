"""The commands that search for designs."""

import tomllib
from typing import Annotated, Any, NamedTuple

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.groups import Accuracy, CandidateOptions, Doubts, with_groups
from popdesign.cli.output import close_progress, print_json
from popdesign.cli.parsing import numbers
from popdesign.cli.saving import Saving
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Table, as_text


def _toml_keys(lines: list[str] | None) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(lines or ()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StudyError(f"--set is not TOML: {error}. Write, for example, budget=5000.") from None


def _search_value(key: str, given: Any) -> Any:
    """One number stands for itself, and several for a list."""
    if key not in ("time_range", "grid", "samples", "fixed_times", "clinic_hours"):
        return given
    found = numbers(given, f"--{key.replace('_', '-')}")
    return found[0] if len(found) == 1 and key in ("grid", "samples") else found


class SearchOptions(NamedTuple):
    time_range: options.TimeRange = None
    grid: Annotated[
        str | None, typer.Option(help="A step, or the allowed times, as in 0.5,1,2,4.")
    ] = None
    min_spacing: Annotated[
        float | None, typer.Option(help="The least time between samples, and after a dose.")
    ] = None
    criterion: options.StatedCriterion = None
    keys: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any key of the search table, as in TOML."),
    ] = None

    def keywords(self, **others: Any) -> dict[str, Any]:
        """The keys of a search table that were given."""
        from popdesign.study import values as check
        from popdesign.study.search import Search

        given = self._asdict() | others
        stated = _toml_keys(given.pop("keys"))
        check.refuse_unknown_keys(stated, check.keys_of(Search))
        return stated | {k: _search_value(k, v) for k, v in given.items() if v is not None}


@with_groups
def optimize(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    method: options.Method = "exact",
    space: SearchOptions,
    samples: Annotated[str | None, typer.Option(help="How many, or a range as in 2,8.")] = None,
    fixed_times: Annotated[str | None, typer.Option(help="Times that are always taken.")] = None,
    clinic_hours: Annotated[str | None, typer.Option(help="Hours of the day, as in 8,17.")] = None,
    total_subjects: Annotated[int | None, typer.Option(help="To share among the arms.")] = None,
    require: options.Require = None,
    minimize: Annotated[str | None, typer.Option(help="samples, subjects or cost.")] = None,
    doubts: Doubts,
    starts: Annotated[int, typer.Option(help="How many starting designs.")] = 8,
    saving: Saving,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Find the best design. Options replace the keys of the design's search table."""
    saving.check()
    loaded = popdesign.load(study)
    times = {"samples": samples, "fixed_times": fixed_times, "clinic_hours": clinic_hours}
    aims = {"total_subjects": total_subjects, "require": require, "minimize": minimize}
    given = space.keywords(**times, **aims) | doubts.keywords(loaded) | accuracy._asdict()
    best = popdesign.optimize(loaded, design, method, starts=starts, **given)
    saving.show_and_save(best, as_json)


@with_groups
def weights(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    listed: CandidateOptions,
    method: options.Method = "exact",
    criterion: options.CriterionName = "D",
    subjects: Annotated[int | None, typer.Option(help="How many to share out.")] = None,
    doubts: Doubts,
    saving: Saving,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Share the subjects among candidate schedules in the best way."""
    saving.check()
    loaded = popdesign.load(study)
    candidates, given = listed.of(loaded, design), doubts.keywords(loaded) | accuracy._asdict()
    best = popdesign.optimal_weights(
        loaded, candidates, method, criterion=criterion, subjects=subjects, **given
    )
    saving.show_and_save(best, as_json)


@with_groups
def curve(
    study: options.StudyFile,
    *,
    design: options.DesignName = None,
    samples: Annotated[str | None, typer.Option(help="The numbers to try, as in 3,4,6,8.")] = None,
    method: options.Method = "exact",
    space: SearchOptions,
    prior: options.Prior = None,
    accuracy: Accuracy,
    as_json: options.Json = False,
) -> None:
    """Show the best efficiency that each number of samples can reach."""
    given = space.keywords() | accuracy._asdict()
    stated = given.pop("samples", None)
    counts = stated if samples is None else numbers(samples, "--samples")
    loaded = popdesign.load(study)
    table = popdesign.efficiency_curve(loaded, design, counts, method, prior=prior, **given)
    close_progress()
    if as_json:
        print_json({"method": method, "curve": table.to_dict("records")})
    else:
        notes = dict.fromkeys(filter(None, table["note"]))
        print(as_text([Table.of_columns(table.drop(columns="note")), "\n".join(notes)]))
