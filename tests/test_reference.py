"""The example studies against independent calculations and other programs' published figures."""

import json
from pathlib import Path

import numpy as np
import pytest

import popdesign
from popdesign import Study

ROWS = json.loads(Path(__file__).with_name("expected.json").read_text())
GRID = [0.25, 0.5, 1, 2, 4, 6, 12, 24, 36, 48, 72, 120]


def rows(exact):
    chosen = [row for row in ROWS if (row["method"] == "exact") == exact]
    return [pytest.param(row, id="{study}-{design}-{method}".format(**row)) for row in chosen]


@pytest.mark.parametrize("row", rows(exact=False))
def test_first_order(example, row):
    found = popdesign.information(example(Path(row["study"]).stem), row["design"], row["method"])
    allowed = 1e-3 if row["method"] == "fo" else 1e-4
    assert found.d_criterion == pytest.approx(row["d_criterion"], rel=allowed)
    assert found.rse.to_dict() == pytest.approx(row["rse"], rel=allowed)
    assert found.d_interval == (found.d_criterion, found.d_criterion)
    np.testing.assert_allclose(found.mean_term + found.covariance_term, found.matrix)


@pytest.mark.parametrize("row", rows(exact=True))
def test_exact(example, row):
    tolerance = max(0.005, row["d_uncertainty"] / 2)
    found = popdesign.information(
        example(Path(row["study"]).stem), row["design"], "exact", tolerance
    )
    low, high = found.d_interval
    assert found.converged
    assert (
        low * (1 - row["d_uncertainty"]) <= row["d_criterion"] <= high * (1 + row["d_uncertainty"])
    )
    assert found.rse.to_dict() == pytest.approx(
        row["rse"], rel=4 * tolerance + row["rse_uncertainty"]
    )


@pytest.mark.parametrize(("method", "published"), [("fo-block", 248.8), ("fo", 318.2)])
def test_hcv_criterion_on_the_log_scale(example, method, published):
    allowed = {"rel": 1e-3} if method == "fo" else {"abs": 0.05}  # theirs is by differences
    study = example("hcv")
    found = popdesign.information(study, method=method)
    values = np.prod([parameter.value for parameter in study.parameters.values()])
    assert found.d_criterion * values ** (2 / 16) == pytest.approx(published, **allowed)


def test_hcv_published_errors(example):
    found = popdesign.information(example("hcv"), method="fo").rse
    assert found.iloc[:7].round(1).tolist() == [8.6, 6.9, 8.4, 13.5, 7.5, 8.5, 8.7]


def test_nonmem_design_determinant(example):
    found = popdesign.information(example("warfarin_early"), method="fo-block")
    assert np.linalg.slogdet(found.matrix)[1] == pytest.approx(39.518206, abs=1e-4)


def flagged(comparison, method):
    table = comparison.directions
    return table[(table.method == method) & table.disagrees]


def test_rich_warfarin_misleads_fo_about_ka_alone(example):
    comparison = popdesign.compare(example("warfarin"), "rich")
    worst = flagged(comparison, "fo").sort_values("se_ratio").iloc[0]
    assert (worst.leading, worst.se_ratio) == ("ka", pytest.approx(1 / 3, abs=0.04))
    assert flagged(comparison, "fo-block").empty
    assert comparison.rse.loc["ka", ["fo", "complete", "exact"]].round(1).tolist() == [
        4.8,
        13.7,
        14.1,
    ]
    assert "ka" in comparison.beyond_bound["fo"] and not comparison.beyond_bound["fo-block"]
    assert any("no analysis can reach" in sentence for sentence in comparison.sentences)


@pytest.mark.parametrize("method", ["fo", "fo-block"])
def test_sparse_warfarin_trades_the_residual_against_volume(example, method):
    found = flagged(popdesign.compare(example("warfarin"), "sparse", 0.02), method)
    loadings = found[found.weak].iloc[0]["ka":]
    first, second = loadings.astype(float).abs().nlargest(2).index
    assert {first.partition("_")[0], second} == {"proportional", "variance(V)"}
    assert loadings[first] * loadings[second] < 0


