"""What makes one design better than another."""

from collections.abc import Callable

import numpy as np

from popdesign.fisher.precision import Precision
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Design
from popdesign.study.study import Study

# A value for each matrix. More is better, and twice the information gives twice the value.
Criterion = Callable[[Precision], np.ndarray]


def criterion_of(study: Study, design: Design, name: str) -> Criterion:
    if name.upper() != "D":
        raise StudyError(f"criterion: '{name}' is unknown. Known: D.")
    return lambda precision: precision.d_criterion
