"""What a batch did, tallied as its rows go by."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.runtime.tables import Block, Shown, Table, attributes
from popdesign.study.tables.results import FORMAT_VERSION, read_results

_LEADER_COLUMNS = ["scenario", "method", "candidate", "criterion"]
_MOST_SHOWN = 30


@dataclass(repr=False)
class BatchSummary(Shown):
    """`resumed` rows were kept from an interrupted run. `failed` ones hold a reason, no figures."""

    output: Path
    tolerance: float
    rows: int = 0
    resumed: int = 0
    failed: int = 0
    unconverged: int = 0
    first_error: str = ""
    _leaders: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)

    def add(self, part: pa.Table) -> None:
        """Of one scenario and one method."""
        errors = part["error"].filter(pc.not_equal(part["error"], ""))
        self.rows += len(part)
        self.failed += len(errors)
        self.unconverged += pc.sum(pc.invert(part["converged"]), min_count=0).as_py()
        if len(errors) and not self.first_error:
            self.first_error = errors[0].as_py()
        if best := pc.max(part["criterion"]).as_py():
            at = pc.index(part["criterion"], best).as_py()
            (row,) = part.select(_LEADER_COLUMNS).slice(at, 1).to_pylist()
            key = row["scenario"], row["method"]
            if best > self._leaders.setdefault(key, row)["criterion"]:
                self._leaders[key] = row

    @property
    def leaders(self) -> pd.DataFrame:
        """The highest criterion in each scenario by each method, numerical error aside."""
        return pd.DataFrame(list(self._leaders.values()), columns=_LEADER_COLUMNS)

    def read(self) -> pd.DataFrame:
        """The whole table, in memory."""
        return read_results(self.output)

    def _sentences(self) -> list[str]:
        kept = f", {self.resumed:,} of them kept from an interrupted run" if self.resumed else ""
        lines = [f"Wrote {self.rows:,} rows to {self.output}{kept}."]
        if self.unconverged:
            lines.append(
                f"{self.unconverged:,} exact rows are less precise than {self.tolerance:.2%}: see "
                "d_low and d_high. Rank the leaders to settle them, or give more effort."
            )
        if self.failed:
            lines.append(
                f"{self.failed:,} rows failed, each with its reason in the column 'error'. "
                f"The first: {self.first_error}"
            )
        return lines

    def blocks(self) -> list[Block]:
        rows = [list(row.values()) for row in self._leaders.values()]
        header = ["scenario", "method", "highest candidate", "criterion"]
        more = f"{len(rows) - _MOST_SHOWN:,} more are not shown." if len(rows) > _MOST_SHOWN else ""
        leaders: list[Block] = [Table(header, rows[:_MOST_SHOWN]), more] if rows else []
        return [*leaders, "\n".join(self._sentences())]

    def to_dict(self) -> dict[str, Any]:
        counts = attributes(self, "rows", "resumed", "failed", "unconverged")
        return {
            "format_version": FORMAT_VERSION,
            "output": str(self.output),
            **counts,
            "first_error": self.first_error,
            "leaders": list(self._leaders.values()),
        }
