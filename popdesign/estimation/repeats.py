"""Whether a computed value repeats, and whether its noise could reverse a comparison."""

import math
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from popdesign.estimation.objectives import objective
from popdesign.fisher.evaluation import information
from popdesign.runtime import limits
from popdesign.runtime.draws import stream
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown, Table, attributes
from popdesign.runtime.threads import report_progress, reporting_progress, thread_count
from popdesign.study import values as check
from popdesign.study.data.files import read_data
from popdesign.study.designs import Design
from popdesign.study.study import Study

OfSeed = Callable[[int], float]
_MOST_REPEATS = 100_000


@dataclass(frozen=True)
class Repeats:
    seeds: tuple[Any, ...]
    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        return self.values[0] + float(np.mean(np.subtract(self.values, self.values[0])))

    @property
    def sd(self) -> float:
        """Exactly 0 for equal values."""
        return float(np.std(np.subtract(self.values, self.values[0]), ddof=1))

    @property
    def range(self) -> float:
        return max(self.values) - min(self.values)

    def to_dict(self) -> dict[str, Any]:
        return attributes(self, "seeds", "values", "mean", "sd", "range")


@dataclass(frozen=True, repr=False)
class Reproducibility(Shown):
    """`common` and `independent` hold a second function less the first, if one was given."""

    same_seed: Repeats
    different_seeds: Repeats
    conditions: Mapping[str, Any]
    common: Repeats | None = None
    independent: Repeats | None = None
    difference: float | None = None  # the size whose chance of a wrong sign is shown

    @property
    def deterministic(self) -> bool:
        """Whether one seed always gave the same bits."""
        return self.same_seed.range == 0

    def wrong_sign(self, difference: float, draws: str = "independent") -> float:
        """The chance that a true difference of this size has the wrong sign, by normal errors."""
        if check.choice(draws, "draws", ("independent", "common")) == "common" and not self.common:
            raise StudyError("Common draws need a second point to compare with. Give `against`.")
        measured = self.common if draws == "common" else self.independent
        sd = measured.sd if measured else math.sqrt(2) * self.different_seeds.sd
        size = abs(check.number(difference, "difference"))
        return 0.5 * math.erfc(size / (sd * math.sqrt(2))) if sd else 0.0

    def _series(self) -> dict[str, Repeats]:
        names = "same_seed", "different_seeds", "common", "independent"
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def _chances(self) -> dict[str, Any]:
        size = self.common.mean if self.difference is None and self.common else self.difference
        if size is None:
            return {}
        kinds = ("independent", "common") if self.common else ("independent",)
        return {"difference": size, **{draws: self.wrong_sign(size, draws) for draws in kinds}}

    @property
    def notes(self) -> list[str]:
        notes = [
            "One seed gave the same value every time."
            if self.deterministic
            else "One seed gave different values: the calculation depends on more than its seed."
        ]
        if chances := self._chances():
            size = abs(chances.pop("difference"))
            listed = ", and ".join(f"{p:.2g} on {draws} draws" for draws, p in chances.items())
            notes.append(
                f"The chance that a difference of {size:.4g} has the wrong sign: {listed}."
            )
        elif sd := self.different_seeds.sd:
            notes.append(
                f"On independent draws, a difference under {1.645 * math.sqrt(2) * sd:.2g} has "
                "the wrong sign over 5% of the time."
            )
        if self.different_seeds.sd:
            doubt = 100 / math.sqrt(2 * len(self.different_seeds.values) - 2)
            notes.append(f"Each SD is itself uncertain by about {doubt:.0f}%.")
        return notes

    def blocks(self) -> list[Block]:
        series = self._series()
        labels = {"common": "difference, common draws", "independent": "difference, independent"}
        header = [labels.get(name, name.replace("_", " ")) for name in series]
        columns = [[f"{v:.10g}" for v in (*r.values, r.mean)] for r in series.values()]
        for column, repeats in zip(columns, series.values(), strict=True):
            column += [f"{repeats.sd:.3g}", f"{repeats.range:.3g}"]
        names = [*(str(n + 1) for n in range(len(self.same_seed.values))), "mean", "SD", "range"]
        conditions = "; ".join(f"{key}: {value}" for key, value in self.conditions.items())
        table = Table(["repeat", *header], list(zip(names, *columns, strict=True)))
        return [table, "\n".join(self.notes), f"Conditions. {conditions}"]

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: repeats.to_dict() for name, repeats in self._series().items()},
            "deterministic": self.deterministic,
            "wrong_sign": self._chances(),
            "conditions": self.conditions,
            "notes": self.notes,
        }


