"""The information of a design, by any method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from popdesign.fisher.bracket import Bracket, errors
from popdesign.fisher.exact import DEFAULT_TOLERANCE, Estimate, check_accuracy, final_estimate
from popdesign.fisher.first_order import FIRST_ORDER, design_terms, has_first_order
from popdesign.fisher.named_rules import by_rule
from popdesign.fisher.result import Information
from popdesign.population.rules import default_nodes, named_rule
from popdesign.population.trial import prepare
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("exact", *FIRST_ORDER)
_RULE_SUBJECTS = 4096


def check_method(method: str) -> None:
    check.choice(method, "method", METHODS)


def first_order_methods(study: Study) -> tuple[str, ...]:
    """Those that are defined for its outcomes."""
    return FIRST_ORDER if has_first_order(study) else ()


def _first_order(
    study: Study, design: Design, method: str, tolerance: float, seed: int
) -> Information:
    terms = design_terms(prepare(study, design), method, seed)
    if len(terms) == 1:
        return Information(study, design, method, terms[0, 0] + terms[0, 1], terms=terms[0])
    replicates = terms.sum(1)
    found = errors(Bracket(replicates, 0 * replicates, replicates[0]))
    interval = found.low, found.high
    return Information(
        study, design, method, replicates.mean(0), found.within(tolerance), interval, terms.mean(0)
    )


def from_estimate(design: Design, estimate: Estimate, tolerance: float) -> Information:
    found, bracket = estimate.errors, estimate.bracket
    return Information(
        estimate.trial.study,
        design,
        "exact",
        found.best,
        found.within(tolerance),
        (found.low, found.high),
        bracket=bracket,
        failures=estimate.failures,
    )


def _with_rule(
    default: Information, rule: str, nodes: int, subjects: int, tolerance: float, seed: int
) -> Information:
    """A named rule cannot bound its own error, so the default's interval is its yardstick."""
    assert default.bracket is not None
    squares, missing = by_rule(default.trial, rule, nodes, subjects, seed)
    identity = default.bracket.complete - missing
    usable = rule != "monte-carlo" and np.linalg.eigvalsh(identity)[0] > 0
    result = replace(default, array=identity if usable else squares, bracket=None)
    if not result.d_criterion:
        return replace(result, converged=False)
    low, high = (bound / result.d_criterion for bound in default.d_interval)
    with np.errstate(invalid="ignore"):
        drift = np.nan_to_num(result.precision.se / default.precision.se - 1)
    close = max(1 - low, high - 1, np.abs(drift).max() / 2) <= tolerance
    return replace(
        result,
        converged=bool(default.converged and close),
        interval=(min(low, 1.0), max(high, 1.0)),
    )


def information(
    study: Study,
    design: str | Design | None = None,
    method: str = "exact",
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    *,
    effort: float = 1.0,
    rule: str = "auto",
    nodes: int | None = None,
    subjects: int = _RULE_SUBJECTS,
) -> Information:
    """The Fisher information of a design: by default the study's first, by exact information.

    `effort` multiplies the limit on work. A `rule` named from "gauss-hermite",
    "adaptive-gauss-hermite" and "monte-carlo" uses `nodes` for each of `subjects` simulated ones.
    """
    check_method(method)
    check_accuracy(tolerance, effort)
    chosen = study.design(design)
    if method != "exact":
        return _first_order(study, chosen, method, tolerance, seed)
    trial = prepare(study, chosen)
    if rule == "auto":
        return from_estimate(chosen, final_estimate(trial, tolerance, seed, effort), tolerance)
    nodes = default_nodes(rule) if nodes is None else nodes
    named_rule(rule, nodes, trial.population.random)  # refuses bad settings before any work
    default = information(study, chosen, method, tolerance / 2, seed, effort=effort)
    return _with_rule(default, rule, nodes, subjects, tolerance, seed)


def convergence(
    study: Study,
    design: str | Design | None = None,
    rule: str = "adaptive-gauss-hermite",
    nodes: Sequence[int] | None = None,
    *,
    subjects: int = _RULE_SUBJECTS,
    tolerance: float = DEFAULT_TOLERANCE,
    seed: int = 0,
) -> "pd.DataFrame":
    """A named rule's D-criterion and RSEs as its nodes grow, and its error against the default."""
    import pandas as pd

    default, rows = information(study, design, "exact", tolerance / 2, seed), []
    for count in nodes or ((64, 256, 1024, 4096) if rule == "monte-carlo" else (3, 5, 9, 15)):
        found = _with_rule(default, rule, count, subjects, tolerance, seed)
        error = found.d_criterion / default.d_criterion - 1 if default.d_criterion else np.nan
        head = {"nodes": count, "d_criterion": found.d_criterion, "error": error}
        rses = {f"rse({name})": value for name, value in found.rse.items()}
        rows.append(head | {"converged": found.converged} | rses)
    return pd.DataFrame(rows)
