"""Report on the best three warfarin times: python scripts/sensitivity_report.py [FOLDER]"""

import sys
from pathlib import Path

import popdesign

ROOT = Path(__file__).parents[1]


def main(folder: Path) -> None:
    study = popdesign.load(ROOT / "designs" / "warfarin.toml")
    candidates = popdesign.subsets(study, "rich", [0.25, 1, 2, 4, 6, 24, 120], choose=3)
    findings = popdesign.write_report(study, folder / "warfarin.html", candidates)
    popdesign.write_results(findings.sensitivity.winners.round(4), folder / "sensitivity.csv")
    print(findings.sensitivity)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
