"""Systems that are hard to solve, against scipy, closed forms and differences."""

import math

import numpy as np
import pytest
from oracle import by_scipy, derivative_errors, predicted, random_inputs
from scipy.special import gammainc, lambertw

import popdesign
from popdesign import ModelError, Study
from popdesign.language.parser import parse_model
from popdesign.model.pulses import pulses_of
from popdesign.population import readouts
from popdesign.population.cases import to_packs
from popdesign.population.predictions import predict
from popdesign.population.trial import prepare

TIMES = [0.01, 0.2, 1, 3.3, 8, 25, 70]
ORAL = "d/dt(x0) = -ka * x0; d/dt(y) = ka * x0 - k * y"
SATURABLE = "d/dt(x0) = -vmax * x0 / (km + x0); y = x0"


def study_of(model, values, times=TIMES, dose=(), error=None):
    """The first two parameters are random."""
    parameters = {
        name: {"value": value} | ({"variance": 0.1} if i < 2 else {})
        for i, (name, value) in enumerate(values.items())
    }
    doses = [{"amount": 100, "into": "x0", **dict(dose)}] if "x0" in model else []
    arm = {"subjects": 20, "times": times, "doses": doses}
    return Study(model, parameters, {"y": error or {"proportional_sd": 0.1}}, {"d": [arm]})


def course_of(*arguments, **settings):
    study = study_of(*arguments, **settings)
    return prepare(study, study.design()).courses[0]


def typical(course):
    return predicted(course, course.trial.population.inputs[None]).mean[0]


def check(course, method, breaks=(), **settings):
    inputs, allowed = course.trial.population.inputs, 1e-4 if method == "stepper" else 2e-7
    assert course.trial.moments.method == method
    np.testing.assert_allclose(
        typical(course), by_scipy(course, inputs, breaks, **settings), allowed
    )
    assert max(derivative_errors(course, inputs, step=2e-5)) < 2e-5


def chain(length, rate="ktr"):
    links = [f"d/dt(x{i}) = {rate} * (x{i - 1} - x{i})" for i in range(1, length)]
    return "\n".join([f"d/dt(x0) = -{rate} * x0", *links, ""])


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 0.1])
def test_equal_and_nearly_equal_rates(gap):
    course, t = course_of(ORAL, {"ka": 0.5 + gap, "k": 0.5}), np.array(TIMES)
    exact = 100 * (0.5 + gap) * np.exp(-0.5 * t) * (-np.expm1(-gap * t) / gap if gap else t)
    np.testing.assert_allclose(typical(course), exact, rtol=1e-9)
    assert max(derivative_errors(course, course.trial.population.inputs, 2e-5)) < 1e-6


def test_information_is_smooth_through_equal_rates():
    studies = [study_of(ORAL, {"ka": 0.5 + gap, "k": 0.5}, TIMES[:5]) for gap in (-1e-5, 0, 1e-5)]
    below, at, above = (popdesign.information(study, method="fo").array for study in studies)
    np.testing.assert_allclose(at, (below + above) / 2, rtol=1e-6)


THREE = """
d/dt(x0) = -ka * x0
d/dt(y) = ka * x0 - (k + k12 + k13) * y + k21 * x2 + k31 * x3
d/dt(x2) = k12 * y - k21 * x2
d/dt(x3) = k13 * y - k31 * x3
"""


@pytest.mark.parametrize(
    "rates",
    [
        (1.3, 0.2, 0.5, 0.3, 0.1, 0.02),
        (1.3, 0.2, 0.5, 0.3, 0.1, 0.3),  # twin peripheral compartments
        (50, 1e-3, 900, 300, 1e-3, 1e-4),
        (1.3, 0.2, 1e-9, 0.2, 1e-9, 0.2),  # a triple root
        (0.3, 1e-12, 0.5, 0.3, 0.1, 0.02),
    ],
)
@pytest.mark.parametrize("dose", [{}, {"duration": 2, "every": 4, "count": 3}])
def test_three_compartments(rates, dose):
    values = dict(zip(("ka", "k", "k12", "k21", "k13", "k31"), rates, strict=True))
    check(course_of(THREE, values, dose=dose), "modes")


