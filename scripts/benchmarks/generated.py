"""Every feature on generated studies, two of each kind in the generator's list."""

import math
import os
import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from trust_check.studies import KINDS, generated_study

import popdesign
from benchmarks.features import FEATURES, Case, Feature
from benchmarks.harness import DESIGNS, Measurement
from benchmarks.stopwatch import CAP, as_a_command, in_python, once
from popdesign.fisher.first_order import FIRST_ORDER, has_first_order
from popdesign.study.values import plain

_SEEDS = range(1000, 1000 + 2 * len(KINDS))


def generated_case(folder: Path, seed: int) -> Case:
    study = generated_study(seed)
    arms = [plain(arm) | {"subjects": round(arm.subjects)} for arm in study.design().arms]
    return Case(folder / str(seed), study, arms)


def _first_calls(cases: list[Case], cache: Path) -> Iterator[Measurement]:
    """In an empty cache, so that each compiles its model. The kernels are loaded before."""
    studies = [case.study for case in cases if has_first_order(case.study)]
    for method in reversed(FIRST_ORDER):
        for name in ("warfarin", "hcv"):
            popdesign.information(popdesign.load(DESIGNS / f"{name}.toml"), method=method)
        with patch.dict(os.environ, POPDESIGN_CACHE=str(cache)):
            times = [
                once(lambda s=s, m=method: popdesign.information(s, method=m)) for s in studies
            ]
        remark = f"{len(times)} studies. Longest {max(times):.2g} s"
        yield Measurement(
            f"Compiling for `{method}`", 1, statistics.median(times), "", None, remark
        )


def _spread(feature: Feature, cases: list[Case]) -> Measurement:
    """Over the studies that it applies to. The command runs on the median one."""
    times = {}
    for case in cases:
        with suppress(popdesign.StudyError):
            times[case] = in_python(feature, case)
    ranked = sorted(times, key=times.__getitem__)
    middle, over = ranked[len(ranked) // 2], list(times.values()).count(math.inf)
    command = min(as_a_command(feature, middle) for _ in ("compiling", "warm"))
    slowest = f"{over} over {CAP} s" if over else f"longest {times[ranked[-1]]:.2g} s"
    remark = f"{len(times)} studies, {slowest}. Command {command:.1f} s"
    return Measurement(feature.name, 1, times[middle], "", remark=remark)


def measurements() -> Iterator[Measurement]:
    os.environ["POPDESIGN_THREADS"] = "1"
    with TemporaryDirectory() as folder:
        cases = [generated_case(Path(folder), seed) for seed in _SEEDS]
        yield from _first_calls(cases, Path(folder, "cache"))
        for feature in FEATURES:
            yield _spread(feature, cases)
