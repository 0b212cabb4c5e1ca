"""What the interface promises, properties that information must have, and singular designs."""

import math
from dataclasses import replace

import numpy as np
import pytest

import popdesign
from popdesign import Study, StudyError

METHODS = ["exact", "fo", "fo-block"]
ORAL = (
    "d/dt(depot) = -ka * depot; d/dt(central) = ka * depot - CL / V * central; conc = central / V"
)


def arm(times, into="depot", **more):
    return {"subjects": 32, "times": times, "doses": [{"amount": 70, "into": into, **more}]}


def matrix(study, design=None, method="fo"):
    return popdesign.information(study, design, method).array


@pytest.fixture
def warfarin(example):
    return example("warfarin")


def test_occasions_match_poped():
    """PopED 0.7's example of variability between occasions, run with tight solver tolerances."""
    study = Study(
        ORAL,
        {
            "CL": {"value": 3.75, "variance": 0.0625, "occasion_variance": 0.09},
            "V": {"value": 72.8, "variance": 0.09},
            "ka": {"value": 0.25, "variance": 0.09},
        },
        {"conc": {"proportional_variance": 0.04, "additive_variance": 5e-6}},
        fixed=["proportional_variance(conc)", "additive_variance(conc)"],
    )
    occasions = {"subjects": 20, "occasions": [{"start": 0}, {"start": 144}]}
    arms = [arm([1, 2, 8, 240, 245], amount=a, every=24, count=11) | occasions for a in (20, 40)]
    found = popdesign.information(study, arms, "fo-block")
    expected = {"CL": 6.2250162, "V": 8.8171018, "ka": 10.67217, "variance(CL)": 106.4389169}
    expected |= {"variance(V)": 42.9158646, "variance(ka)": 62.8839996}
    assert found.rse.to_dict() == pytest.approx(
        expected | {"occasion_variance(CL)": 79.42039}, rel=1e-4
    )


@pytest.mark.parametrize(("dose", "sample"), [(3 * 0.3, 0.9), (0.9, 3 * 0.3), (0.9, 0.9)])
def test_a_sample_at_a_dose_is_a_trough_unless_it_says_otherwise(warfarin, dose, sample):
    def found(last):
        design = arm([0.5, 5, last], "central")
        design["doses"].append({"amount": 70, "into": "central", "time": dose})
        return popdesign.information(warfarin, [design], "fo")

    before, after = found(sample), found({"at": [sample], "side": "after"})
    np.testing.assert_allclose(before.array, found(0.9 - 1e-8).array, 1e-5)
    np.testing.assert_allclose(after.array, found(0.9 + 1e-8).array, 1e-5)
    assert any("conc at 0.9 was taken before" in note for note in before.notes)
    assert any("conc at 0.9 was taken after" in note for note in after.notes)
    assert [one.samples.dose_number[1] for one in (before, after)] == [1, 2]


def test_no_side_is_mentioned_where_it_changes_nothing(warfarin):
    design = [arm([1, 24, 48], time=0, every=24, count=3)]
    assert popdesign.information(warfarin, design, "fo").notes == []


@pytest.mark.parametrize("reset", [False, True])
def test_a_trough_between_occasions(reset):
    study = Study(
        "d/dt(x) = -k * x; x(0) = 5; y = x * size",
        {"k": {"value": 0.1, "variance": 0.1}},
        {"y": {"additive_sd": 1}},
    )
    occasions = [{"start": 0}, {"start": 10, "covariates": {"size": 3}, "reset": reset}]
    design = arm([10], "x", time=10) | {"occasions": occasions, "covariates": {"size": 1}}
    moments = popdesign.compare(study, [design], 0.2).moments
    assert moments.mean_fo[0] == pytest.approx(15 if reset else 5 * math.exp(-1))


