"""Sensitivity: each scenario against a study written out by hand, or against closed forms."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import popdesign
from popdesign import StudyError

DESIGNS = Path(__file__).parents[1] / "designs"
STUDY = popdesign.load(DESIGNS / "warfarin.toml")
SCHEDULES = popdesign.subsets(STUDY, "rich", [0.25, 1, 2, 4, 6, 24, 120], 3)
LEVEL = popdesign.loads("""
model = "y = level + 0 * t"
parameters.level = { value = 10, sd = 2, distribution = "normal" }
observations.y = { additive_sd = 3 }
designs.four = [{ subjects = 25, times = [1, 2, 3, 4] }]
""")


def followed(result, column, method=None):
    rows = result.followed
    return rows[rows["method"] == (method or result.method)].set_index("scenario")[column]


def d_criterion(study, **changes):
    design = popdesign.Design([replace(study.design().arms[0], **changes)])
    return popdesign.information(study, design, "fo-block").d_criterion


@pytest.mark.parametrize("method", ["fo-block", "exact"])
def test_a_level_has_the_textbook_standard_error_in_every_scenario(method):
    def rse(level=10, sd=2, error=3, lost=0.0):
        counts, ways = np.arange(5), np.array([1, 4, 6, 4, 1])
        chances = ways * (1 - lost) ** counts * lost ** (4 - counts)
        return 100 / level / np.sqrt(25 * chances @ (counts / (counts * sd**2 + error**2)))

    found = followed(popdesign.sensitivity(LEVEL, method=method), "rse(level)")
    expected = {
        "baseline": rse(),
        "level = 5": rse(level=5),
        "variability × 0.25": rse(sd=0.5),
        "residual error × 2": rse(error=6),
        "samples 25% late": rse(),
        "25% of samples lost": rse(lost=0.25),
    }
    assert found[list(expected)].to_dict() == pytest.approx(
        expected, rel=0.01 if method == "exact" else 1e-9
    )


def test_winners_and_losses_are_those_of_ranking_again():
    result = popdesign.sensitivity(STUDY, SCHEDULES, "fo-block", vary="value")
    assert result.candidate == "2, 4, 120" and len(result.winners) == 7
    losses = []
    for row in result.winners[1:].itertuples():
        study = STUDY.with_values({row.assumption: row.level})
        ranking = popdesign.rank(study, SCHEDULES, "fo-block").set_index("candidate")
        losses.append(1 - ranking["efficiency"])
        assert (row.winner, row.rank) == (ranking.index[0], ranking["rank"]["2, 4, 120"])
    assert not result.stays_winner
    assert result.worst_loss == pytest.approx(max(loss["2, 4, 120"] for loss in losses))
    assert result.worst_losses["1, 6, 120"] >= max(loss["1, 6, 120"] for loss in losses) - 1e-12
    assert f"worst loss is {result.worst_loss:.1%}" in repr(result)
    assert len(result.rse) == 7 * 35 * 7


def test_scaling_the_variability_keeps_correlations_and_units_do_not_count():
    study = popdesign.load(DESIGNS / "sigmoid_emax.toml")
    result = popdesign.sensitivity(study, None, "fo-block", design="rich", spreads=[0.5])
    quarter = {q.name: q.value / 4 for q in study.quantities if "variance" in q.kind}
    expected = d_criterion(study.with_values(quarter))
    assert followed(result, "d_criterion")["variability × 0.5"] == pytest.approx(expected)

    values = {"V": [16], "variance(V)": [0.04]}
    effect = replace(STUDY, model=STUDY.model.replace("CL / V", "CL / 8"))  # V only scales
    relative = followed(popdesign.sensitivity(effect, None, "fo", values=values), "d_relative")
    assert relative["V = 16"] == pytest.approx(relative["baseline"])
    assert relative["variance(V) = 0.04"] != pytest.approx(relative["baseline"])


def test_a_late_sample_never_crosses_a_dose():
    doses = [{"amount": 70, "into": "depot", "every": 24, "count": 3}]
    arm = replace(STUDY.design().arms[0], doses=doses, times=[1, 23.5, 24, 26, 60])
    study = replace(STUDY, designs={"repeated": [arm]})
    shares = popdesign.sensitivity(study, None, "fo-block", vary="late", late=[0.1])
    delays = popdesign.sensitivity(study, None, "fo-block", vary="late", delays=[1])
    for result, times in ((shares, [1.1, 24, 24, 26.2, 61.2]), (delays, [2, 24, 24, 27, 61])):
        assert result.winners["criterion"][1] == pytest.approx(d_criterion(study, times=times))


def test_each_sampling_time_is_lost_in_turn():
    visits = popdesign.sensitivity(STUDY, None, "fo-block", design="four", vary="lost").visits
    times = [0.5, 6, 24, 120]
    left = [d_criterion(STUDY, times=[t for t in times if t != lost]) for lost in times]
    assert visits["time"].tolist() == times
    assert visits["loss"].tolist() == pytest.approx(
        1 - np.array(left) / d_criterion(STUDY, times=times)
    )


def test_first_order_stops_being_safe_as_variability_grows(monkeypatch):
    options = {"design": "rich", "vary": "variability,effort", "spreads": [0.1, 2]}
    result = popdesign.sensitivity(STUDY, tolerance=0.02, **options)
    fo = result.first_order.query("method == 'fo'").set_index("scenario")
    assert fo["safe"][:3].to_dict() == {
        "baseline": False,
        "variability × 0.1": True,
        "variability × 2": False,
    }
    assert fo["se_ratio"]["baseline"] == pytest.approx(1 / 3, rel=0.05)
    assert "fo is unsafe as planned, and safe with variability × 0.1." in result.sentences
    assert followed(result, "criterion")["seed = 1"] == pytest.approx(1753, rel=0.02)
    assert followed(result, "criterion")["seed = 1"] != followed(result, "criterion")["baseline"]
    monkeypatch.setenv("POPDESIGN_THREADS", "1")
    again = popdesign.sensitivity(STUDY, tolerance=0.02, **options)
    assert_frame_equal(again.table, result.table, check_exact=True)


def test_a_shortlist_keeps_the_followed_candidate_and_says_what_it_left_out():
    options = {"vary": "value", "values": {"ka": [2]}, "follow": "2, 4, 120", "shortlist": 2}
    result = popdesign.sensitivity(STUDY, SCHEDULES[-12:], tolerance=0.05, **options)
    ranked = result.table.query("method == 'exact' and kind == 'value'")["candidate"].tolist()
    assert "2, 4, 120" in ranked and 2 <= len(ranked) <= 7
    assert "may be larger" in result.sentences[-1]


def test_a_scenario_that_breaks_the_model_is_named_and_the_rest_go_on():
    study = replace(
        LEVEL, model="y = level + sqrt(top - t)", parameters={**LEVEL.parameters, "top": 6}
    )
    result = popdesign.sensitivity(study, method="fo-block", vary="value")
    assert result.scenarios.query("error != ''")["scenario"].tolist() == ["top = 3"]
    assert len(result.winners) == 4 and "Could not be evaluated: top = 3" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "lates"}, "Did you mean 'late'"),
        ({"vary": "effort"}, "changes nothing"),
        ({"factor": [2]}, "Did you mean 'factors'"),
        ({"factors": [0]}, "not positive"),
        ({"lost": [1]}, "below 1"),
        ({"values": {"Cl": [1]}}, "Did you mean 'CL'"),
        ({"values": {"CL": [-1]}}, "not positive"),
        ({"follow": "ric"}, "Did you mean 'rich'"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(StudyError, match=message):
        popdesign.sensitivity(STUDY, method="fo-block", **options)


def test_the_command_prints_json_and_writes_the_table(tmp_path):
    options = [
        "--method",
        "fo-block",
        "--vary",
        "value",
        "--values",
        "ka=0.5,2",
        "--json",
        "--output",
        "rows.csv",
    ]
    command = [sys.executable, "-m", "popdesign", "sensitivity", DESIGNS / "warfarin.toml"]
    run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, check=True)
    printed, rows = json.loads(run.stdout), popdesign.read_results(tmp_path / "rows.csv")
    assert (printed["candidate"], printed["stays_winner"], printed["worst_loss"]) == (
        "rich",
        True,
        0,
    )
    assert len(rows) == 9 and rows["d_criterion"][0] == pytest.approx(1794.66, rel=1e-5)