def test_early_warfarin_is_weakest_on_the_variance_of_clearance(example):
    weakest = popdesign.compare(example("warfarin_early"), tolerance=0.05).directions.iloc[0]
    assert (weakest.leading, weakest.weak) == ("variance(CL)", True)


def test_sparse_emax_makes_fo_block_pessimistic_about_the_residual(example):
    comparison = popdesign.compare(example("sigmoid_emax"), "sparse", 0.03)
    residual = comparison.rse.iloc[-1]
    assert residual["fo-block"] / residual["exact"] == pytest.approx(7, abs=0.7)
    assert flagged(comparison, "fo-block").se_ratio.max() > 6


def test_a_linear_model_leaves_nothing_to_flag():
    effect = {"value": 2, "variance": 0.5, "distribution": "normal"}
    study = Study(
        "y = a + b * t",
        {"a": effect, "b": effect},
        {"y": {"additive_sd": 0.5}},
        {"d": [{"subjects": 100, "times": [0, 1, 2, 3]}]},
    )
    comparison = popdesign.compare(study)
    exact, full, block = (comparison.results[m] for m in ("exact", "fo", "fo-block"))
    np.testing.assert_allclose(full.matrix, block.matrix, atol=1e-9)
    assert exact.d_criterion == pytest.approx(full.d_criterion, rel=0.005)
    assert not comparison.directions[["weak", "disagrees"]].to_numpy().any()


def test_each_method_picks_another_schedule(example):
    study = example("warfarin")
    candidates = popdesign.subsets(study, "rich", times=GRID, choose=3)
    table = {
        (0.25, 2, 120): (1028.1, 829.2, 893),
        (2, 4, 120): (883.7, 873.5, 844),
        (1, 6, 120): (835.0, 833.5, 906.5),
        (1, 4, 120): (881.5, 852.8, 905.4),
        (0.5, 4, 120): (874.5, 830.9, 905.0),
    }
    schedules = list(table)
    for column, method in enumerate(("fo", "fo-block")):
        ranking = popdesign.rank(study, candidates, method)
        found = dict(zip(ranking.times, ranking.d_criterion, strict=True))
        assert (len(found), ranking.times[0]) == (220, schedules[column])
        assert [round(found[times], 1) for times in table] == [
            row[column] for row in table.values()
        ]
    ranking = popdesign.rank(study, candidates)
    assert set(ranking.times[:3]) == set(schedules[2:])
    assert ranking["rank"][:3].tolist() == [1, 1, 1] and ranking.tied[:3].all()
    for row in ranking[ranking.times.isin(schedules)].itertuples():
        assert row.d_low - 2 <= table[row.times][2] <= row.d_high + 2
    losses = {method: pick["loss"] for method, pick in ranking.attrs["picks"].items()}
    assert losses == pytest.approx({"fo": 1 - 893 / 906.5, "fo-block": 1 - 844 / 906.5}, abs=0.008)


def one_sample(formula, theta, sd, residual):
    return Study(
        f"y = {formula}",
        {"theta": theta, "eta": {"value": 0, "sd": sd, "distribution": "normal"}},
        {"y": {"additive_sd": residual}},
        {"d": [{"subjects": 1}]},
        fixed=["eta", "sd(eta)", "additive_sd(y)"],
    )


def test_worked_moments():
    moments = popdesign.compare(one_sample("theta + eta + 0.5 * eta^2", 2, 0.8, 0.6)).moments
    expected = {"mean_fo": 2, "variance_fo": 1, "mean_exact": 2.32, "variance_exact": 1.2048}
    assert moments.iloc[0][list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)


def test_worked_density_and_score(example):
    study = example("quadratic").with_values({"theta": 0})
    found = popdesign.marginal(study, "one", [0], rule="gauss-hermite", nodes=3)
    assert (round(found.density, 6), round(found.score["theta"], 5)) == (0.267439, -0.01657)


@pytest.mark.parametrize("method", ["exact", "fo", "fo-block"])
def test_worked_linear_benchmark(method):
    found = popdesign.information(one_sample("theta + eta", 2, 0.8, 0.6), method=method)
    assert found.d_criterion == pytest.approx(1, abs=0.005 if method == "exact" else 1e-12)
