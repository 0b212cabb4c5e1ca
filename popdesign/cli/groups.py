"""Options that several commands take together."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import popdesign
from popdesign.cli import options
from popdesign.cli.parsing import assignments, numbers, rses
from popdesign.runtime.errors import StudyError


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each NamedTuple parameter as options, and gathers them again."""
    groups, flat = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            groups[name] = parameter.annotation
            fields = inspect.signature(parameter.annotation).parameters.values()
            flat += [
                field.replace(default=getattr(parameter.default, field.name, field.default))
                for field in fields
            ]
        else:
            flat.append(parameter)

    @wraps(command)
    def gathered(**given: Any) -> None:
        made = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **made)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    gathered.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered


class Accuracy(NamedTuple):
    tolerance: options.Tolerance = 0.005
    seed: options.Seed = 0
    effort: options.Effort = 1.0


class CandidateOptions(NamedTuple):
    candidates: Annotated[
        Path | None, typer.Option("--candidates", help="A CSV or xlsx table of candidates.")
    ] = None
    choose: Annotated[
        int | None, typer.Option(help="Take every subset of this size of the --from times.")
    ] = None
    times: Annotated[
        str | None, typer.Option("--from", help="Times to choose from, as in 0.5,1,2,4.")
    ] = None
    arm: Annotated[
        str | None, typer.Option("--arm", help="The arm whose times change, or all.")
    ] = None
    observation: Annotated[
        str | None,
        typer.Option("--observation", help="The observation whose times change, or all."),
    ] = None

    def of(self, study: Any, design: str | None) -> Any:
        """The candidates that the options name, or None."""
        file, choose, times, *whose = self
        if (choose is None) != (times is None) or (file and times):
            raise StudyError(
                "Give either --candidates FILE, or both --choose K and --from T1,T2,..."
            )
        if file:
            return popdesign.read_candidates(study, file, design, *whose)
        if times is None:
            return None
        return popdesign.subsets(study, design, numbers(times, "--from"), choose, *whose)


class Doubts(NamedTuple):
    """Prior information, and what a design should be robust over."""

    prior: options.Prior = None
    scenarios: Annotated[
        Path | None, typer.Option("--scenarios", help="A table of values to be robust over.")
    ] = None
    models: Annotated[
        list[Path] | None, typer.Option("--model", help="Another study file to be robust over.")
    ] = None
    uncertain: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RSE", help="An uncertain quantity, as in CL=30."),
    ] = None
    draws: Annotated[
        int | None, typer.Option(help="How many draws of the uncertain quantities.")
    ] = None
    robust: Annotated[str | None, typer.Option(help="mean (of log criteria) or maximin.")] = None

    def keywords(self, study: Any) -> dict[str, Any]:
        """Only those that were given."""
        if self.scenarios and self.models:
            raise StudyError("Give either --scenarios FILE or --model FILE.")
        given = self._asdict() | {"uncertain": rses(self.uncertain, "--uncertain") or None}
        if models := given.pop("models"):
            given["scenarios"] = [study, *map(popdesign.load, models)]
        return {key: value for key, value in given.items() if value is not None}


class TrialChecks(NamedTuple):
    """What is asked of simulated trials, and where they run."""

    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RSE", help="An RSE (%) that a trial should meet; repeatable."),
    ] = None
    null: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A value of the nested model to test; repeatable."),
    ] = None
    scheduler: options.Scheduler = None

    def keywords(self) -> dict[str, Any]:
        return {
            "precision": rses(self.precision, "--precision"),
            "null": assignments(self.null, "--null"),
            "scheduler": self.scheduler,
        }
