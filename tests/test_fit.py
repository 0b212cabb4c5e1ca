"""Fitting, against NONMEM's figures and likelihoods that have a closed-form maximum."""

import json
import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from test_objective import decay, reference
from typer.testing import CliRunner

import popdesign
from popdesign import StudyError, fit
from popdesign.cli.main import app
from popdesign.estimation.em import Ascent, run_em
from popdesign.estimation.likelihood.coordinates import Coordinates
from popdesign.estimation.trials.simulation import simulated_cohort
from popdesign.estimation.uncertainty import Uncertainty
from popdesign.population.prior import Population
from popdesign.population.trial import Trial

METHODS = ("fo", "foce", "focei", "foce-lb", "laplace", "exact", "em")
NONMEM = {
    "fo": (57.321, [3.17, 38.3, 0.105, 0.0121, 0.0543], [0.641, 1.68, 0.0231], 0.005),
    "focei": (92.831, [1.49, 32.4, 0.0873, 0.0170, 0.0828], [0.301, 1.66, 0.00433], 0.025),
    # NONMEM's Laplace SEs for ka and V lie 7% below these, which agree with the exact likelihood's.
    "laplace": (93.559, [1.51, 32.3, 0.0873, 0.0177, 0.0756], [0.292, 1.57, 0.00398], 0.08),
}


@pytest.mark.parametrize("method", NONMEM)
def test_theophylline_as_nonmem(example, method):
    value, estimates, errors, within = NONMEM[method]
    found = fit(example("theophylline"), reference("theophylline.csv"), method, convention="nonmem")
    assert found.converged and not found.boundary
    assert found.objective.value == pytest.approx(value, abs=1e-3)
    assert found.estimates.iloc[[0, 1, 2, -2, -1]].tolist() == pytest.approx(estimates, rel=0.005)
    assert found.se.iloc[:3].tolist() == pytest.approx(errors, rel=within)


def test_foce_lb_is_the_fixed_point_of_r_nlme(example):
    """The figures are nlme's, by maximum likelihood with a diagonal Omega."""
    study = replace(
        example("theophylline"), covariances=(), observations={"conc": {"additive_variance": 0.5}}
    )
    found = fit(study, reference("theophylline.csv"), "foce-lb")
    expected = [1.584798, 32.25052, 0.0867351, 0.385405, 0.0255543, 0.0191543, 0.476882]
    assert found.estimates.tolist() == pytest.approx(expected, rel=1e-3)
    assert found.objective.value == pytest.approx(353.311, abs=1e-3)


def one_way(model="y = a", **parameters):
    a = {"value": 3, "variance": 2, "distribution": "normal"}
    return popdesign.Study(model, {"a": a} | parameters, {"y": {"additive_variance": 0.3}})


def table(y):
    subjects, samples = np.indices(y.shape)
    return pd.DataFrame({"ID": subjects.ravel(), "TIME": samples.ravel(), "DV": y.ravel()})


def balanced(subjects=20, samples=4):
    generator = np.random.default_rng(2)
    return 1 + generator.normal(size=(subjects, 1)) + generator.normal(size=(subjects, samples))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_closed_form_of_a_balanced_layout(method):
    y = balanced()
    within, of_means = y.var(1, ddof=1).mean(), y.mean(1).var()
    between = of_means - within / 4
    errors = np.sqrt([of_means / 20, 2 * of_means**2 / 20 + within**2 / 480, within**2 / 30])
    found = fit(one_way(), table(y), method, se="hessian")
    assert found.converged
    assert np.abs((found.estimates - [y.mean(), between, within]) / errors).max() < 0.02
    assert found.se.tolist() == pytest.approx(errors, rel=0.01)
    shrunk = y.mean() + between / of_means * (y.mean(1) - y.mean())
    assert found.individuals["a"].tolist() == pytest.approx(shrunk, abs=0.01)


@pytest.mark.parametrize("method", ["focei", "exact", "em"])
def test_a_variance_of_zero_is_a_boundary(method):
    y = balanced()
    y -= 0.9 * y.mean(1, keepdims=True)
    found = fit(one_way(), table(y), method, se="hessian")
    assert found.converged and found.boundary == ["variance(a)"]
    assert found.estimates.tolist() == pytest.approx([y.mean(), 0, y.var()], abs=2e-3)
    assert found.se["a"] == pytest.approx(y.std() / math.sqrt(y.size), rel=0.02)
    assert math.isnan(found.se["variance(a)"])
    assert found.draws(20)["variance(a)"].max() < 1e-3


