"""A ranking in a short table and a few sentences."""

import pandas as pd

from popdesign.runtime.tables import Block, Table

_COLUMNS = ("rank", "candidate", "criterion", "d_criterion", "d_low", "d_high", "efficiency")
_BESIDE = ("least_efficiency", "rank_fo", "rank_fo-block", "flags")


def ranking_sentences(ranking: pd.DataFrame, method: str) -> list[str]:
    if not ranking["criterion"].iloc[0] > 0:
        return [
            f"By {method}, no candidate can estimate all that is asked. Evaluate one to see why."
        ]
    tied = int((ranking["rank"] == 1).sum()) - 1
    ties = (
        f" {tied} more {'ties' if tied == 1 else 'tie'} with it within numerical error."
        if tied
        else ""
    )
    lines = [f"Best by {method}: {ranking['candidate'].iloc[0]}.{ties}"]
    for other, pick in ranking.attrs.get("picks", {}).items():
        verdict = (
            "which is as good" if pick["rank"] == 1 else f"which really loses {pick['loss']:.1%}"
        )
        lines.append(f"{other} would have picked {pick['candidate']}, {verdict}.")
    if "converged" in ranking and not ranking["converged"][ranking["rank"] == 1].all():
        lines.append("Not every leader met the tolerance: see the intervals, or raise the effort.")
    return lines


def shown_rows(ranking: pd.DataFrame, rows: int) -> pd.DataFrame:
    """The best rows, and those that first order would have picked."""
    picked = ranking["picked_by"] != "" if "picked_by" in ranking else False
    return ranking[(ranking.index < rows) | picked]


def ranking_blocks(ranking: pd.DataFrame, method: str, rows: int = 10) -> list[Block]:
    table = shown_rows(ranking, rows).filter([*_COLUMNS, *_BESIDE])
    if table["criterion"].equals(table["d_criterion"]):
        table = table.drop(columns="criterion")
    left = len(ranking) - len(table)
    return [
        Table.of_columns(table),
        f"{left:,} more candidates are not shown." if left else "",
        "\n".join(ranking_sentences(ranking, method)),
    ]
