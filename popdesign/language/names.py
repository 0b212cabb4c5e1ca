"""Which names an expression depends on."""

from collections.abc import Iterable, Mapping

from popdesign.language.tree import Call, Equations, Expression, Name

TIME = "t"


def free_names(
    expressions: Expression | Iterable[Expression],
    variables: Mapping[str, Expression] | None = None,
) -> tuple[str, ...]:
    """The names left once `variables` are replaced by their definitions, in order of first use."""
    variables = variables or {}
    pending = [expressions] if isinstance(expressions, Expression) else list(expressions)[::-1]
    seen: dict[str, None] = {}
    while pending:
        node = pending.pop()
        if isinstance(node, Call):
            pending.extend(reversed(node.arguments))
        elif isinstance(node, Name) and node.name not in seen:
            seen[node.name] = None
            if node.name in variables:
                pending.append(variables[node.name])
    return tuple(name for name in seen if name not in variables)


def model_inputs(equations: Equations) -> tuple[str, ...]:
    """The names that a model uses and does not define: parameters, covariates and `t`."""
    parts = (
        equations.variables,
        equations.rates,
        equations.initial,
        equations.lags,
        equations.bioavailability,
    )
    used = free_names((tree for part in parts for tree in part.values()), equations.variables)
    return tuple(name for name in used if name not in equations.rates)
