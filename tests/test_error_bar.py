"""The interval of exact information on hard and singular designs."""

import numpy as np
import pytest

import popdesign

ORAL = """
d/dt(depot) = -ka * depot
d/dt(central) = ka * depot - CL / V * central
conc = central / V
"""
INTERCEPT = {"value": 2, "variance": 0.5, "distribution": "normal"}


def oral(ka=1.0, variances=(0.6, 0.02, 0.07), error=0.1, **more):
    values = {"ka": ka, "V": 8, "CL": 0.15}
    parameters = {
        k: {"value": values[k], "variance": v} for k, v in zip(values, variances, strict=True)
    }
    return popdesign.Study(ORAL, parameters | more, {"conc": {"proportional_sd": error}})


def arms(*schedules):
    return [
        {"subjects": 32, "times": times, "doses": [{"amount": 70, "into": "depot"}]}
        for times in schedules
    ]


def line(**more):
    return popdesign.Study(
        "y = a + b * t", {"a": INTERCEPT, "b": 1, **more}, {"y": {"additive_sd": 0.5}}
    )


@pytest.mark.parametrize(("design", "reference"), [("rich", 1753.125), ("sparse", 881.0867)])
def test_the_interval_holds_the_reference_for_nine_seeds_in_ten(example, design, reference):
    study = example("warfarin")
    results = [popdesign.information(study, design, seed=seed) for seed in range(100)]
    assert all(result.converged for result in results)
    assert sum(r.d_interval[0] <= reference <= r.d_interval[1] for r in results) >= 90


HARD = {
    "ka near CL/V": (oral(ka=0.03, variances=(0.2, 0.05, 0.1)), arms([2, 12, 36, 72, 120, 240])),
    "variances of 1": (oral(variances=(1, 1, 1)), arms([0.5, 1, 2, 6, 24, 36, 72, 120])),
    "tiny residual error": (oral(error=0.001), arms([0.5, 1, 2, 6, 24, 36, 72, 120])),
}


@pytest.mark.parametrize("case", HARD)
def test_rough_intervals_on_hard_models_reach_a_finer_one(case):
    study, design = HARD[case]
    low, high = popdesign.information(study, design, tolerance=0.01, seed=99).d_interval
    rough = [popdesign.information(study, design, tolerance=0.03, seed=seed) for seed in range(5)]
    assert all(result.converged for result in rough)
    assert all(result.d_interval[0] < high and low < result.d_interval[1] for result in rough)


def test_one_sample_a_subject_matches_the_normal_distribution():
    """With a random intercept and slope, each time gives one normal variance."""
    slope = INTERCEPT | {"value": 1, "variance": 0.2}
    study = popdesign.Study(
        "y = a + b * t",
        {"a": INTERCEPT, "b": slope},
        {"y": {"additive_sd": 0.5}},
        fixed=["additive_sd(y)"],
    )
    design = [{"subjects": 10, "times": [time]} for time in (0, 2, 5)]
    exact, truth = (popdesign.information(study, design, method) for method in ("exact", "fo"))
    assert exact.converged
    assert exact.d_criterion == pytest.approx(truth.d_criterion, rel=0.005)


def test_too_little_effort_is_reported_with_a_wider_interval(example):
    study = example("warfarin_early")
    result = popdesign.information(study, effort=1e-3)
    assert not result.converged
    assert result.d_interval[0] < 295 < result.d_interval[1]
    assert "tolerance was not met" in str(result)


def test_an_unused_random_parameter_leaves_the_rest_estimable():
    design = [{"subjects": 8, "times": [0, 1]}]
    result = popdesign.information(line(c=3, d={"value": 1, "variance": 0.2}), design)
    without = popdesign.information(line(), design, "fo").se
    assert result.converged
    assert result.d_criterion == 0
    assert set(result.se[np.isinf(result.se)].index) == {"c", "d", "variance(d)"}
    np.testing.assert_allclose(result.se[without.index], without, rtol=0.02)


def test_one_sample_cannot_tell_variability_from_residual_error():
    result = popdesign.information(line(), [{"subjects": 3, "times": [0]}])
    assert result.converged
    assert result.se["a"] == pytest.approx(0.5, rel=0.02)
    assert np.isinf(result.se.drop("a")).all()


def lagged(into, error, variance=0.1):
    model = f"{ORAL}lag({into}) = delay * exp(effect * fed)"
    parameters = {"ka": 1, "V": {"value": 8, "variance": 0.1}, "CL": 0.5, "effect": 0.3}
    parameters["delay"] = {"value": 0.7, "variance": variance}
    doses = [{"amount": 70, "into": into}]
    design = [
        {"subjects": 9, "times": [0.5, 1, 2, 9], "doses": doses, "covariates": {"fed": f}}
        for f in (0, 1)
    ]
    return popdesign.Study(model, parameters, {"conc": error}, {"food": design})


@pytest.mark.parametrize(
    "study", [lagged("central", {"additive_sd": 0.3}), lagged("depot", {"proportional_sd": 0.1})]
)
def test_a_fixed_effect_that_moves_a_random_jump_is_refused(study):
    with pytest.raises(popdesign.ModelError, match=r"parameters\.effect: .* moves a jump"):
        popdesign.information(study)


def test_a_threshold_on_a_random_effect_is_found_inside_a_rate():
    model = "d/dt(y) = -k * ifelse(k < slow, 0.3, 1) * y; y(0) = 1"
    parameters = {"k": {"value": 0.2, "sd": 0.3}, "slow": 0.17}
    study = popdesign.Study(model, parameters, {"y": {"additive_sd": 0.02}})
    with pytest.raises(popdesign.ModelError, match=r"parameters\.slow: .* moves a jump"):
        popdesign.information(study, [{"subjects": 50, "times": [1, 5]}])


@pytest.mark.parametrize(
    "study", [lagged("depot", {"additive_sd": 0.3}), lagged("central", {"additive_sd": 0.3}, 0)]
)
def test_a_kink_or_a_jump_that_all_subjects_share_is_accepted(study):
    assert popdesign.information(study, tolerance=0.05).rse["V"] < 20


def test_saturable_elimination_never_leaps_through_zero():
    model = "d/dt(central) = -vmax * level / (km + level)\nlevel = central / V\nroot = sqrt(level)"
    parameters = {
        "V": 3,
        "vmax": {"value": 4, "variance": 0.3},
        "km": {"value": 0.05, "variance": 1},
    }
    study = popdesign.Study(
        model, parameters, {"root": {"additive_sd": 1}}, fixed=["km", "variance(km)"]
    )
    design = [
        {"subjects": 20, "times": [1, 8, 20, 48], "doses": [{"amount": 100, "into": "central"}]}
    ]
    assert popdesign.information(study, design, tolerance=0.03).converged
