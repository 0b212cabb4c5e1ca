"""The commands that search for designs."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.doubts import doubts
from popdesign.cli.output import close_progress, print_json, show
from popdesign.cli.rank import chosen_candidates
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Table, as_text

TimeRange = Annotated[
    str | None, typer.Option(metavar="FROM,TO", help="When samples may be taken.")
]
MinSpacing = Annotated[
    float | None, typer.Option(help="The least time between samples, and after a dose.")
]
Grid = Annotated[str | None, typer.Option(help="A step, or the allowed times, as in 0.5,1,2,4.")]
Require = Annotated[
    list[str] | None, typer.Option(help="A precision, as in 'rse(CL) <= 15'; may be repeated.")
]
SearchKeys = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any key of the search table, as in TOML."),
]
Output = Annotated[Path | None, typer.Option(help="Write a study file with the design first.")]
Name = Annotated[str, typer.Option(help="The design's name in that file.")]


def _toml_keys(lines: list[str] | None) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(lines or ()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StudyError(f"--set is not TOML: {error}. Write, for example, budget=5000.") from None


def _search(keys: list[str] | None, **given: Any) -> dict[str, Any]:
    """The keys that were given. One number stands for itself, and several for a list."""
    from popdesign.study import values as check
    from popdesign.study.search import Search

    for key in ("time_range", "grid", "samples", "fixed_times", "clinic_hours"):
        if given.get(key) is not None:
            found = options.numbers(given[key], f"--{key.replace('_', '-')}")
            given[key] = found[0] if len(found) == 1 and key in ("grid", "samples") else found
    stated = _toml_keys(keys)
    check.refuse_unknown_keys(stated, check.keys_of(Search))
    return stated | {key: value for key, value in given.items() if value is not None}


def finish(found: Any, output: Path | None, name: str, as_json: bool) -> None:
    """The result is shown first, so that a failure to write does not lose a long search."""
    show(found, as_json)
    if output:
        found.save(output, name)


def optimize(
    study: options.StudyFile,
    design: options.DesignName = None,
    method: options.Method = "exact",
    time_range: TimeRange = None,
    grid: Grid = None,
    samples: Annotated[str | None, typer.Option(help="How many, or a range as in 2,8.")] = None,
    min_spacing: MinSpacing = None,
    fixed_times: Annotated[str | None, typer.Option(help="Times that are always taken.")] = None,
    clinic_hours: Annotated[str | None, typer.Option(help="Hours of the day, as in 8,17.")] = None,
    total_subjects: Annotated[int | None, typer.Option(help="To share among the arms.")] = None,
    criterion: options.StatedCriterion = None,
    require: Require = None,
    minimize: Annotated[str | None, typer.Option(help="samples, subjects or cost.")] = None,
    keys: SearchKeys = None,
    prior: options.Prior = None,
    scenarios: options.RobustScenarios = None,
    models: options.Models = None,
    uncertain: options.Uncertain = None,
    draws: options.Draws = None,
    robust: options.Robust = None,
    starts: Annotated[int, typer.Option(help="How many starting designs.")] = 8,
    output: Output = None,
    name: Name = "optimal",
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Find the best design. Options replace the keys of the design's search table."""
    loaded = popdesign.load(study)
    times = {"time_range": time_range, "grid": grid, "fixed_times": fixed_times}
    search = _search(
        keys, **times, samples=samples, min_spacing=min_spacing, clinic_hours=clinic_hours,
        total_subjects=total_subjects, criterion=criterion, require=require, minimize=minimize,
    )  # fmt: skip
    search |= doubts(loaded, prior, scenarios, models, uncertain, draws, robust)
    best = popdesign.optimize(
        loaded, design, method, tolerance, seed, starts=starts, effort=effort, **search
    )
    finish(best, output, name, as_json)


def weights(
    study: options.StudyFile,
    candidates: options.CandidatesFile = None,
    design: options.DesignName = None,
    choose: options.Choose = None,
    times: options.FromTimes = None,
    arm: options.ArmName = None,
    observation: options.ObservationName = None,
    method: options.Method = "exact",
    criterion: options.CriterionName = "D",
    subjects: Annotated[int | None, typer.Option(help="How many to share out.")] = None,
    prior: options.Prior = None,
    scenarios: options.RobustScenarios = None,
    models: options.Models = None,
    uncertain: options.Uncertain = None,
    draws: options.Draws = None,
    robust: options.Robust = None,
    output: Output = None,
    name: Name = "optimal",
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Share the subjects among candidate schedules in the best way."""
    loaded = popdesign.load(study)
    listed = chosen_candidates(loaded, candidates, choose, times, design, arm, observation)
    more = doubts(loaded, prior, scenarios, models, uncertain, draws, robust)
    best = popdesign.optimal_weights(
        loaded,
        listed,
        method,
        tolerance,
        seed,
        criterion=criterion,
        subjects=subjects,
        effort=effort,
        **more,
    )
    finish(best, output, name, as_json)


def curve(
    study: options.StudyFile,
    design: options.DesignName = None,
    samples: Annotated[str | None, typer.Option(help="The numbers to try, as in 3,4,6,8.")] = None,
    method: options.Method = "exact",
    time_range: TimeRange = None,
    grid: Grid = None,
    min_spacing: MinSpacing = None,
    criterion: options.StatedCriterion = None,
    keys: SearchKeys = None,
    prior: options.Prior = None,
    tolerance: options.Tolerance = 0.005,
    seed: options.Seed = 0,
    effort: options.Effort = 1.0,
    as_json: options.Json = False,
) -> None:
    """Show the best efficiency that each number of samples can reach."""
    search = _search(
        keys, time_range=time_range, grid=grid, min_spacing=min_spacing, criterion=criterion
    )
    counts = (
        search.pop("samples", None) if samples is None else options.numbers(samples, "--samples")
    )
    table = popdesign.efficiency_curve(
        popdesign.load(study),
        design,
        counts,
        method,
        tolerance,
        seed,
        prior=prior,
        effort=effort,
        **search,
    )
    close_progress()
    if as_json:
        print_json({"method": method, "curve": table.to_dict("records")})
    else:
        rows, notes = table.drop(columns="note"), dict.fromkeys(filter(None, table["note"]))
        print(as_text([Table(list(rows), list(rows.itertuples(index=False))), "\n".join(notes)]))
