"""An answer that is a table and a few sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from popdesign.design.optimum import table_of
from popdesign.runtime.errors import StudyError
from popdesign.runtime.tables import Block, Shown
from popdesign.study import values as check

if TYPE_CHECKING:
    import pandas as pd


def chance(value: Any, key: str) -> float:
    if not 0 < check.number(value, key) < 1:
        raise StudyError(
            f"{key} = {value:g} is not between 0 and 1. Give a share, not a percentage."
        )
    return float(value)


@dataclass(eq=False, repr=False)
class Answer(Shown):
    """`figures` names the attributes that go with the table into JSON."""

    figures: ClassVar[tuple[str, ...]] = ()
    method: str
    rows: list[dict[str, Any]]
    notes: list[str]

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)

    def blocks(self) -> list[Block]:
        return [table_of(self.rows), "\n".join(self.notes)]

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("method", *self.figures, "rows", "notes")}