@pytest.mark.parametrize("start", [1e-9, 1e4])
def test_a_poor_starting_variance_is_left_behind(start):
    data = table(balanced())
    found = fit(one_way().with_values({"variance(a)": start}), data, "focei")
    assert found.objective == pytest.approx(fit(one_way(), data, "focei").objective, abs=1e-3)


@pytest.mark.parametrize("method", ["focei", "exact"])
def test_what_the_data_cannot_tell_apart_has_no_finite_se(method):
    found = fit(one_way("y = a + b * b", b=1.5), table(balanced()), method)
    assert found.inestimable == ["a", "b"]
    assert np.isinf(found.se[:2]).all() and np.isfinite(found.se[2:]).all()
    with pytest.raises(StudyError, match="cannot estimate a, b"):
        found.draws()


@pytest.mark.parametrize("method", ["fo", "laplace", "em"])
def test_with_no_random_effect_it_is_least_squares(method):
    data, study = table(balanced()), one_way("y = a + b * t", a=2.0, b=0.0)
    line = stats.linregress(data["TIME"], data["DV"])
    found = fit(study, data, method, se="hessian")
    assert found.estimates[:2].tolist() == pytest.approx([line.intercept, line.slope], abs=3e-3)
    assert found.se["b"] == pytest.approx(line.stderr * math.sqrt(78 / 80), rel=0.01)


def test_exact_fits_reach_the_maximum_of_a_dense_integral():
    data = popdesign.simulate(decay(), [{"subjects": 25, "times": [0.5, 4]}], seed=4)
    y, grid = data["DV"].to_numpy().reshape(25, 1, 2), np.linspace(-6, 6, 601)[:, None]

    def deviance(logs):
        ke, omega, sigma = np.exp(logs)
        f = 10 * np.exp(-ke * np.exp(omega**0.5 * grid) * [0.5, 4]) + 1e-100
        joint = stats.norm.pdf(y, f, sigma**0.5 * f).prod(2) * stats.norm.pdf(grid[:, 0])
        return -2 * np.log(0.02 * joint.sum(1)).sum()

    best = optimize.minimize(deviance, np.log([0.5, 0.3, 0.05]))
    for method in ("exact", "em"):
        found = fit(decay().with_values({"ke": 1.5, "variance(ke)": 0.05}), data, method)
        assert found.objective.value == pytest.approx(best.fun, abs=2e-3)
        assert found.estimates.tolist() == pytest.approx(np.exp(best.x), rel=0.01)


def test_a_frailty_fit_leaves_an_approximation_that_runs_away():
    parameters = {"rate": {"value": 0.05, "sd": 1.0}, "shape": 1.5}
    model, event = "h = rate * shape * (rate * t)^(shape - 1)", {"distribution": "time_to_event"}
    study = popdesign.Study(
        model, parameters, {"h": event}, {"d": [{"subjects": 60, "times": [30]}]}
    )
    data = popdesign.simulate(study, seed=1)
    time, happened, z = data[["TIME"]].values, data[["DV"]].values, np.linspace(-8, 8, 801)

    def dense(logs):
        rate, shape, sd = np.exp(logs)
        exposure = (rate * np.exp(sd * z) * time) ** shape
        chance = (shape * exposure / time) ** happened * np.exp(-exposure)
        return -2 * np.log(np.trapezoid(chance * stats.norm.pdf(z), z)).sum()

    found, best = fit(study, data), optimize.minimize(dense, np.log([0.05, 1.5, 1]))
    assert found.converged and dense(np.log(found.estimates)) == pytest.approx(best.fun, abs=0.02)


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("d/dt(x) = -k * x; lag(x) = L; y = x", {"additive_sd": 0.03}),
        ("d/dt(x) = -2 * x; d/dt(y) = 2 * x - k * y; lag(x) = L", {"proportional_sd": 0.15}),
        ("d/dt(x) = -k * ifelse(L < 0.7, 0.2, 1) * x; y = x", {"proportional_sd": 0.15}),
    ],
)
def test_exact_fits_where_a_random_effect_moves_a_jump(model, error):
    parameters = {"k": {"value": 0.2, "sd": 0.3}, "L": {"value": 1, "sd": 0.4}}
    arm = {"subjects": 150, "doses": [{"amount": 1, "into": "x"}], "times": [0.7, 1, 1.4, 4, 10]}
    study = popdesign.Study(model, parameters, {"y": error}, {"d": [arm]}, fixed=["sd(L)"])
    found, expected = fit(study, popdesign.simulate(study)), popdesign.information(study).se
    assert found.converged
    np.testing.assert_allclose(found.se, expected, rtol=0.35)
    assert abs(found.estimates["L"] - 1) < 3.5 * expected["L"]
    assert "jumps" not in str(found) and "jumps" in str(replace(found, method="focei"))


