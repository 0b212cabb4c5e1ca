"""Objectives at given values, against published figures and independent mathematics."""

import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import popdesign
from popdesign import Objective, StudyError, contrast, objective

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
METHODS = ("fo", "foce", "focei", "laplace", "exact")


def reference(name):
    if not (REFERENCE / name).exists():
        pytest.skip("the reference data sets are not here")
    return REFERENCE / name


def decay(**error):
    return popdesign.Study(
        "conc = 10 * exp(-ke * t)",
        {"ke": {"value": 0.5, "variance": 0.3}},
        {"conc": error or {"proportional_variance": 0.05}},
        {"d": [{"subjects": 5, "times": [0.5, 2, 4]}]},
    )


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("proportional", {"fo": 39.213, "foce": 39.207, "focei": 39.458, "exact": 39.354803}),
        ("additive", {"fo": 0.026, "foce": -2.059, "focei": -2.059, "exact": -1.989614}),
    ],
)
def test_wang_objectives(example, error, expected):
    wang = example("wang")
    study = popdesign.Study(wang.model, wang.parameters, {"conc": {f"{error}_variance": 0.1}})
    for method, value in expected.items():
        found = objective(study, reference("wang.csv"), method, convention="nonmem")
        assert found.value == pytest.approx(value, abs=1e-5 if method == "exact" else 6e-4)
        assert found.under("full").value - found.value == pytest.approx(20 * math.log(2 * math.pi))


def by_hand(method, times, y, lloq=-np.inf):
    """One subject of `decay`, from each method's textbook definition."""
    omega, typical = 0.3, 10 * np.exp(-0.5 * times)

    def predicted(eta):
        return 10 * np.exp(-0.5 * np.exp(eta) * times)

    def joint(eta):
        sd = math.sqrt(0.05) * (typical if method == "foce" else predicted(eta))
        normal = stats.norm(predicted(eta), sd)
        rows = np.where(y <= lloq, normal.logcdf(lloq), normal.logpdf(y))
        return -2 * rows.sum() + eta**2 / omega + math.log(2 * math.pi * omega)

    if method == "exact":
        grid = np.linspace(-4, 2.5, 261)
        return -2 * math.log(integrate.trapezoid([math.exp(-joint(e) / 2) for e in grid], grid))
    mode = 0.0 if method == "fo" else optimize.minimize_scalar(joint, (-0.5, 0.1), tol=1e-11).x
    slope = -0.5 * np.exp(mode) * times * predicted(mode)
    if method in ("fo", "foce"):
        covariance = omega * np.outer(slope, slope) + np.diag(0.05 * typical**2)
        return -2 * stats.multivariate_normal(predicted(mode) - slope * mode, covariance).logpdf(y)
    curvature = 1 / omega + ((slope / predicted(mode)) ** 2).sum() * (1 / 0.05 + 2)
    if method == "laplace":
        curvature = (joint(mode + 1e-3) - 2 * joint(mode) + joint(mode - 1e-3)) / 2e-6
    return joint(mode) + math.log(curvature / (2 * math.pi))


def summed_by_hand(method, data, **more):
    subjects = data.groupby("ID")
    return sum(
        by_hand(method, s["TIME"].to_numpy(), s["DV"].to_numpy(), **more) for _, s in subjects
    )


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_its_textbook_formula(method):
    data = popdesign.simulate(decay(), seed=3).drop(index=[1, 5])
    data["TIME"] *= 1 + 0.05 * data["ID"]
    assert objective(decay(), data, method) == pytest.approx(summed_by_hand(method, data), abs=1e-4)


@pytest.mark.parametrize("method", ["laplace", "exact"])
def test_censored_values_count_by_their_probability(method):
    study = decay(proportional_variance=0.05, lloq=2.0)
    data = popdesign.simulate(study, seed=3)
    found = objective(study, data, method)
    assert 0 < data["CENS"].sum() < len(data)
    assert found.value == pytest.approx(summed_by_hand(method, data, lloq=2.0), abs=1e-4)
    assert found.constant == pytest.approx((data["CENS"] == 0).sum() * math.log(2 * math.pi))
    with pytest.raises(StudyError, match="not defined for censored"):
        objective(study, data, "fo")


