"""The polynomials that stand for elementary and special functions, against numpy and scipy."""

import ctypes
from functools import cache

import numpy as np
import pytest
from scipy import special

from popdesign.model.emit import link
from popdesign.model.graph import Symbol, apply, constant, in_order, load
from popdesign.model.translate import complement, expit
from popdesign.population.cases import to_packs
from popdesign.population.kinds.special import arcsinh, log_gamma, normal_tail
from popdesign.runtime.cache import digest

RANDOM = np.random.default_rng(0)
POSITIVE = 10 ** RANDOM.uniform(-300, 300, 2000)
SHARES = 2 ** RANDOM.uniform(-34, -1, 1000)
CASES = {
    "exp": (lambda x: apply("exp", x), np.exp, RANDOM.uniform(-700, 709, 2000), 2e-15),
    "log": (lambda x: apply("log", x), np.log, [*POSITIVE, *(1 + SHARES), *(1 - SHARES)], 1e-15),
    "sin": (lambda x: apply("sin", x), np.sin, [0, *SHARES, *RANDOM.normal(0, 3000, 2000)], 1e-15),
    "cos": (lambda x: apply("cos", x), np.cos, [0, *SHARES, *RANDOM.normal(0, 3000, 2000)], 1e-15),
    "rough power": (
        lambda x: apply("rough_power", x, constant(-0.2)),
        lambda x: x**-0.2,
        POSITIVE,
        0.07,
    ),
    "quantile": (
        lambda x: apply("normal_quantile", x),
        special.ndtri,
        [*SHARES, *(1 - SHARES)],
        1e-9,
    ),
    "tail": (normal_tail, special.ndtr, RANDOM.uniform(-37, 9, 2000), 1e-11),
    "log gamma": (
        log_gamma,
        special.gammaln,
        [*SHARES, *10 ** RANDOM.uniform(0.5, 8, 1000)],
        1e-11,
    ),
    "arcsinh": (arcsinh, np.arcsinh, RANDOM.normal(0, 100, 2000), 1e-12),
    "expit": (expit, special.expit, RANDOM.uniform(-600, 600, 2000), 1e-14),
    "complement": (
        lambda x: complement(expit(x)),
        lambda x: special.expit(-x),
        RANDOM.uniform(-600, 600, 2000),
        1e-14,
    ),
}


def listed(result):
    numbers = {node: i for i, node in enumerate(in_order([result]))}
    leaves = {"load": lambda _: (False, 0), "constant": lambda node: (node.payload,)}
    operands = lambda n: leaves.get(n.operation, lambda n: map(numbers.get, n.arguments))(n)  # noqa: E731
    return [*((n.operation, *operands(n)) for n in numbers), ("store", True, 0, numbers[result])]


@cache
def linked():
    programs = {name: listed(case[0](load(Symbol("x")))) for name, case in CASES.items()}
    return link(digest(programs), programs)


def computed(name, values):
    program = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(linked()[1][name])
    given = to_packs(np.array(values, float)[:, None])
    found = np.empty_like(given)
    for pack, result in zip(given, found, strict=True):
        program(pack.ctypes.data, result.ctypes.data)
    return found.ravel()[: len(values)]


@pytest.mark.parametrize("name", CASES)
def test_accuracy(name):
    _, truth, values, allowed = CASES[name]
    np.testing.assert_allclose(computed(name, values), truth(np.array(values)), rtol=allowed)


@pytest.mark.parametrize("name", ["exp", "log"])
def test_the_ends_of_the_range(name):
    values = np.array([-np.inf, -1e300, -800, -1, 0, 1, 800, 1e300, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(computed(name, values), CASES[name][1](values), rtol=1e-15)
