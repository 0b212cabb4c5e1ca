"""The largest input that is accepted. Past these, the refusal comes before any costly work."""

from popdesign.runtime.errors import StudyError

STUDY_FILE_BYTES = 10_000_000
TABLE_FILE_BYTES = 200_000_000
TABLE_CELLS = 20_000_000
WRITTEN_ROWS = 2_000_000
MODEL_CHARACTERS = 50_000
NESTING = 100
STATES = 60
GRAPH_NODES = 300_000  # operations of a model and its derivatives
PARAMETERS = 200
RANDOM_EFFECTS = 40
SAMPLES = 1_000
FIRST_ORDER_ENTRIES = 24_000_000  # samples squared times quantities: 1.5 GB
DOSES = 100_000
SEGMENTS = 1_000
ARMS = 1_000
SUBSETS = 5_000_000
SUBSET_TIMES = 40_000_000


def at_most(limit: int, count: float, what: str, remedy: str) -> None:
    """Refuse `count` of `what` if that is past `limit`."""
    if count > limit:
        shown = f"{count:,}" if count < 1e15 else "too many"
        raise StudyError(f"{shown} {what}; the limit is {limit:,}. {remedy}")