@pytest.mark.parametrize(
    "model",
    [
        "d/dt(x0) = -a * x0 - b * y; d/dt(y) = b * x0 - a * y",
        "d/dt(x0) = b * (y - x0) - a * x0; d/dt(x1) = b * (x0 - x1); d/dt(y) = b * (x1 - y)",
    ],
)
def test_complex_eigenvalues(model):
    check(course_of(model, {"a": 0.05, "b": 1.1}), "modes")


@pytest.mark.parametrize(("length", "method"), [(4, "modes"), (10, "modes"), (30, "exponential")])
def test_transit_chains_keep_their_digits_from_the_start(length, method):
    model = chain(length) + f"d/dt(y) = ktr * x{length - 1} - k * y"
    course, t = course_of(model, {"ktr": 1.2, "k": 0.2}), np.array(TIMES)
    exact = 100 * np.exp(-0.2 * t) * 1.2**length * gammainc(length, t)
    assert course.trial.moments.method == method
    np.testing.assert_allclose(typical(course), exact, rtol=1e-8)
    assert max(derivative_errors(course, course.trial.population.inputs, 2e-5)) < 1e-6


def test_a_root_of_a_state_that_leaves_zero_slowly():
    model = chain(8) + "d/dt(y) = ktr * x7^power / (1 + x7^power) - k * y"
    check(course_of(model, {"ktr": 1.2, "k": 0.2, "power": 1.5}, TIMES[1:]), "stepper")


@pytest.mark.parametrize("km", [50, 5, 0.5])
def test_saturable_elimination_far_below_the_peak(km):
    t = np.array([1, 10, 20, 22, 30, 45])
    course = course_of(SATURABLE, {"vmax": 5, "km": km}, t.tolist())
    exact = km * lambertw(100 / km * np.exp((100 - 5 * t) / km)).real
    np.testing.assert_allclose(typical(course), exact, rtol=5e-4)


def test_a_state_that_falls_with_the_one_feeding_it():
    model = "d/dt(x0) = -ka * x0; d/dt(y) = ka * x0 - vmax * y / (km + y)"
    check(course_of(model, {"ka": 0.7, "vmax": 50, "km": 10}), "stepper")


def test_a_state_that_runs_out():
    course = course_of("d/dt(x0) = -k * sqrt(max(x0, 0)); y = x0 + b", {"k": 1, "b": 1})
    exact = np.maximum(10 - np.array(TIMES) / 2, 0) ** 2 + 1
    np.testing.assert_allclose(typical(course), exact, rtol=1e-4)


def test_a_state_that_leaves_zero_downwards():
    model = chain(8) + "d/dt(y) = -k * x7 / (1 + x7) - k * y"
    check(course_of(model, {"ktr": 1.2, "k": 0.2}, TIMES[1:]), "stepper")


DRIVEN = """
d/dt(y) = kout * (10 * (1 + 3 / (1 + (c50 / x1)^2)) - y); y(0) = 10
d/dt(x0) = -ka * x0; lag(x0) = delay
d/dt(x1) = made + ka * x0 - (k + q) * x1 + back * x2; d/dt(x2) = q * x1 - back * x2
"""
DRIVING = {"ka": 1.5, "delay": 0.1, "k": 0.3, "q": 0.6, "back": 0.2, "made": 0.5, "kout": 0.05}


