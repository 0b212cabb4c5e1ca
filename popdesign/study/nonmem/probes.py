"""A program's outputs at many random points, which show what two ways of writing it share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from popdesign.language.evaluate import evaluate_all
from popdesign.language.expressions import COMPARISONS
from popdesign.study.nonmem.program import Program
from popdesign.study.nonmem.stream import Stream

POINTS = 2048

Point = Mapping[str, Any]


def random_points(program: Program, stream: Stream) -> dict[str, Any]:
    """THETAs near their values, all else spread out, and data items often on a branch point."""
    generator = np.random.default_rng(0)
    points: dict[str, Any] = {}
    for name in program.inputs:
        if name in stream.thetas:
            # Never exactly the value: at 0 or 1, formulas that differ can agree.
            points[name] = (stream.thetas[name].value or 0.1) * generator.uniform(0.8, 1, POINTS)
        elif name in stream.omega.names or name in stream.sigma.names:
            points[name] = generator.uniform(-0.5, 0.5, POINTS)
        else:
            points[name] = np.exp(generator.uniform(-2, 5, POINTS))
        if name in stream.columns.values():
            special = generator.choice([0, 1, *program.constants_beside(name, COMPARISONS)], POINTS)
            points[name] = np.where(generator.random(POINTS) < 0.6, special, points[name])
    return points


def outputs_at(program: Program, points: Point) -> np.ndarray:
    """[outputs, points]"""
    values = evaluate_all(program.outputs.values(), points, program.variables)
    return np.array([np.broadcast_to(value, POINTS) for value in values])


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether outputs are equal wherever both are finite, which each must be somewhere."""
    finite = np.isfinite(first) & np.isfinite(second)
    close = np.isclose(first[finite], second[finite], rtol=1e-8, atol=0)
    return bool(finite.any(axis=-1).all() and close.all())