@pytest.mark.parametrize("method", METHODS)
def test_certain_zeros_are_left_out_and_said_to_be(warfarin, method):
    times = [0.5, 6, 24, 120]
    found = popdesign.information(warfarin, [arm([0, *times]), arm([1], amount=0)], method)
    plain = popdesign.information(warfarin, [arm(times)], method)
    assert found.d_criterion == pytest.approx(
        plain.d_criterion, 0.01 if method == "exact" else 1e-12
    )
    assert sum("certain to be zero" in note for note in found.notes) == 2


def line(**parameters):
    normal = {"value": 2, "variance": 0.5, "distribution": "normal"}
    return Study("y = a + b * t", {"a": normal, "b": 1, **parameters}, {"y": {"additive_sd": 0.5}})


@pytest.mark.parametrize("method", METHODS)
def test_repeated_times_are_replicates(method):
    found = popdesign.information(line(), [{"subjects": 1, "times": [1, 1, 1, 2]}], method)
    assert found.matrix.loc["a", "a"] == pytest.approx(1 / (0.5 + 0.25 / 4), rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_a_value_of_zero_has_an_se_and_no_rse(method):
    found = popdesign.information(line(b=0), [{"subjects": 8, "times": [0, 1]}], method)
    assert found.se["b"] == pytest.approx(0.25, rel=0.02) and math.isnan(found.rse["b"])


@pytest.mark.parametrize("method", METHODS)
def test_units_change_no_rse(warfarin, method):
    minutes = warfarin.with_values({"ka": 1 / 60, "CL": 150 / 60, "V": 8000})
    times = [0.5, 6, 24, 120]
    one = popdesign.information(warfarin, [arm(times)], method)
    other = popdesign.information(minutes, [arm([60 * t for t in times], amount=7e7)], method)
    np.testing.assert_allclose(one.rse, other.rse, 1e-4 if method == "exact" else 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_spelling_spreads_otherwise_only_changes_variables(warfarin, method):
    sds = {
        name: {"value": p.value, "sd": p.variance**0.5} for name, p in warfarin.parameters.items()
    }
    pair, (v, c) = {"between": ["V", "CL"]}, (0.02**0.5, 0.07**0.5)
    one = replace(warfarin, covariances=[pair | {"value": 0.5 * v * c}])
    other = replace(
        warfarin,
        parameters=sds,
        observations={"conc": {"proportional_sd": 0.1}},
        covariances=[pair | {"correlation": 0.5}],
    )
    jacobian = np.diag([1, 1, 1, 2 * 0.6**0.5, 2 * v, 2 * c, v * c, 0.2])
    jacobian[6, 4:6] = 0.5 * c, 0.5 * v
    expected, found = jacobian.T @ matrix(one, None, method) @ jacobian, matrix(other, None, method)
    scale = np.sqrt(np.outer(found.diagonal(), found.diagonal()))
    np.testing.assert_allclose(
        found / scale, expected / scale, atol=0.01 if method == "exact" else 1e-9
    )


@pytest.mark.parametrize("method", METHODS)
def test_arms_add_up(warfarin, method):
    arms = [arm([0.5, 6, 24, 120]), arm([1, 2, 12, 48, 96], amount=20) | {"subjects": 9}]
    whole, parts = matrix(warfarin, arms, method), sum(matrix(warfarin, [a], method) for a in arms)
    scale = np.sqrt(np.outer(whole.diagonal(), whole.diagonal()))
    np.testing.assert_allclose(
        whole / scale, parts / scale, atol=0.02 if method == "exact" else 1e-12
    )


@pytest.mark.parametrize("seed", range(4))
def test_an_added_sample_never_loses_exact_information(warfarin, seed):
    times = np.geomspace(0.3, 100, 5) * np.random.default_rng(seed).uniform(0.7, 1.3, 5)
    fewer, more = (
        popdesign.information(warfarin, [arm(chosen.tolist())], tolerance=0.01)
        for chosen in (np.delete(times, seed), times)
    )
    assert more.d_interval[1] > fewer.d_interval[0] and (more.se < 1.04 * fewer.se).all()
    assert np.linalg.eigvals(np.linalg.solve(fewer.array, more.array)).real.min() > 0.96


def test_one_seed_gives_the_same_bits_on_any_number_of_threads(warfarin, monkeypatch):
    candidates = popdesign.subsets(warfarin, "rich", times=[0.5, 2, 6, 24, 120], choose=4)
    found = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("POPDESIGN_THREADS", threads)
        ranking = popdesign.rank(warfarin, candidates, seed=3, tolerance=0.02)
        one = popdesign.information(warfarin, "sparse", tolerance=0.01, seed=3)
        found.append((one.array.tobytes(), one.d_interval, ranking.d_criterion.tolist()))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("name", ["warfarin", "two_compartment", "hcv"])
@pytest.mark.parametrize("method", ["fo", "fo-block"])
def test_a_candidates_row_does_not_depend_on_its_neighbours(example, name, method):
    study, grid = example(name), [1e-4, 0.5, 7, 24, 25, 130]
    observation = next(iter(study.observations))

    def rows(times):
        candidates = popdesign.subsets(study, None, times, 4, observation=observation)
        return popdesign.rank(study, candidates, method).set_index("times").d_criterion

    for times, value in rows(grid).iloc[::4].items():
        assert rows(times).iloc[0] == value


@pytest.mark.parametrize("method", METHODS)
def test_confounded_bioavailability_volume_and_clearance(warfarin, method):
    study = replace(
        warfarin,
        model=warfarin.model + "bioavailability(depot) = F",
        parameters={**warfarin.parameters, "F": 0.8},
    )
    found, plain = (popdesign.information(s, method=method) for s in (study, warfarin))
    assert (found.d_criterion, found.converged) == (0, True)
    assert set(found.se.index[np.isinf(found.se)]) == {"F", "V", "CL"}
    rest = plain.rse.drop(["V", "CL"])
    np.testing.assert_allclose(found.rse[rest.index], rest, 0.02 if method == "exact" else 1e-7)
    (combination,) = found.inestimable
    assert all(name in combination for name in ("F", "V", "CL"))


@pytest.mark.parametrize("method", METHODS)
def test_unused_parameters(method):
    study = line(c=3, d={"value": 1, "variance": 0.2})
    found = popdesign.information(study, [{"subjects": 8, "times": [0, 1]}], method)
    assert set(found.se.index[np.isinf(found.se)]) == {"c", "d", "variance(d)"}
    assert found.converged and found.se["b"] == pytest.approx(0.25, rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_one_sample_of_a_linear_model(method):
    found = popdesign.information(line(), [{"subjects": 3, "times": [0]}], method)
    assert set(found.se.index[np.isfinite(found.se)]) == {"a"}
    assert found.converged and found.se["a"] == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_no_random_effects(method):
    t = np.array([0.5, 2, 6])
    study = Study("y = a * exp(-k * t)", {"a": 10, "k": 0.3}, {"y": {"additive_sd": 0.5}})
    slopes = np.exp(-0.3 * t) * np.array([t**0, -10 * t])
    expected = np.diag([0, 0, 6.0])
    expected[:2, :2] = slopes @ slopes.T
    found = popdesign.information(study, [{"subjects": 1, "times": t.tolist()}], method)
    np.testing.assert_allclose(found.array, expected / 0.25, 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("variance = 0.6", "varaince = 0.6", r"parameters\.ka.*Did you mean 'variance'"),
        ("CL / V", "CLL / V", r"CLL.*line"),
        ("variance = 0.6", "variance = -0.6", r"parameters\.ka.*-0\.6"),
        (
            "title",
            'covariances = [{ between = ["V", "CL"], value = 1 }]\ntitle',
            "positive definite",
        ),
        ("central / V\n", "sqrt(central / V - 5)\n", r"'conc' .* at time .*V = 8"),
    ],
)
def test_errors_name_the_place(warfarin, old, new, message):
    with pytest.raises(StudyError, match=message):
        text = popdesign.dumps(warfarin).replace(old, new, 1)
        popdesign.information(popdesign.loads(text), method="fo-block")
