"""Every dosing pattern, by each way of solving, against scipy and against differences."""

from functools import cache

import numpy as np
import pytest
from oracle import by_scipy, derivative_errors, predicted, random_inputs

from popdesign import Study
from popdesign.population.trial import prepare

MODEL = """
d/dt(depot)   = -ka * depot
d/dt(plain)   = -ka * plain
d/dt(central) = ka * (depot + plain) - CL * (WT / 70)^0.75 / V * central {more}
lag(depot) = delay
bioavailability(depot) = F
conc = central / V
"""
PARAMETERS = {
    "ka": {"value": 0.9, "variance": 0.2},
    "CL": {"value": 2.0, "variance": 0.1, "occasion_variance": 0.05},
    "V": {"value": 10.0},
    "delay": {"value": 0.7, "variance": 0.2},
    "F": {"value": 0.6},
    "D": {"value": 1.6, "variance": 0.1},
    "nothing": {"value": 0.0},
}
# The same system: with a closed form; with a loop too long for one; and looking nonlinear.
SOLVERS = {
    "modes": "",
    "exponential": "+ nothing * c\nd/dt(a) = central - a\nd/dt(b) = a - b\nd/dt(c) = b - c",
    "stepper": "- nothing * central^2",
}
TIMES = [0.3, 1.1, 2.5, 6, 12, 13.3, 24, 30.2, 49]


def oral(**more):
    return {"amount": 100, "into": "depot", **more}


def vein(**more):
    return {"amount": 100, "into": "central", **more}


def late(start):
    return [start + time for time in TIMES]


ARMS = {
    "bolus": {"doses": [vein()], "times": [0, {"at": [0], "side": "after"}, *TIMES]},
    "lag": {"doses": [oral()]},
    "loading": {"doses": [vein(amount=300), oral(time=12, every=12, count=3)]},
    "infusion": {"doses": [vein(duration=2.5, every=12, count=3)]},
    "overlapping": {
        "doses": [vein(duration=7, every=3, count=3), vein(amount=1, duration=0.7)],
        "times": [*TIMES, 400],
    },
    "modelled duration": {"doses": [vein(duration="D"), oral(time=12, duration="D")]},
    "rate": {"doses": [oral(rate=25)]},
    "by weight": {"doses": [oral(amount="min(2 * WT, 100)"), vein(amount="WT", time=12)]},
    "lag past next dose": {"doses": [oral(every=0.25, count=6)]},
    "steady bolus": {"doses": [vein(every=12, steady_state=True)], "times": [0, *TIMES]},
    "steady lag": {"doses": [oral(every=12, count=3, steady_state=True)]},
    "steady endless infusion": {"doses": [vein(every=12, duration=12, steady_state=True)]},
    "steady long infusion": {"doses": [oral(every=12, duration=30, count=2, steady_state=True)]},
    "steady pair": {"doses": [d(every=12, steady_state=True) for d in (oral, vein)]},
    "long run": {"doses": [oral(into="plain", every=6, count=30)], "times": [3, *late(150)]},
    "long lagged run": {"doses": [oral(every=0.5, count=24)], "times": late(11)},
    "long infused run": {"doses": [vein(every=2, duration=3, count=20)], "times": late(36)},
    "run in an infusion": {
        "doses": [oral(into="plain", time=1, every=1, count=20), vein(duration=9.5)],
        "times": late(20),
    },
    "occasions": {
        "doses": [oral(every=12, count=3)],
        "occasions": [{"start": 0}, {"start": 12}],
    },
    "reset": {
        "doses": [oral(every=11.9, count=2), vein(duration=20), vein(time=12)],
        "occasions": [{"start": 0}, {"start": 12, "reset": True}],
    },
    "changing weight": {
        "doses": [vein(amount="WT", every=12, count=3)],
        "covariates": {"WT": {"times": [0, 5, 24], "values": [40, 60, 90]}},
    },
    "rounded times": {"doses": [oral(into="plain", every=0.3, count=5)], "times": [0.9, 5]},
}


@cache
def courses(solver):
    common = {"subjects": 10, "times": TIMES, "covariates": {"WT": 40}}
    study = Study(
        MODEL.format(more=SOLVERS[solver]),
        PARAMETERS,
        {"conc": {"proportional_sd": 0.1}},
        {"all": [common | arm for arm in ARMS.values()]},
        fixed=["nothing"],
    )
    return dict(zip(ARMS, prepare(study, study.design()).courses, strict=True))


@cache
def truth(arm):
    course = courses("modes")[arm]
    return by_scipy(course, random_inputs(course, 1)[0], past=14)


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_predictions_match_scipy(solver, arm):
    course = courses(solver)[arm]
    found = predicted(course, random_inputs(course, 8)).mean[0]
    np.testing.assert_allclose(found, truth(arm), rtol=1e-4 if solver == "stepper" else 1e-7)


@pytest.mark.parametrize("arm", ARMS)
def test_the_solvers_agree_on_varied_subjects(arm):
    inputs = random_inputs(courses("modes")[arm], 64, seed=1, spread=1.5)
    exact, series, stepped = (predicted(courses(solver)[arm], inputs) for solver in SOLVERS)
    size = (np.abs(exact.mean) + np.abs(exact.gradient).max(-1) + 1e-130)[..., None]
    for found, allowed in ((series, 1e-8), (stepped, 2e-4)):
        np.testing.assert_allclose(found.mean, exact.mean, rtol=allowed, atol=1e-130)
        assert np.abs((found.gradient - exact.gradient) / size).max() < allowed


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_derivatives_match_differences(solver, arm):
    course = courses(solver)[arm]
    assert max(derivative_errors(course, random_inputs(course, 1, seed=2)[0])) < 1e-5


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_subject_does_not_depend_on_its_neighbours(solver, arm):
    course = courses(solver)[arm]
    inputs = random_inputs(course, 8, seed=3, spread=2)
    together, alone = predicted(course, inputs), predicted(course, inputs[:1])
    np.testing.assert_allclose(together.mean[0], alone.mean[0], rtol=1e-11)


def test_each_way_of_solving_is_the_one_meant():
    models = [courses(solver)["lag"].trial.moments for solver in SOLVERS]
    assert [model.method for model in models] == list(SOLVERS)
    assert all(courses("modes")[arm].repeats for arm in ARMS if arm.startswith("long"))
