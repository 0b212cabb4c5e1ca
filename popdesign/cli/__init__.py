"""The commands."""

import os

# Before NumPy loads: our matrices are small, and the threads are ours.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
