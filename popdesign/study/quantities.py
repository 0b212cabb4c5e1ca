"""The numbers of a study that could be estimated, named by key and owner."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from popdesign.study.observations import ESTIMATED, Observation
from popdesign.study.parameters import BETWEEN_OCCASIONS, BETWEEN_SUBJECTS, Covariance, Parameter


@dataclass(frozen=True)
class Quantity:
    """`kind` is the key that was typed; `owners` are the parameters or the observation it is of."""

    name: str
    kind: str
    owners: tuple[str, ...]
    value: float
    fixed: bool = False

    @property
    def absent(self) -> bool:
        """A spread or residual term of 0 is no part of the model."""
        return self.value == 0 and self.kind not in ("value", "covariance", "correlation")


def typed_quantities(
    parameters: Mapping[str, Parameter],
    covariances: tuple[Covariance, ...],
    observations: Mapping[str, Observation],
) -> Iterator[Quantity]:
    """Every quantity that was typed, absent ones included, in the order of all results."""
    for name, parameter in parameters.items():
        yield Quantity(name, "value", (name,), parameter.value)
    yield from _owned(parameters, BETWEEN_SUBJECTS)
    for covariance in covariances:
        if covariance.value is not None:
            yield _quantity("covariance", covariance.between, covariance.value)
        if covariance.correlation is not None:
            yield _quantity("correlation", covariance.between, covariance.correlation)
    yield from _owned(parameters, BETWEEN_OCCASIONS)
    yield from _owned(observations, ESTIMATED)


def spellings(quantity: Quantity) -> set[str]:
    """The names that a user may call a quantity by, spaces aside."""
    if len(quantity.owners) == 1:
        return {quantity.name}
    return {quantity.name, _quantity(quantity.kind, quantity.owners[::-1], 0.0).name}


def _owned(
    owners: Mapping[str, Parameter | Observation], keys: tuple[str, ...]
) -> Iterator[Quantity]:
    for name, owner in owners.items():
        for key in keys:
            if getattr(owner, key) is not None:
                yield _quantity(key, (name,), getattr(owner, key))


def _quantity(kind: str, owners: tuple[str, ...], value: float) -> Quantity:
    return Quantity(f"{kind}({','.join(owners)})", kind, owners, value)