@pytest.mark.parametrize("method", METHODS)
def test_all_methods_are_exact_for_a_linear_model(method):
    """With correlated effects, occasions, a covariate by subject and autocorrelated errors."""
    spread = {"distribution": "normal"}
    study = popdesign.Study(
        "y = a + b * t + c * WT",
        {
            "a": {"value": 1, "variance": 0.5, "occasion_sd": 0.4, **spread},
            "b": {"value": -0.3, "sd": 0.2, **spread},
            "c": 0.1,
        },
        {"y": {"additive_sd": 0.3, "autocorrelation": 0.6}},
        covariances=[{"between": ["a", "b"], "correlation": -0.4}],
    )
    generator, rows, expected = np.random.default_rng(1), [], 0.0
    for subject in range(11):
        times = np.sort(generator.uniform(0.1, 6, 4)) if subject % 2 else np.array([1.0, 2, 4, 5])
        weight, occasion, y = (
            generator.uniform(5, 9),
            np.array([1, 1, 2, 2]),
            generator.normal(size=4),
        )
        z, omega = np.column_stack([np.ones(4), times]), np.diag([0.5, 0.04])
        omega[0, 1] = omega[1, 0] = -0.4 * 0.2 * 0.5**0.5
        covariance = z @ omega @ z.T + 0.16 * np.equal.outer(occasion, occasion)
        covariance += 0.09 * 0.6 ** np.abs(np.subtract.outer(times, times))
        expected -= 2 * stats.multivariate_normal(
            1 - 0.3 * times + 0.1 * weight, covariance
        ).logpdf(y)
        rows.append(
            pd.DataFrame({"ID": subject, "TIME": times, "DV": y, "WT": weight, "OCC": occasion})
        )
    found = objective(study, pd.concat(rows), method)
    assert found.value == pytest.approx(expected, abs=1e-6 + 1.5 * found.error)
    assert found.converged


def test_a_subject_far_from_the_population_is_still_integrated():
    a = {"value": 0, "variance": 1, "distribution": "normal"}
    study = popdesign.Study("y = a", {"a": a}, {"y": {"additive_sd": 1}})
    data = pd.DataFrame({"ID": [1, 2], "DV": [15.0, -60.0]})
    expected = -2 * stats.norm.logpdf(data["DV"], 0, 2**0.5).sum()
    assert objective(study, data) == pytest.approx(expected, abs=1e-4)


def test_exact_error_is_honest_and_named_rules_agree(example):
    study = example("warfarin")
    data = popdesign.read_data(study, popdesign.simulate(study, "sparse").head(32))
    truth = objective(study, data, tolerance=1e-3)
    runs = [objective(study, data, seed=seed, effort=1e-4, tolerance=1) for seed in range(40)]
    assert sum(abs(run - truth) <= run.error for run in runs) >= 34
    named = objective(study, data, rule="gauss-hermite", nodes=100)
    assert math.isnan(named.error) and named == pytest.approx(truth, abs=0.01)
    assert not objective(study, data, tolerance=1e-9, effort=1e-4).converged


def test_discrete_outcomes_need_laplace_or_exact(example):
    study = example("logistic")
    data = popdesign.simulate(study).head(26)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    a, b = -2 + 0.7 * nodes[:, None, None], 0.09 + 0.03**0.5 * nodes[:, None]
    chance, expected = 1 / (1 + np.exp(-a - b * np.arange(13))), 0.0
    for y in data["DV"].to_numpy().reshape(2, 13):
        expected -= 2 * math.log(
            weights @ np.where(y, chance, 1 - chance).prod(2) @ weights / (2 * math.pi)
        )
    found = objective(study, data, convention="nonmem")
    assert found.value == pytest.approx(expected, abs=1e-3)
    with pytest.raises(StudyError, match="Use method 'exact' or 'laplace'"):
        objective(study, data, "focei")


def test_impossible_data_are_named(example):
    study = example("warfarin")
    data = pd.DataFrame({"ID": 7, "TIME": [0, 0, 2], "AMT": [70, 0, 0], "DV": [None, 0.4, 6]})
    for method in ("focei", "exact"):
        with pytest.raises(popdesign.ModelError, match=r"ID 7 .*0\.4 at time 0.*additive"):
            objective(study, data, method)
    certain = objective(study, data.replace(0.4, 0.0), "focei")
    without = objective(study, data.drop(index=1), "focei")
    assert (certain.value, certain.constant) == pytest.approx((without.value, without.constant))


def test_an_objective_is_a_number_that_keeps_its_convention():
    found = objective(decay(), popdesign.simulate(decay()), "fo", convention="nonmem")
    copy = pickle.loads(pickle.dumps(found))
    assert (copy, copy.convention, copy.data) == (found.value, "nonmem", found.data)
    assert "NONMEM" in repr(found)
    assert sum(found.by_subject.values()) == pytest.approx(-2 * found.log_likelihood)


def reported(value, method, convention="full"):
    return Objective.reported(value, method, convention, observations=20)


