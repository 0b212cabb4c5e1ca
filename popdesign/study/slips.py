"""What is legal in a study, but more often a slip than meant."""

from collections.abc import Iterator

from popdesign.language.names import free_names
from popdesign.language.parser import parse_expression
from popdesign.language.tree import Name
from popdesign.study.designs import Design
from popdesign.study.quantities import Quantity
from popdesign.study.study import Study

_WIDEST_LOG_SD = 2.5
_WIDEST_PROPORTIONAL_SD = 1.0


def likely_slips(study: Study, design: Design) -> list[str]:
    return [*_unused(study, design), *_percentages(study), *_one_occasion(study, design)]


def _used_names(study: Study, design: Design) -> set[str]:
    """All that the observations, states, doses and derived quantities depend on."""
    model = study.equations
    arms = [arm for one in (design, *study.designs.values()) for arm in one.arms]
    texts = {text for arm in arms for dose in arm.doses for text in dose.expressions}
    parts = model.rates, model.initial, model.lags, model.bioavailability
    trees = [
        *(Name(n) for name, o in study.observations.items() for n in o.at_least or (name,)),
        *(tree for part in parts for tree in part.values()),
        *(parse_expression(text) for text in (*texts, *study.derived.values())),
    ]
    used: set[str] = set()
    while fresh := set(free_names(trees)) - used:
        used |= fresh
        trees = [model.variables[name] for name in fresh if name in model.variables]
    return used


def _unused(study: Study, design: Design) -> Iterator[str]:
    """Other programs act on a name alone, as NONMEM does on F1 and ALAG1."""
    owners = [owner for arm in design.arms for owner in (arm, *arm.occasions)]
    covariates = [name for owner in owners for name in owner.covariates]  # type: ignore[attr-defined]
    named = dict.fromkeys((*study.parameters, *study.equations.variables, *covariates))
    used = _used_names(study, design)
    if idle := [name for name in named if name not in used]:
        yield f"Defined, but nothing observed uses it: {', '.join(idle)}."


def _widest_sd(study: Study, quantity: Quantity) -> float | None:
    if quantity.kind.startswith("proportional"):
        return _WIDEST_PROPORTIONAL_SD
    if not quantity.kind.endswith(("sd", "variance")) or len(quantity.owners) > 1:
        return None
    owners = study.observations if quantity.kind.startswith("additive") else study.parameters
    return _WIDEST_LOG_SD if owners[quantity.owners[0]].distribution == "lognormal" else None


def _percentages(study: Study) -> Iterator[str]:
    for quantity in study.quantities:
        power = 1 if quantity.kind.endswith("sd") else 2
        if (widest := _widest_sd(study, quantity)) and quantity.value > widest**power:
            yield (
                f"{quantity.name} = {quantity.value:g} is enormous. If {quantity.value:g}% was "
                f"meant, write {(quantity.value / 100) ** power:g}."
            )


def _one_occasion(study: Study, design: Design) -> Iterator[str]:
    varying = [name for name, p in study.parameters.items() if p.between_occasions]
    if varying and all(len(arm.occasions) < 2 for arm in design.arms):
        yield (
            f"Variability between occasions ({', '.join(varying)}) acts here as variability "
            "between subjects, because no arm lists two `occasions`."
        )
