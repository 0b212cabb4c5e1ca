"""States that fall to almost nothing and come back."""

import numpy as np
import pytest
from oracle import by_scipy
from test_solvers import SATURABLE, TURNOVER, course_of, typical

import popdesign
from popdesign.fisher.exact_kernel import row_size
from popdesign.fisher.tally import Tally
from popdesign.model.derivatives import Calculus
from popdesign.model.growth import self_multiplying
from popdesign.model.system import System

NOISY = {"additive_sd": 0.1}
TUMOUR = "d/dt(x0) = -x0; d/dt(y) = (g - k * x0) * y; y(0) = 1"
VIRUS = """d/dt(y) = 1 - 0.1 * y - (t > stop) * b * y * virus; y(0) = 5
d/dt(cells) = (t > stop) * b * y * virus - cells; cells(0) = 1
d/dt(virus) = 3 * (cells - virus); virus(0) = 1"""
MARROW = """d/dt(x0) = -0.15 * x0; y = circ; prol(0) = 5; young(0) = 5; circ(0) = 5
d/dt(prol) = ktr * prol * ((1 - slope * x0) * (5 / circ)^g - 1)
d/dt(young) = ktr * (prol - young); d/dt(circ) = ktr * (young - circ)"""
TWO_COMPARTMENTS = (
    """d/dt(x0) = -vmax * x0 / (km + x0) - q * (x0 - y); d/dt(y) = q / v * (x0 - y)"""
)
BINDING = """bound = kon * x0 * r - koff * y; d/dt(x0) = -k * x0 - bound; r(0) = 1
d/dt(r) = k * (1 - r) - bound; d/dt(y) = bound - k * y"""


@pytest.mark.parametrize("kill", [0.1, 0.4, 1.5])
def test_a_tumour_regrows_from_any_depth(kill):
    t = np.array([1, 100 * kill - 2, 100 * kill + 1])
    course = course_of(TUMOUR, {"g": 1, "k": kill}, t.tolist(), error=NOISY)
    np.testing.assert_allclose(typical(course), np.exp(t + 100 * kill * np.expm1(-t)), 1e-3, 1e-9)


@pytest.mark.parametrize(
    ("model", "values", "times"),
    [
        (VIRUS, {"b": 0.5, "stop": 40}, [30, 55, 58, 60, 65]),
        (MARROW, {"ktr": 0.06, "slope": 1, "g": 0.3}, [100, 200, 300, 400, 500]),
    ],
)
def test_an_unobserved_state_comes_back(model, values, times):
    course = course_of(model, values, times, error=NOISY)
    truth = by_scipy(course, course.trial.population.inputs, [40], rtol=1e-11)
    np.testing.assert_allclose(typical(course), truth, 1e-3)


@pytest.mark.parametrize(
    ("model", "names", "count"),
    [
        (TUMOUR, "g k", 1),
        ("d/dt(x0) = -x0; d/dt(y) = k * (R0 / (1 + x0) - 1) * y; y(0) = 1", "R0 k", 1),
        (VIRUS, "b stop", 3),
        (MARROW, "ktr slope g", 3),
        (SATURABLE, "vmax km", 0),
        (TURNOVER, "k kout base c50", 0),
        (TWO_COMPARTMENTS, "vmax km q v", 0),
        (BINDING, "kon koff k", 0),
    ],
)
def test_only_what_can_multiply_is_followed_all_the_way_down(model, names, count):
    structure = course_of(model, dict.fromkeys(names.split(), 1.0)).trial.structure
    assert len(self_multiplying(System(structure, Calculus()))) == count


def test_scores_too_large_to_square_are_refused():
    trial = course_of(TUMOUR, {"g": 1, "k": 0.1}).trial
    tally = Tally(trial, rechecked=True)
    tally.add(0, 0, np.full((64, row_size(len(trial.population.names)), 8), 1e307))
    with pytest.raises(popdesign.ModelError, match="too steeply"):
        tally.summary(64)