def test_worked_contrasts():
    fo, foce, laplace = reported(1240, "fo"), reported(1216, "foce"), reported(1210, "laplace")
    assert (contrast(fo, foce).difference, contrast(fo, foce).log_likelihood_difference) == (
        -24,
        12,
    )
    assert contrast(foce, laplace).log_likelihood_difference == 3
    assert contrast(reported(220, "fo"), reported(214, "foce")).log_likelihood_difference == 3
    split = popdesign.Contrast(
        reported(98, "fo"), reported(93.8, "laplace"), reported(95.5, "laplace")
    )
    assert (split.difference, split.approximation, split.reestimation) == pytest.approx(
        (-4.2, -2.5, -1.7)
    )
    aligned = contrast(reported(500, "foce"), reported(463.2, "laplace", "nonmem"))
    assert (aligned.second.constant, aligned.difference) == pytest.approx(
        (36.7575, -0.0425), abs=5e-5
    )
    assert aligned.closer is None


def test_only_exact_says_which_is_closer():
    study, data = decay(), popdesign.simulate(decay(), seed=3)
    fo, focei = objective(study, data, "fo"), objective(study, data, "focei", convention="nonmem")
    plain, judged = contrast(fo, focei), contrast(fo, focei, exact=True)
    assert plain.difference == pytest.approx(focei.under("full") - fo)
    assert (plain.closer, plain.reestimation) == (None, 0)
    errors = {m: summed_by_hand(m, data) - summed_by_hand("exact", data) for m in ("fo", "focei")}
    assert judged.errors == pytest.approx(errors, abs=1e-3)
    assert judged.closer == min(errors, key=lambda method: abs(errors[method]))


def test_separate_fits_are_split():
    study, data = decay(), popdesign.simulate(decay(), seed=3)
    first, second = (popdesign.fit(study, data, method) for method in ("fo", "laplace"))
    found, crossed = contrast(first, second), objective(first.study, data, "laplace")
    assert found.approximation == pytest.approx(crossed - first.objective)
    assert found.reestimation == pytest.approx(second.objective - crossed)
    assert found.reestimation < 0
    assert "re-estimation" in repr(found)


def test_other_data_or_models_are_refused():
    study, data = decay(), popdesign.simulate(decay())
    first = objective(study, data, "fo")
    with pytest.raises(StudyError, match="different data"):
        contrast(first, objective(study, popdesign.simulate(study, seed=1), "foce"))
    with pytest.raises(StudyError, match="different models"):
        contrast(first, objective(decay(proportional_variance=0.05, lloq=1e-9), data, "laplace"))
    with pytest.raises(StudyError, match="different data"):
        contrast(first, reported(10, "foce"))
    with pytest.raises(StudyError, match="does not say its method"):
        contrast(first, 12.0)
    commented = popdesign.Study(f"# decay\n{study.model}", study.parameters, study.observations)
    assert contrast(first, objective(commented, data, "fo")).difference == 0


def test_reproducibility_of_a_known_noise():
    def noisy(seed, shift=0.0):
        return shift + (2 + shift / 10) * np.random.default_rng(seed).normal()

    found = popdesign.reproducibility(noisy, lambda seed: noisy(seed, 1.0), repeats=400)
    values = [noisy(seed) for seed in range(400)]
    spread = found.different_seeds
    assert found.deterministic and found.same_seed.sd == 0
    assert (spread.mean, spread.sd, spread.range) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1), np.ptp(values))
    )
    assert (found.common.sd, found.independent.sd) == pytest.approx((0.1, 2.9), rel=0.1)
    assert found.wrong_sign(1, "common") < 1e-15 < 0.3 < found.wrong_sign(1)
    alone = popdesign.reproducibility(noisy, repeats=400)
    assert alone.wrong_sign(-3) == pytest.approx(stats.norm.cdf(-3 / (2**0.5 * spread.sd)))
    hidden_state = np.random.default_rng(0)
    assert not popdesign.reproducibility(lambda _: hidden_state.normal()).deterministic


def test_reproducibility_of_objectives_and_designs(example):
    study = example("warfarin")
    data = popdesign.simulate(study).head(45)
    approximate = popdesign.objective_reproducibility(study, data, "focei", repeats=2)
    assert approximate.different_seeds.range == approximate.wrong_sign(0.01) == 0
    loose = {"tolerance": 1, "effort": 1e-4}
    exact = popdesign.objective_reproducibility(study, data, against={"CL": 0.1502}, **loose)
    assert exact.deterministic and 0 < exact.common.sd < exact.independent.sd
    design = popdesign.design_reproducibility(
        study, "rich", against="four", repeats=3, tolerance=0.05
    )
    assert (
        design.same_seed.values[0]
        == popdesign.information(study, "rich", tolerance=0.05).d_criterion
    )
    assert design.common.mean < 0 < design.different_seeds.sd
