"""Screen warfarin schedules at three absorption rates: python scripts/screen_batch.py [FOLDER]"""

import sys
from pathlib import Path

import popdesign

ROOT = Path(__file__).parents[1]


def main(folder: Path) -> None:
    study = popdesign.load(ROOT / "designs" / "warfarin.toml")
    candidates = popdesign.subsets(study, "rich", [0.5, 2, 6, 24, 120], choose=4)
    scenarios = popdesign.scenario_grid({"ka": [0.5, 1, 2]})
    methods = ["exact", "fo-block"]
    print(popdesign.batch(study, candidates, folder / "batch.csv", methods, scenarios=scenarios))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
