"""Smooth pulses in time within the rates, which a long step from rest would leap over."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from popdesign.language.evaluate import evaluate_all
from popdesign.language.tree import Equations, Name

_TIMES = np.geomspace(1e-3, 30, 16384)  # of the record's length, as other samples may be tried
_CELLS = np.diff(_TIMES)
_ROUNDING = 1e-9
_STEP_A_WIDTH = 3.0  # a step twice as long still has a stage on the pulse
_LATER = 4.0  # times the last pulse's time, for subjects who have theirs later


class Pulses(NamedTuple):
    """No step that starts before `until` may be longer than `step`."""

    step: float = np.inf
    until: float = 0.0


def _pulses_in(rate: np.ndarray, length: float) -> Pulses:
    """A flank's width is its height over its steepest slope. A pulse has its wider flank's."""
    change, usual = np.diff(rate), np.abs(rate[np.isfinite(rate) & (_TIMES < 1)]).max(initial=0)
    noise = _ROUNDING * (np.abs(rate[1:]) + 1e-3 * usual)  # near 0 it may be a difference
    (moving,) = np.nonzero(np.isfinite(change) & (np.abs(change) > noise))
    (turns,) = np.nonzero(np.diff(change[moving] > 0))
    if not len(turns):
        return Pulses()
    flanks, sizes, tops = np.append(0, turns + 1), np.abs(change[moving]), moving[turns]
    widths = np.add.reduceat(sizes, flanks) / np.maximum.reduceat(sizes / _CELLS[moving], flanks)
    widths = np.maximum(widths[1:], widths[:-1])
    smooth = widths > 2 * _CELLS[moving[turns + 1]]  # jumps are events
    if not smooth.any():
        return Pulses()
    return Pulses(_STEP_A_WIDTH * length * widths[smooth].min(), _LATER * length * _TIMES[tops[-1]])


@np.errstate(all="ignore")
def pulses_of(
    equations: Equations, hazards: Iterable[str], values: Mapping[str, float], length: float
) -> Pulses:
    """At these parameters and covariates. No 0 among them, nor two equal states, may hide one."""
    known = {name: value or 1.0 for name, value in values.items()}
    known |= {name: 0.9**place for place, name in enumerate(equations.rates, 1)}
    trees = [*equations.rates.values(), *map(Name, hazards)]
    rates = evaluate_all(trees, {**known, "t": length * _TIMES}, equations.variables)
    found = [Pulses(), *(_pulses_in(rate, length) for rate in rates if rate.ndim)]
    return Pulses(min(one.step for one in found), max(one.until for one in found))