@pytest.mark.parametrize(
    ("changes", "times", "dose"),
    [
        ({}, TIMES, {}),
        ({}, [100], {"duration": 2, "every": 12, "count": 8}),
        ({}, [0, 5], {"every": 24, "steady_state": True}),
        ({"ka": 0.3, "q": 1e-12, "made": 1e-9}, TIMES, {}),  # equal rates, so no closed form
        ({"ka": 90, "k": 40, "made": 1e-9, "c50": 3}, [40], {}),  # one brief peak
        ({"kout": 1.4}, [900], {}),  # stiff once the drug has settled
    ],
)
def test_a_linear_part_that_drives_the_rest(changes, times, dose):
    course = course_of(DRIVEN, DRIVING | {"c50": 20} | changes, times, dose)
    inputs = course.trial.population.inputs
    assert course.solver(course.trial.moments)["driven_program"]
    np.testing.assert_allclose(typical(course), by_scipy(course, inputs, past=20), 1e-5)
    assert max(derivative_errors(course, inputs, step=2e-4)) < 2e-5


def test_driven_steps_agree_with_whole_ones_and_ignore_other_lanes(monkeypatch):
    course = course_of(DRIVEN, DRIVING | {"c50": 20}, dose={"every": 12, "count": 5})
    inputs = random_inputs(course, 64, spread=3)
    driven, shuffled = predicted(course, inputs), predicted(course, np.roll(inputs, 3, 0))
    np.testing.assert_array_equal(np.roll(driven.gradient, 3, 0), shuffled.gradient)
    header = course.trial.moments._header.copy()
    header["driven_program"] = 0
    monkeypatch.setattr(course.trial.moments, "_header", header)
    whole = predicted(course, inputs)
    assert (driven.mean != whole.mean).any()
    np.testing.assert_allclose(driven.mean, whole.mean, rtol=1e-5)
    np.testing.assert_allclose(driven.gradient, whole.gradient, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("arm", "kon"), [(0, 50), (3, 50), (0, 1e5)])
def test_stiff_binding(example, arm, kon):
    study = example("tmdd").with_values({"kon": kon})
    course = prepare(study, study.design()).courses[arm]
    (inputs,) = random_inputs(course, 1)
    found, move = predicted(course, inputs[None]), np.zeros(len(inputs))
    move[:10] = 1e-3 * np.random.default_rng(0).normal(size=10)
    above, below = (np.log(by_scipy(course, inputs + m, rtol=1e-8)) for m in (move, -move))
    np.testing.assert_allclose(found.mean[0], (above + below) / 2, atol=1e-4)
    np.testing.assert_allclose(
        found.gradient[0, :, :10] @ move[:10], (above - below) / 2, 1e-3, 1e-6
    )


def test_second_derivatives_of_a_stiff_system():
    model = "d/dt(x0) = -k * x0 - on * (x0^2 - kd * y); d/dt(y) = on * (x0^2 - kd * y); lag(x0) = d"
    course = course_of(model, {"k": 0.2, "d": 0.1, "kd": 30, "on": 1e4})
    inputs = course.trial.population.inputs
    np.testing.assert_allclose(typical(course), by_scipy(course, inputs, rtol=1e-8), 1e-4)
    assert max(derivative_errors(course, inputs, 2e-4, tolerance=1e-8)) < 2e-5


def test_viral_load_under_a_nearly_total_block(example):
    study = example("hcv").with_values({"n": 7, "ec50": 0.002, "ke": 0.05})
    course = prepare(study, study.design()).courses[0]
    text = study.model.replace("(1 - block)", "ec50^n / (conc^n + ec50^n)")
    twin = Study(text, study.parameters, study.observations, study.designs)
    exact = by_scipy(prepare(twin, twin.design()).courses[0], course.trial.population.inputs)
    assert exact.min() < -12
    np.testing.assert_allclose(typical(course), exact, atol=1e-4)


