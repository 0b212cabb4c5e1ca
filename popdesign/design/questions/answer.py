"""An answer that is a table and a few sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from popdesign.runtime.tables import Block, Shown, attributes, table_of

if TYPE_CHECKING:
    import pandas as pd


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
        return attributes(self, "method", *self.figures, "rows", "notes")
