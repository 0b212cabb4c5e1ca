"""Remake the example outputs in reports/: python scripts/remake_reports.py"""

from pathlib import Path

import screen_batch
import sensitivity_report

if __name__ == "__main__":
    for script in (sensitivity_report, screen_batch):
        script.main(Path(__file__).parents[1] / "reports")