@pytest.mark.parametrize(
    ("rate", "method", "breaks"),
    [
        ("ifelse(t < T, a, 3 * a)", "modes", [5.1]),
        ("ifelse(t / T > 1, a, 3 * a)", "modes", [5.1]),
        ("a + 400 * (t > T) * (T + 0.001 > t)", "modes", [5.1, 5.101]),
        ("a * (1 + floor(t / T))", "modes", 5.1 * np.arange(14)),
        ("a * (1 + floor(20 - t / T))", "modes", 5.1 * np.arange(14)),
        (
            "a + 9 * (t - T * floor(t / T) < 0.02)",
            "modes",
            np.add.outer(5.1 * np.arange(14), [0, 0.02]),
        ),
        ("a * (1 + max(t - T, 0))", "stepper", [5.1]),
        ("a * (1 + exp(-t / T))", "stepper", []),
        ("a * (2 + cos(t / T) + sin(T * x0 / 100))", "stepper", []),
    ],
)
def test_rates_that_change_with_time(rate, method, breaks):
    course = course_of(f"d/dt(x0) = -({rate}) * x0; y = x0", {"a": 0.005, "T": 5.1})
    check(course, method, np.ravel(breaks))


@pytest.mark.parametrize("late", [45, 60, 400, 3000])
@pytest.mark.parametrize("drug", ["", "; d/dt(x0) = -3 * x0"])
def test_no_step_leaps_over_a_smooth_pulse(late, drug):
    inflow = "a * exp(-((t - T) / 0.5)^2)" + (" + 1e-12 * x0" if drug else "")
    model = f"d/dt(y) = {inflow} + 0.001 * (1 - y); y(0) = 1{drug}"
    course = course_of(model, {"a": 5, "T": 20}, [late * 3])
    inputs = random_inputs(course, 256)
    height, when = np.exp(inputs[:, :2].T)
    exact = 1 + height * 0.5 * math.sqrt(math.pi) * np.exp(0.001 * (when - late * 3))
    np.testing.assert_allclose(predicted(course, inputs).mean[:, 0], exact, 1e-3)


@pytest.mark.parametrize(
    "rate",
    [
        "a * t^0.5",
        "a * exp(-t / T)",
        "a * t * (T < t < T + 0.1)",
        "(1 - exp(-t / 40) * (1 + t / 40 + (t / 40)^2 / 2 + (t / 40)^3 / 6 + (t / 40)^4 / 24))",
    ],
)
def test_trends_jumps_and_rounding_are_no_pulses(rate):
    equations = parse_model(f"d/dt(y) = -{rate} * y")
    assert pulses_of(equations, [], {"a": 2, "T": 5}, 70.0).until == 0


def test_a_daily_rhythm_at_steady_state():
    model = "d/dt(x0) = -ifelse(t - 24 * floor(t / 24) < 8, a, b) * x0; y = x0"
    course = course_of(model, {"a": 0.05, "b": 0.2}, dose={"every": 24, "steady_state": True})
    check(course, "modes", np.add.outer(24 * np.arange(-9, 4), [0, 8]).ravel(), past=8)


TURNOVER = "d/dt(x0) = -k * x0; y(0) = base; d/dt(y) = kout * (base / (1 + x0 / c50) - y)"


@pytest.mark.parametrize("kout", [0.5, 0.01, 1e-4])
def test_slow_turnover_at_steady_state(kout):
    values, dose = (
        {"k": 0.2, "kout": kout, "base": 50, "c50": 20},
        {"every": 12, "steady_state": True},
    )
    course, t = course_of(TURNOVER, values, [0], dose), np.linspace(0, 12, 20001)
    made = kout * 50 / (1 + 5 * np.exp(-0.2 * t) / -math.expm1(-2.4))
    exact = np.trapezoid(made * np.exp(kout * (t - 12)), t) / -math.expm1(-12 * kout)
    assert typical(course)[0] == pytest.approx(exact, rel=1e-4)
    assert derivative_errors(course, course.trial.population.inputs, 1e-3)[0] < 1e-4
    assert not predicted(course, random_inputs(course, 256, spread=2)).failure.any()


def test_saturable_elimination_at_steady_state():
    course = course_of(SATURABLE, {"vmax": 10, "km": 200}, [0], {"every": 12, "steady_state": True})
    inputs = random_inputs(course, 512)
    vmax, km = np.exp(inputs[:, :2].T)
    found, load = predicted(course, inputs), 100 / (12 * vmax)
    exact, safe = 100 / np.expm1((12 * vmax - 100) / km), load < 0.95
    np.testing.assert_allclose(found.mean[safe, 0], exact[safe], rtol=1e-3)
    assert np.isnan(found.mean[load >= 1]).all() and (load >= 1).any()