def _repeated(function: OfSeed, seeds: list[int], label: str) -> Repeats:
    values = []
    for seed in seeds:
        with reporting_progress(lambda *_: None):
            values.append(check.number(float(function(seed)), f"The value for seed {seed}"))
        report_progress(label, len(values), len(seeds))
    return Repeats(tuple(seeds), tuple(values))


def _less(first: Repeats, second: Repeats) -> Repeats:
    seeds = tuple(zip(first.seeds, second.seeds, strict=True))
    return Repeats(seeds, tuple(np.subtract(second.values, first.values).tolist()))


def _check_callable(value: Any, key: str, example: str) -> None:
    if not callable(value):
        raise StudyError(f"{key} = {check.shown(value)} is not a function. Write {example}")


def reproducibility(
    function: OfSeed,
    against: OfSeed | None = None,
    *,
    repeats: int = 10,
    seed: int = 0,
    difference: float | None = None,
    conditions: Mapping[str, Any] | None = None,
) -> Reproducibility:
    """Call a function of a seed again and again: with one seed, then with different ones.

    `against` is the same calculation at another point. Its difference from the first is then
    taken both on common draws (equal seeds) and on independent ones.
    """
    _check_callable(function, "function", "lambda seed: ...")
    if against is not None:
        _check_callable(against, "against", "lambda seed: ...")
    stream(seed)  # refuses a bad one
    check.optional(check.number, difference, "difference")
    if (repeats := check.counting_number(repeats, "repeats")) < 2:
        raise StudyError("repeats = 1 shows no spread. Ask for 2 or more.")
    limits.at_most(_MOST_REPEATS, repeats, "repeats", "Ask for fewer.")
    seeds = list(range(seed, seed + repeats))
    same = _repeated(function, [seed] * repeats, "Repeating one seed")
    different, pair = _repeated(function, seeds, "Trying other seeds"), []
    if against is not None:
        for others in (seeds, [number + repeats for number in seeds]):
            pair.append(_less(different, _repeated(against, others, "At the second point")))
    stated = {
        **(check.optional(check.mapping, conditions, "conditions") or {}),
        "seeds": f"{seed} to {seeds[-1]}",
        "threads": thread_count(),
        "machine": f"{platform.system()} {platform.machine()}",
        **{package: version(package) for package in ("popdesign", "numba", "numpy")},
    }
    common, independent = pair or (None, None)
    return Reproducibility(same, different, stated, common, independent, difference)


def _split(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the check, and those of the calculation."""
    own = {key: options[key] for key in options.keys() & {"repeats", "seed", "difference"}}
    return own, {key: value for key, value in options.items() if key not in own}


def objective_reproducibility(
    study: Study,
    data: Any,
    method: str = "exact",
    against: Mapping[str, float] | None = None,
    **options: Any,
) -> Reproducibility:
    """Of `objective`; `against` gives changed values. Options are those of either function."""
    (own, settings), data = _split(options), read_data(study, data)

    def at(point: Study) -> OfSeed:
        return lambda seed: objective(point, data, method, seed=seed, **settings).value

    stated = {"value": "-2 log L", "method": method, "convention": "full", **settings}
    stated |= {"data": data.fingerprint[:12], "at": {q.name: q.value for q in study.quantities}}
    changes = check.optional(check.mapping, against, "against")
    other = at(study.with_values(changes)) if changes else None
    stated |= {"against": dict(changes)} if changes else {}
    return reproducibility(at(study), other, conditions=stated, **own)


def design_reproducibility(
    study: Study,
    design: str | Design | None = None,
    method: str = "exact",
    against: str | Design | None = None,
    criterion: Callable[[Any], float] = lambda found: found.d_criterion,
    name: str | None = None,
    **options: Any,
) -> Reproducibility:
    """Of a criterion of `information`, by default D; `against` is another design."""
    _check_callable(criterion, "criterion", "lambda found: found.d_criterion")
    own, settings = _split(options)

    def of(given: str | Design | None) -> OfSeed:
        chosen = study.design(given)
        return lambda seed: criterion(information(study, chosen, method, seed=seed, **settings))

    names = {"design": design, "against": against}
    stated = {"value": name or "a design's criterion", "method": method, **settings}
    stated |= {key: given for key, given in names.items() if isinstance(given, str)}
    other = None if against is None else of(against)
    return reproducibility(of(design), other, conditions=stated, **own)
