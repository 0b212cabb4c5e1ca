"""The memory that generated programs and the kernels around them share.

A solver is a header followed by its frame, an array of packs. The frame is split into groups of
slots. Each sample also has a row of packs of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from popdesign.study.times import TIME_TOLERANCE

# Slots at the start of every frame.
ACTIVE, NOW, SWITCHED, SHIFT, AMOUNT, DURATION, STEP, STIFF, FAILED_AT, FAILURE = range(10)
CONTROL_SLOTS = 10

# The stepper's vectors in the group "work", each as long as the states. A value between its dip and
# zero is lifted to zero: one vector of dips is for inner stages, the next for the last.
START, ERROR, FLOORS, DIPS, STAGES = 0, 1, 2, 3, 5

# Slots after each stage's slopes: the share of the interval at which it lies, and whether the
# leading part's closed form is to be used. The forcing by that part follows.
SHARE, EXACT = range(2)
STAGE_SLOTS = 2

# Slots at the start of every row. Programs keep what they like after them.
TIME, OBSERVED, PRESENT, UNIFORM = range(4)
ROW_SLOTS = 4

# What FAILURE can hold.
STEP_TOO_SMALL, TOO_MANY_STEPS, NO_STEADY_STATE, TOO_MANY_PENDING, TOO_MANY_SWITCHES = range(1, 6)
SWITCH_LIMIT = 200_000
PENDING_LIMIT = 256

DOSE, SEGMENT, RESET, REPEAT, STEADY, END = range(6)
EVENT = np.dtype(
    [
        ("time", "f8"),
        ("key", "f8"),  # the time, moved a little to settle ties with samples
        ("action", "i8"),
        ("index", "i8"),  # kind of dose, segment, or how many of the next doses are repeated
        ("amount", "f8"),  # or the number of repeats
        ("duration", "f8"),  # or the rate, or the interval of repeats
    ]
)
ROW = np.dtype(
    [
        ("time", "f8"),
        ("side", "f8"),  # -1 before a dose at the same time, +1 after it
        ("observation", "i8"),
        ("restarts", "i8"),  # its time is an outcome, so it is solved apart from the others
    ]
)
ROUTE = np.dtype([(name, "i8") for name in ("program", "first", "count", "lagged", "infused")])
SAME_TIME, LEAST_TIME = TIME_TOLERANCE, 1e-200

_PROGRAMS = (
    *("setup", "initial", "switches", "closed_form", "slopes", "factor", "solve"),
    *("drivable", "amplitudes", "forcing", "driven", "leading"),
)
_ROUTINES = ("run", "stepper", "repeater", "run_once")
GROUPS = (
    *("input", "covariate", "state", "origin", "elapsed", "delay", "span", "increment"),
    *("slope", "crossing", "total", "memory", "hoisted", "factored", "amplitude", "centre"),
    *("now", "peak", "before", "change", "ratio", "sum", "work", "pending", "segments", "rows"),
)
_COUNTS = (
    *("inputs", "scores", "covariates", "observations", "totals", "cleared", "row_size"),
    *("states", "leading", "settling", "dynamic", "clocked"),  # with their derivatives
    *("value_count", "leading_values", "watched_count", "stage_size", "taylor_terms", "linear"),
    *("time_parts", "pending_size", "timeless_doses", "crossings", "periodic"),
    *("differenced", "gradient_slot"),
)
_TABLES = (
    *("routes", "readouts", "values", "value_of", "watched"),
    *("column_starts", "column_rows", "in_cycle"),
)
_BINDING = ("frame", "events", "event_count", "samples", "row_count", "segment_count", "covariance")
_PROGRESS = ("readout", "event", "pending_count", "timeless", "driven")
SOLVER = np.dtype(
    [(f"{name}_program", "i8") for name in _PROGRAMS]
    + [(f"{name}_at", "i8") for name in GROUPS]
    + [(name, "i8") for name in (*_ROUTINES, *_COUNTS, *_TABLES, *_BINDING, *_PROGRESS)]
    + [(name, "f8") for name in ("tolerance", "longest_step", "pulse_step", "pulses_until")]
)
Solver = Any  # a record of dtype SOLVER
Instruction = tuple[Any, ...]  # an operation and the numbers of earlier instructions, or a slot


class Record(NamedTuple):
    """One subject's course: an arm of a design, or a subject of a data set."""

    events: np.ndarray  # EVENT, by key, ending with END
    rows: np.ndarray  # ROW, by time
    covariates: np.ndarray  # (segments, covariates + 1), the last column being the occasion
