"""Sample size, power, the paediatric rule, shrinkage and windows, against direct calculations."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import popdesign
from popdesign import Design, Study, StudyError
from popdesign.cli.main import app

DESIGNS = Path(__file__).parents[1] / "designs"
WARFARIN = popdesign.load(DESIGNS / "warfarin.toml")
BLOCK, METHODS = "fo-block", ["fo-block", "exact"]
TWO_GROUPS = Study(
    "y = base + shift * treated",
    {"base": {"value": 10, "sd": 3, "distribution": "normal"}, "shift": 2},
    {"y": {"additive_sd": 4}},
    {"trial": [{"subjects": 50, "covariates": {"treated": x}} for x in (0, 1)]},
    fixed=["additive_sd(y)"],
)  # the shift's SE is 5 sqrt(2 / n), which is 1


@pytest.mark.parametrize("method", METHODS)
def test_subjects_for_a_precision(method):
    found = popdesign.sample_size(TWO_GROUPS, None, "rse(shift) <= 30", method)
    assert found.by_arm == pytest.approx((139, 139), abs=method == "exact")
    assert found.information.rse["shift"] <= 30


def test_prior_information_saves_subjects_and_the_inestimable_is_refused():
    found = popdesign.sample_size(TWO_GROUPS, None, "se(shift) <= 0.6", BLOCK, prior={"shift": 1})
    assert found.by_arm == (89, 89)
    single = Design((replace(WARFARIN.design().arms[0], times=[1]),))
    with pytest.raises(StudyError, match="not even"):
        popdesign.sample_size(WARFARIN, single, {"CL": 15}, BLOCK)


@pytest.mark.parametrize("method", METHODS)
def test_wald_power_is_that_of_two_means(method):
    found = popdesign.power(TWO_GROUPS, None, "shift", method)
    assert found.power == pytest.approx(stats.ncx2.sf(stats.chi2.ppf(0.95, 1), 1, 4), abs=3e-3)
    assert found.by_arm == pytest.approx((99, 99), abs=method == "exact")


def test_equivalence_power_is_the_share_of_intervals_inside_the_limits():
    estimates = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000, loc=2)
    inside = (estimates - 1.644854 > -1) & (estimates + 1.644854 < 4.5)
    found = popdesign.power(TWO_GROUPS, None, "shift", BLOCK, equivalence=(-1, 4.5))
    assert found.power == pytest.approx(inside.mean(), abs=1e-4)
    assert popdesign.power(TWO_GROUPS, None, "shift", BLOCK, equivalence=(-1, 1)).subjects is None
    with pytest.raises(StudyError, match="not a percentage"):
        popdesign.power(TWO_GROUPS, None, "shift", BLOCK, power=80)


@pytest.mark.parametrize("method", METHODS)
def test_one_rich_group_with_sd_04_needs_ten_children(method):
    values = {"variance(CL)": 0.16, "variance(V)": 0.16, "proportional_variance(conc)": 4e-4}
    study = WARFARIN.with_values(values)
    design = Design((replace(study.design().arms[0], subjects=9),))
    found = popdesign.paediatric_precision(study, design, method=method)
    logs = np.random.default_rng(0).normal(0, 0.4, (100_000, 9))
    within = stats.t.ppf(0.975, 8) * logs.std(1, ddof=1) / 3 <= np.log(1.4)
    assert found.table["power"].tolist() == pytest.approx([within.mean()] * 2, abs=0.01)
    assert found.subjects == 10 and not found.passes


def test_shrinkage_matches_nonmem():
    table = popdesign.shrinkage(popdesign.load(DESIGNS / "warfarin_early.toml"), None, BLOCK).table
    assert table["shrinkage_sd"].tolist() == pytest.approx([3.636, 14.096, 78.157], abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_individual_information_of_a_linear_model(method):
    found = popdesign.shrinkage(TWO_GROUPS, None, method)
    assert found.information["1"].iloc[0, 0] == pytest.approx(1 / 9 + 1 / 16, rel=0.01)


def test_exact_shrinkage_matches_a_dense_grid():
    parameters = {"k": {"value": 0.5, "variance": 1.0}}
    arms = [{"subjects": 10, "times": [2]}]
    study = Study("y = exp(-k * t)", parameters, {"y": {"additive_sd": 0.2}}, {"one": arms})
    effects, outcomes = np.linspace(-8, 8, 801), np.linspace(-2, 3, 1001)[:, None]
    joint = stats.norm.pdf(outcomes, np.exp(-np.exp(effects)), 0.2) * stats.norm.pdf(effects)
    explained = ((joint @ effects) ** 2 / joint.sum(1)).sum() / joint.sum()
    found = popdesign.shrinkage(study).table["shrinkage_variance"][0]
    assert found == pytest.approx(100 * (1 - explained), abs=0.5)


@pytest.mark.parametrize("method", METHODS)
def test_every_schedule_within_the_windows_keeps_the_efficiency(method):
    start = [0.5, 4, 24, 120]
    design = Design((replace(WARFARIN.design().arms[0], times=start),))
    table = popdesign.sampling_windows(WARFARIN, design, 0.95, method, tolerance=0.01).table
    edges = table[["earliest", "latest"]].to_numpy()
    schedules = [start, *product(*edges), *np.random.default_rng(0).uniform(*edges.T, (8, 4))]
    ranking = popdesign.rank(WARFARIN, [list(s) for s in schedules], method, 0.01, seed=5, top=25)
    values = ranking.set_index("candidate")["criterion"]
    assert values.min() / values["1"] == pytest.approx(
        0.952, abs=0.002 if method == BLOCK else 0.015
    )
    assert (np.diff(edges.ravel()) >= 0).all()


def test_the_curve_holds_the_optimum_for_each_number_of_samples():
    study = popdesign.load(DESIGNS / "warfarin_early.toml")
    curve = popdesign.efficiency_curve(study, None, [2, 3, 5], BLOCK, time_range=(0.01, 200))
    expected = [0, np.exp((47.533105 - 51.597721) / 7), 1]
    assert curve["efficiency"].tolist() == pytest.approx(expected, rel=1e-5)
    assert "can estimate" in curve["note"][0]


def test_the_curve_says_where_the_tolerance_was_not_met():
    study, space = popdesign.load(DESIGNS / "warfarin.toml"), {"grid": [1, 24, 120], "effort": 1e-4}
    rough, fine = (
        popdesign.efficiency_curve(study, "sparse", [3], tolerance=tolerance, **space)["note"][0]
        for tolerance in (0.5, 1e-4)
    )
    assert (rough, fine) == ("", "With 3 samples, the tolerance was not met.")


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        (["sample-size", "--require", "rse(CL) <= 3"], "subjects", 80),
        (["power", "--effect", "CL", "--equivalence", "0.1,0.2"], "power", 1.0),
        (["paediatric"], "passes", True),
        (["shrinkage"], "converged", True),
        (["windows", "--efficiency", "0.97"], "least_efficiency", 0.97),
        (["weights", "--choose", "3", "--from", "0.25,4,6,12,120"], "efficiency_bound", 1.0),
        (["curve", "--samples", "3,4"], "method", BLOCK),
        (["rank", "--uncertain", "CL=30", "--draws", "4", "--robust", "maximin"], "method", BLOCK),
    ],
)
def test_each_command_prints_a_table_or_json(arguments, key, expected):
    command = [arguments[0], str(DESIGNS / "warfarin.toml"), *arguments[1:], "--method", BLOCK]
    plain, as_json = (CliRunner().invoke(app, command + more) for more in ([], ["--json"]))
    assert plain.exit_code == 0 and len(plain.stdout.splitlines()) >= 3
    assert json.loads(as_json.stdout)[key] == pytest.approx(expected, abs=1e-3)


def test_first_order_shrinkage_counts_variability_between_occasions():
    level = {"value": 10, "variance": 4, "occasion_variance": 2, "distribution": "normal"}
    study = Study("y = level + 0 * t", {"level": level}, {"y": {"additive_variance": 2}})
    arm = {"subjects": 5, "times": [1, 2, 11, 12], "occasions": [{"start": 0}, {"start": 10}]}
    found = popdesign.shrinkage(study, [arm], BLOCK).table["shrinkage_variance"][0]
    assert found == pytest.approx(100 / (1 + 4 * 2 / (2 + 2 / 2)))


def test_a_design_with_a_population_file_is_printed_as_json(tmp_path):
    (tmp_path / "people.csv").write_text("treated\n0\n1\n")
    text = popdesign.dumps(replace(TWO_GROUPS, designs={}))
    (tmp_path / "s.toml").write_text(
        f'{text}[[designs.a]]\nsubjects = 9\npopulation = "people.csv"'
    )
    words = ["sample-size", str(tmp_path / "s.toml"), "--require", "se(shift) <= 1"]
    printed = CliRunner().invoke(app, [*words, "--method", BLOCK, "--json"]).stdout
    assert json.loads(printed)["design"]["arms"][0]["population"] == {"table": {"treated": [0, 1]}}