@pytest.mark.parametrize("tolerance", [1e-3, 3e-4, 1e-4])
def test_rough_steps_reach_every_steady_state(tolerance):
    model = "d/dt(x0) = -ka * x0; y = x1 / 45; d/dt(x1) = ka * x0 - vmax * y / (km + y)"
    dose = {"every": 0.5, "steady_state": True}
    course = course_of(model, {"vmax": 500, "km": 4, "ka": 20}, [0, 0.2], dose)
    course.trial.moments = course.trial.compiled(readouts.moments, range(0))  # as for a density
    inputs = random_inputs(course, 2**15, spread=0.4)
    cases = course.typical._replace(inputs=to_packs(inputs))
    assert not predict(course, cases, tolerance=tolerance).failure.any()


def test_a_hill_term_written_with_a_reciprocal():
    values, error = {"ka": 1, "k": 0.2, "c50": 20, "g": 2}, {"additive_sd": 0.1}
    forms = "1 / (1 + (c50 / x1)^g)", "x1^g / (x1^g + c50^g)"
    models = (ORAL.replace("y", "x1") + f"; y = {form}" for form in forms)
    studies = (study_of(model, values, [0, *TIMES], error=error) for model in models)
    one, other = (popdesign.information(study, method="fo").array for study in studies)
    np.testing.assert_allclose(one, other, rtol=1e-8)


def test_a_kink_in_a_rate():
    model = "d/dt(x0) = -k * x0; y(0) = 1; d/dt(y) = 0.1 * max(x0 - level, 0) - 0.1 * y"
    course = course_of(model, {"k": 0.2, "level": 30})
    first, second = derivative_errors(course, course.trial.population.inputs, 1e-3)
    assert first < 1e-5 and second < 1e-3


@pytest.mark.parametrize("method", ["exact", "fo", "fo-block"])
@pytest.mark.parametrize(
    ("model", "dose", "message"),
    [
        ("d/dt(y) = a * y^2; y(0) = b", {}, r"at time \d.* blow up.*a = .*b = "),
        ("d/dt(y) = a * log(1 - t) + b", {}, r"at time 1 .*no value"),
        ("y = a * sqrt(b - t)", {}, r"'y' has no valid value.* at time [\d.]+, .*b = "),
        ("r = b / (t - 1)^2; y = a * r / (1 + r)", {}, "'y' has no valid value.* at time 1,"),
        ("d/dt(x0) = -a * x0; y = x0; lag(x0) = -b", {}, "negative lag"),
        ("d/dt(x0) = a * x0; y = b * x0", {"every": 1, "steady_state": True}, "no steady state"),
        (
            "d/dt(x0) = -a * x0; y = x0",
            {"every": 0.001, "count": 999, "duration": "b"},
            "under way",
        ),
        ("d/dt(x0) = -a * (floor(t * 1e6) > b) * x0; y = x0", {}, "switched"),
    ],
)
def test_a_failure_never_becomes_a_number(model, dose, message, method):
    with pytest.raises(ModelError, match=message):
        popdesign.information(study_of(model, {"a": 0.5, "b": 2}, dose=dose), method=method)


def test_a_failure_of_some_subjects_is_not_dropped():
    study = study_of("y = a * log(b - 1)", {"a": 1, "b": 2.5}, [1], error={"additive_sd": 0.1})
    with pytest.raises(ModelError, match=r"b = 0\.\d"):
        popdesign.information(study)


def test_a_jump_that_moves_with_the_parameters_is_refused():
    model = "d/dt(x0) = -a * x0; y(0) = 1; d/dt(y) = (x0 > b) - 0.1 * y"
    with pytest.raises(ModelError, match="Smooth the step"):
        popdesign.information(study_of(model, {"a": 0.2, "b": 30}), method="fo-block")
