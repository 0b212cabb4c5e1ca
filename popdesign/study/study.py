"""A model, its parameters, what is observed, and named designs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from popdesign.language.expressions import IDENTIFIER
from popdesign.language.names import TIME, free_names, model_inputs
from popdesign.language.parser import parse_expression, parse_model
from popdesign.language.tree import Equations
from popdesign.runtime import limits
from popdesign.runtime.errors import StudyError, suggestion
from popdesign.study import values as check
from popdesign.study.agreement import check_arm
from popdesign.study.designs import Arm, Design, as_design
from popdesign.study.observations import Observation
from popdesign.study.parameters import Covariance, Parameter, check_covariances, omega_matrix
from popdesign.study.quantities import Quantity, spellings, typed_quantities
from popdesign.study.search.names import check_search
from popdesign.study.values import EMPTY, Value


@dataclass(frozen=True)
class Study(Value):
    """Everything in a study file. Nested values may be given as plain tables and lists."""

    model: str
    parameters: Mapping[str, Parameter]
    observations: Mapping[str, Observation]
    designs: Mapping[str, Design] = EMPTY
    covariances: tuple[Covariance, ...] = ()
    fixed: tuple[str, ...] = ()
    derived: Mapping[str, str] = EMPTY
    title: str = ""

    def __post_init__(self) -> None:
        for key in ("parameters", "observations", "designs", "derived"):
            _refuse_misplaced(key, getattr(self, key))
        self._set(
            model=check.text(self.model, "model"),
            parameters=check.table(self.parameters, "parameters", _parameter),
            observations=check.table(self.observations, "observations", _observation),
            designs=check.table(self.designs, "designs", as_design),
            covariances=check.build_each(Covariance, self.covariances, "covariance"),
            derived=check.table(self.derived, "derived", _derived),
            title=check.text(self.title, "title"),
        )
        self._check_parameters()
        self._check_observations()
        self._check_derived()
        self._set(fixed=check.within("fixed", self._fixed_names))
        for name, design in self.designs.items():
            check.within(f"designs.{name}", self._checked, design)
            if design.search:
                check.within(f"designs.{name}: search", check_search, self, design, design.search)

    @cached_property
    def equations(self) -> Equations:
        return parse_model(self.model)

    @cached_property
    def uses_time(self) -> bool:
        """Whether the equations mention `t`."""
        return TIME in model_inputs(self.equations)

    @property
    def static(self) -> bool:
        """Whether the model has no `t`, no states and no time to an event."""
        timed = any(o.is_event for o in self.observations.values())
        return not (self.equations.rates or self.uses_time or timed)

    @cached_property
    def defined_names(self) -> Mapping[str, None]:
        """The names that are not covariates."""
        equations = self.equations
        return dict.fromkeys((*self.parameters, *equations.variables, *equations.rates, TIME))

    @cached_property
    def model_covariates(self) -> tuple[str, ...]:
        """The covariates of the model and the derived quantities, which every arm must give."""
        return self._covariates_among(model_inputs(self.equations), list(self.derived.values()))

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """`model_covariates`, then those that only the doses of the study's designs use."""
        arms = [arm for design in self.designs.values() for arm in design.arms]
        of_arms = [name for arm in arms for name in self.covariates_of(arm)]
        return tuple(dict.fromkeys((*self.model_covariates, *of_arms)))

    def covariates_of(self, arm: Arm) -> tuple[str, ...]:
        """`model_covariates`, then those that only this arm's doses use."""
        expressions = [expression for dose in arm.doses for expression in dose.expressions]
        if not expressions:
            return self.model_covariates
        return self._covariates_among(self.model_covariates, expressions)

    def inputs_of(self, expression: str) -> tuple[str, ...]:
        """The names that an expression depends on, through the model's variables."""
        return free_names(parse_expression(expression), self.equations.variables)

    def place_of(self, name: str) -> str:
        """Where a name is first used, for messages."""
        for number, line in enumerate(self.model.splitlines(), start=1):
            if name in re.findall(IDENTIFIER, line.partition("#")[0]):
                return f"on line {number} of the model"
        users = [key for key, text in self.derived.items() if name in self.inputs_of(text)]
        return f"in derived.{users[0]}" if users else "in a dose"

    @cached_property
    def quantities(self) -> tuple[Quantity, ...]:
        """Everything that could be estimated, fixed or not, in the order of all results."""
        typed = typed_quantities(self.parameters, self.covariances, self.observations)
        return tuple(
            replace(q, fixed=True) if q.name in self.fixed else q for q in typed if not q.absent
        )

    def quantity(self, name: str) -> Quantity:
        """The quantity of this name; spaces and the order of a covariance's owners are free."""
        quantity = self._typed(name)
        return replace(quantity, fixed=quantity.name in self.fixed)

    @cached_property
    def random_effects(self) -> tuple[str, ...]:
        """The parameters that vary between subjects."""
        return tuple(name for name, p in self.parameters.items() if p.between_subjects)

    @cached_property
    def omega(self) -> np.ndarray:
        """The covariance matrix of `random_effects`."""
        return omega_matrix(self.parameters, self.covariances)

    def design(self, design: "str | Design | Any" = None) -> Design:
        """The named design, or the first; or a design given as an object, once checked."""
        if design is None:
            if not self.designs:
                raise StudyError("The study has no design. Add a [[designs.NAME]] table.")
            return next(iter(self.designs.values()))
        if not isinstance(design, str):
            return check.within("design", lambda: self._checked(as_design(design)))
        if design not in self.designs:
            raise StudyError(f"There is no design '{design}'. {suggestion(design, self.designs)}")
        return self.designs[design]

    def with_values(self, values: Mapping[str, float]) -> "Study":
        """The study with some quantities changed, each on the scale on which it was typed."""
        parameters: dict[str, Any] = dict(self.parameters)
        observations: dict[str, Any] = dict(self.observations)
        covariances: dict[Any, Any] = {c.between: c for c in self.covariances}
        for name, value in check.mapping(values, "values").items():
            quantity = self.quantity(name)
            if len(quantity.owners) == 2:
                owners, owner = covariances, quantity.owners
            else:
                owners = parameters if quantity.kind in check.keys_of(Parameter) else observations
                owner = quantity.owners[0]  # type: ignore[assignment]
            key = "value" if quantity.kind == "covariance" else quantity.kind
            owners[owner] = check.within(name, _changed, owners[owner], key, value)
        return replace(
            self,
            parameters=parameters,
            observations=observations,
            covariances=tuple(covariances.values()),
        )

    def with_designs(self, designs: Mapping[str, Any] = EMPTY, /, **named: Any) -> "Study":
        """The study with these designs added. One of the same name is replaced."""
        return replace(self, designs={**self.designs, **check.mapping(designs, "designs"), **named})

    def check_random_effects(self, occasions: int) -> None:
        by_occasion = sum(1 for p in self.parameters.values() if p.between_occasions)
        limits.at_most(
            limits.RANDOM_EFFECTS,
            len(self.random_effects) + occasions * by_occasion,
            "random effects, counting one for each occasion",
            "Remove the smallest, or merge occasions.",
        )

    @cached_property
    def _by_spelling(self) -> Mapping[str, Quantity]:
        typed = typed_quantities(self.parameters, self.covariances, self.observations)
        return {spelling: quantity for quantity in typed for spelling in spellings(quantity)}

    def _covariates_among(self, names: tuple[str, ...], expressions: list[str]) -> tuple[str, ...]:
        used = [name for text in dict.fromkeys(expressions) for name in self.inputs_of(text)]
        return tuple(n for n in dict.fromkeys((*names, *used)) if n not in self.defined_names)

    def _fixed_names(self) -> tuple[str, ...]:
        given = check.items(self.fixed, "fixed")
        return tuple(dict.fromkeys(self._typed(name).name for name in given))

    def _typed(self, name: str) -> Quantity:
        spelling = "".join(check.text(name, "A quantity's name").split())
        if spelling not in self._by_spelling:
            known = dict.fromkeys(quantity.name for quantity in self._by_spelling.values())
            raise StudyError(f"'{name}' is not a quantity of the study. {suggestion(name, known)}")
        return self._by_spelling[spelling]

    def _checked(self, design: Design) -> Design:
        for name, arm in zip(design.arm_names, design.arms, strict=True):
            check.within(f"arm {name}", check_arm, self, arm)
        return design

    def _check_parameters(self) -> None:
        if not self.parameters:
            raise StudyError("parameters: there is none. Add one, as in CL = { value = 1 }.")
        limits.at_most(limits.PARAMETERS, len(self.parameters), "parameters", "Use fewer.")
        for name in self.parameters:
            if not re.fullmatch(IDENTIFIER, name):
                raise StudyError(f"parameters: '{name}' is not a name. Use letters, digits and _.")
            if name in self.equations.variables or name in self.equations.rates or name == TIME:
                raise StudyError(
                    f"parameters.{name}: the model already gives '{name}' a meaning. Rename one."
                )
        self.check_random_effects(occasions=1)
        check.within("covariances", check_covariances, self.parameters, self.covariances)
        check.within("covariances", lambda: self.omega)

    def _check_observations(self) -> None:
        if not self.observations:
            raise StudyError("observations: there is none. Add an [observations.NAME] table.")
        known = [*self.equations.variables, *self.equations.rates]
        for name, observation in self.observations.items():
            for needed in observation.at_least or (name,):
                if needed not in known:
                    raise StudyError(
                        f"observations.{name}: '{needed}' is not a variable or state of the "
                        f"model. {suggestion(needed, known)}"
                    )

    def _check_derived(self) -> None:
        for name, expression in self.derived.items():
            for used in self.inputs_of(expression):
                if used in self.equations.rates or used == TIME:
                    raise StudyError(
                        f"derived.{name}: it changes with time, through '{used}'. "
                        "Write it in terms of parameters and covariates."
                    )
                if used in self.derived and used not in self.parameters:
                    raise StudyError(
                        f"derived.{name}: it uses the derived quantity '{used}'. "
                        f"Define '{used}' in the model, where both can use it."
                    )


def _refuse_misplaced(key: str, table: Any) -> None:
    for stray in ("fixed", "covariances"):
        if isinstance(table, Mapping) and isinstance(table.get(stray), list) and key != "designs":
            raise StudyError(f"{key}: '{stray}' does not belong here. {check.misplaced(stray)}")


def _parameter(raw: Any) -> Parameter:
    return check.build(Parameter, raw) if isinstance(raw, Mapping | Parameter) else Parameter(raw)


def _observation(raw: Any) -> Observation:
    return check.build(Observation, raw)


def _derived(raw: Any) -> str:
    parse_expression(check.text(raw, "The expression"), "expression")
    return raw


def _changed(owner: Any, key: str, value: float) -> Any:
    return replace(owner, **{key: value})