def test_a_simulated_log_normal_baseline_of_zero_is_left_out(example):
    error = {"conc": {"distribution": "lognormal", "additive_sd": 0.1}}
    study = replace(example("warfarin"), observations=error)
    arm = replace(study.design().arms[0], times=[0, 1, 6, 72])
    assert fit(study, popdesign.simulate(study, [arm]), "focei").data.observation_count == 3 * 32


def test_a_failure_on_the_way_names_where_the_fit_had_come():
    study = one_way("y = a + 0.01 * sqrt(14 - a)").with_values({"a": 1, "variance(a)": 1})
    with pytest.raises(popdesign.ModelError, match=r"The fit reached a = .*no valid value"):
        fit(study, table(balanced() + 11))


def test_a_long_thin_valley_is_not_flat():
    study = one_way("y = a + b * (t + 400)", b=1.0).with_values({"a": 3000.0})
    y = 3400 + balanced(400) + np.arange(4)
    found = fit(study, table(y), "focei", se="hessian")
    slope_se = math.sqrt(found.estimates["additive_variance(y)"] / (400 * 5))
    assert found.se["b"] == pytest.approx(slope_se, rel=0.01) and not found.inestimable


def test_a_hessian_that_bends_down_is_no_verdict_on_the_data():
    found = fit(one_way(), table(balanced()), "focei").uncertainty
    hessian = found._minimum.hessian.copy()
    hessian[0, 1] = hessian[1, 0] = 3 * math.sqrt(hessian[0, 0] * hessian[1, 1])
    rough = Uncertainty(found.coordinates, found._minimum._replace(hessian=hessian))
    assert found.status == "converged" and "not smooth" in rough.status
    assert np.isnan(rough.se("hessian")).all() and not rough.inestimable.any()


def test_em_records_an_ascent_at_every_step(example):
    study = example("warfarin")
    steps = fit(study.with_values({"CL": 0.4}), popdesign.simulate(study), "em").history
    taken = steps[steps["accepted"]]
    assert len(taken) > 1 and steps["finite"].all() and (taken["q_change"] >= 0).all()
    assert (taken["log_likelihood_change"] >= taken["q_change"] - 1e-7).all()


def test_em_raises_its_effort_when_the_bound_is_breached(example):
    """Two samples and three wide random effects make posteriors that few nodes cannot hold."""
    study = example("sigmoid_emax")
    cohort = simulated_cohort(Trial(study, study.design("sparse").arms), 0, 0)
    _, steps = run_em(cohort, Coordinates(cohort.population), 0, 30, lambda stage: stage <= 2)
    assert [step.effort for step in steps if not step.accepted][:2] == [0, 1]
    for step, following in pairwise(steps):
        assert step.accepted == (step.log_likelihood_change >= step.q_change)
        assert following.effort == step.effort + (not step.accepted)


@pytest.mark.parametrize(
    ("current", "candidate", "expected"),
    [((0.4, 0.1), (0.6, 0.2), (0.4630, 0.4700)), ((0.3, 0.2), (0.36, 0.24), (0.1823, 0.1823))],
)
def test_worked_ascents(current, candidate, expected):
    """The sign of a random effect is a binary latent, whose chances are 3/4 and 1/4."""

    def chances(joint):
        return {"p0": joint[0] / 0.75 * 0.5, "p1": joint[1] / 0.25 * 0.5}

    effect = {"value": -stats.norm.ppf(0.75), "variance": 1, "distribution": "normal"}
    study = popdesign.Study(
        "y = ifelse(b > 0, p1, p0)",
        {"b": effect, **chances(current)},
        {"y": {"distribution": "bernoulli"}},
    )
    found = popdesign.ascent(study, pd.DataFrame({"ID": [1], "DV": [1]}), chances(candidate))
    assert found == pytest.approx(expected, abs=5e-4)
    assert found.guaranteed


def test_infinite_or_falling_q_guarantees_nothing():
    assert not Ascent(-math.inf - -math.inf, math.log(0.5)).holds
    assert not Ascent(-math.inf, 0.1).holds
    assert not Ascent(0.12, 0.11).holds
    assert Ascent(-0.1, 0.3).holds and not Ascent(-0.1, 0.3).guaranteed


