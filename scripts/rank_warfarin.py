"""Rank the 220 ways to choose 3 of 12 warfarin sampling times, then examine the winner."""

from pathlib import Path

import popdesign
from popdesign.cli.output import close_progress, keeping_users_informed
from popdesign.report.ranking import ranking_blocks
from popdesign.runtime.tables import as_text

TIMES = [0.25, 0.5, 1, 2, 4, 6, 12, 24, 36, 48, 72, 120]


def main() -> None:
    study = popdesign.load(Path(__file__).parents[1] / "designs" / "warfarin.toml")
    candidates = popdesign.subsets(study, "rich", times=TIMES, choose=3)
    ranking = popdesign.rank(study, candidates)
    winner = candidates[list(candidates.names).index(ranking["candidate"][0])]
    comparison = popdesign.compare(study, winner)
    close_progress()
    print(as_text(ranking_blocks(ranking, "exact", rows=5)))
    print(f"\nThe winner in detail\n\n{comparison}")


if __name__ == "__main__":
    with keeping_users_informed():
        main()
