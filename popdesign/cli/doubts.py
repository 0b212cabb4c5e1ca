"""The options for prior information and robust design, as keywords."""

from pathlib import Path
from typing import Any

import popdesign
from popdesign.cli import options
from popdesign.runtime.errors import StudyError


def _rses(items: list[str]) -> dict[str, float]:
    found = {}
    for name, _, text in (item.partition("=") for item in items):
        values = options.numbers(text.removesuffix("%"), f"--uncertain {name}")
        if len(values) != 1:
            raise StudyError(f"--uncertain {name} needs one RSE in percent, as in CL=30.")
        found[name.strip()] = values[0]
    return found


def doubts(
    study: Any,
    prior: str | None,
    table: Path | None,
    models: list[Path] | None,
    uncertain: list[str] | None,
    draws: int | None,
    robust: str | None,
) -> dict[str, Any]:
    """Only those that were given."""
    if table and models:
        raise StudyError("Give either --scenarios FILE or --model FILE.")
    given = {
        "prior": prior,
        "scenarios": [study, *map(popdesign.load, models)] if models else table,
        "uncertain": _rses(uncertain) if uncertain else None,
        "draws": draws,
        "robust": robust,
    }
    return {key: value for key, value in given.items() if value is not None}