@pytest.mark.parametrize("seed", range(6))
def test_coordinates_agree_with_the_study_they_stand_for(seed):
    generator = np.random.default_rng(seed)
    study = popdesign.Study(
        "y = a + b + c + d + e",
        {
            "a": {"value": 2, "sd": 0.5, "occasion_variance": 0.1},
            "e": -30,
            "b": {"value": 0.3, "variance": 0.4, "distribution": "logitnormal"},
            "d": {"value": 5, "occasion_sd": 0.2},
            "c": {"value": -1, "variance": 0.2, "distribution": "normal"},
        },
        {"y": {"additive_sd": 1, "proportional_variance": 0.1, "autocorrelation": 0.3}},
        covariances=[
            {"between": ["b", "a"], "value": 0.1},
            {"between": ["c", "b"], "correlation": -0.3},
            {"between": ["a", "c"], "value": 0.02},
        ][: 2 + seed % 2],
    )
    names = [q.name for q in study.quantities if generator.random() < 0.25]
    study = replace(study, fixed=names)
    coordinates = Coordinates(population := Population(study, 2))
    assert coordinates.values(coordinates.start[None])[0] == pytest.approx(population.values)
    x = coordinates.start[None] + generator.normal(0, 0.2, len(population.names))
    values = dict(zip(population.names, coordinates.values(x)[0], strict=True))
    moved, point = Population(study.with_values(values), 2), coordinates.points(x)
    assert point.roots[0] == pytest.approx(moved.prior.root)
    assert point.inputs[0, : moved.random] == pytest.approx(moved.inputs[: moved.random])


def test_draws_have_the_fits_covariance_and_feed_a_robust_design(example):
    study = example("warfarin")
    found = fit(study, popdesign.simulate(study), "focei")
    draws = found.draws(4000, seed=1)
    assert (draws.std() / found.se).tolist() == pytest.approx([1] * 7, abs=0.1)
    assert found.studies(3, seed=1)[2].quantity("CL").value == draws["CL"][2]
    search = {"method": "fo-block", "time_range": (0.25, 120)}
    for robust in ({"scenarios": found.draws(8)}, {"uncertain": found, "draws": 8}):
        best = popdesign.optimize(found.study, "sparse", **search, **robust)
        assert len(best.design.arms[0].times) == 3


def test_an_unfinished_fit_says_so():
    found = fit(one_way(), table(balanced()), "focei", iterations=1)
    assert not found.converged and "Not converged" in repr(found)
    with pytest.raises(StudyError, match="Did you mean 'focei'"):
        fit(one_way(), table(balanced()), "foceii")


def test_commands_go_from_simulation_to_a_fitted_study(tmp_path):
    def run(*words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0
        return json.loads(result.stdout) if "--json" in words else result.stdout

    study, data, fitted = (tmp_path / name for name in ("s.toml", "d.xlsx", "fitted.toml"))
    popdesign.save(decay(), study)
    run("simulate", study, "--output", data, "--seed", 3)
    tables = "--individuals", tmp_path / "own.xlsx", "--draws", tmp_path / "draws.csv", "--count", 8
    found = run("fit", study, data, "--method", "focei", "--output", fitted, *tables, "--json")
    assert popdesign.load(fitted).quantity("ke").value == found["estimates"]["ke"]
    assert (
        run("objective", fitted, data, "--method", "focei", "--json")["value"] == found["objective"]
    )
    assert len(popdesign.read_results(tmp_path / "draws.csv")) == 8
    robust = "--method", "fo-block", "--scenarios", tmp_path / "draws.csv"
    assert run("optimize", fitted, "--time-range", "0.1,5", *robust, "--json")
    split = run("contrast", study, data, "fo", "focei", "--fit", "--exact", "--json")
    assert split["approximation"] + split["reestimation"] == pytest.approx(split["difference"])
    assert "wrong sign" in run(
        "repeat", study, "--data", data, "--against", "ke=0.51", "--repeats", 2
    )
    assert run("repeat", study, "--criterion", "A", "--repeats", 2, "--json")["deterministic"]
    checked = run(
        "validate", study, "--trials", 4, "--precision", "ke=90", "--null", "ke=3", "--json"
    )
    assert checked["rejected"]["met"] == checked["precision_met"]["ke"]["met"] == 4
    with pytest.raises(StudyError, match="already exists"):
        run("fit", study, data, "--output", study)
