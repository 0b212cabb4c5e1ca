"""What every test shares."""

import os
from functools import cache
from pathlib import Path

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and slow the rest

DESIGNS = Path(__file__).parents[1] / "designs"


@pytest.fixture(scope="session")
def example():
    """Loads a study of designs/ by its stem."""
    import popdesign

    return cache(lambda name: popdesign.load(DESIGNS / f"{name}.toml"))
