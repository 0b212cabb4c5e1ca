"""Simulated trials, and what their refits show."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from test_fit import one_way
from test_objective import decay

import popdesign
from popdesign import StudyError, simulate, validate
from popdesign.estimation.estimators import Settings
from popdesign.estimation.trials.refits import Refitter
from popdesign.estimation.trials.result import Share

LAYOUT = [{"subjects": 20, "times": [0, 1, 2, 3]}]


def test_warfarin_refits_bear_out_exact_and_contradict_fo(example):
    found = validate(example("warfarin"), "rich", 80)
    assert found.failed == 0
    assert found.contradicted["exact"] == [] and "ka" in found.contradicted["fo"]


def test_a_balanced_layout_has_its_known_bias_spread_and_power():
    """Each trial's mean and variance are normal and χ², so all of this has a closed form."""
    study, of_means = one_way(), 2 + 0.3 / 4
    found = validate(study, LAYOUT, 300, "fo", precision={"a": 10}, null={"a": 2.3})
    table = found.summary
    assert table.loc["a", "se_low"] < math.sqrt(of_means / 20) < table.loc["a", "se_high"]
    assert (
        table.loc["variance(a)", "bias_low"]
        < -of_means / 20
        < table.loc["variance(a)", "bias_high"]
    )
    shift, critical = 0.7 / math.sqrt(of_means / 20), math.sqrt(19 * math.expm1(3.8415 / 20))
    low, high = found.rejected.interval
    assert low < stats.nct.sf(critical, 19, shift) < high
    low, high = found.precision_met["a"].interval
    assert low < stats.nct.sf(10 * math.sqrt(19 / 20), 19, 3 / math.sqrt(of_means / 20)) < high


def test_a_variance_is_tested_on_its_boundary():
    study = one_way().with_values({"variance(a)": 0.02})
    found = validate(study, LAYOUT, 20, "exact", null={"variance(a)": 0})
    fits = found.fits
    assert 0 < found.summary.loc["variance(a)", "on_boundary"] < 20
    assert fits["test_statistic"].min() > -0.05
    expected = 0.5 * stats.chi2.sf(fits["test_statistic"].clip(lower=0), 1)
    assert fits["p_value"].tolist() == pytest.approx(expected)


def test_a_trial_can_be_simulated_and_fitted_again_alone():
    study = decay()
    again = popdesign.fit(study, simulate(study, seed=5, trial=2), "focei")
    assert validate(study, None, 3, "focei", seed=5).estimates.loc[2].tolist() == pytest.approx(
        again.estimates.tolist()
    )


def test_threads_and_workers_change_nothing(monkeypatch):
    study, runs = decay(), []
    for threads in "13":
        monkeypatch.setenv("POPDESIGN_THREADS", threads)
        runs.append(validate(study, None, 6))
    assert runs[0].fits.equals(runs[1].fits)
    sent = pickle.dumps(Refitter(study, study.design(), Settings("fo", 0.05), "hessian", None))
    assert pickle.loads(sent)(0).status == "converged"
    distributed = pytest.importorskip("distributed")
    with distributed.Client(
        processes=False, n_workers=2, dashboard_address="127.0.0.1:0"
    ) as client:
        assert validate(study, None, 6, scheduler=client).fits.equals(runs[0].fits)


def test_failed_fits_are_counted_and_count_against_shares():
    found = validate(one_way(), LAYOUT, 4, "fo", precision={"a": 1000})
    refits = [found.refits[0]._replace(status="iteration limit"), *found.refits[1:]]
    spoilt = replace(found, refits=refits)
    assert spoilt.failures == {"iteration limit": 1} and len(spoilt.estimates) == 3
    assert spoilt.precision_met["a"] == Share(3, 4)
    assert "1 failed" in repr(spoilt) and "iteration limit: 1" in repr(spoilt)
    assert "4 failed" in repr(replace(found, refits=refits[:1] * 4))
    assert Share(3, 4).interval == pytest.approx(
        stats.binomtest(3, 4).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 1}, "no spread"),
        ({"trials": 10**9}, "the limit is"),
        ({"precision": {"aa": 10}}, "Did you mean 'a'"),
        ({"null": {"a": 0}, "alpha": 5}, "not between 0 and 1"),
        ({"design": [{"subjects": 2.5, "times": [1]}]}, "not whole"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(StudyError, match=message):
        validate(one_way(), **{"design": LAYOUT} | options)


def test_simulated_subjects_have_their_distributions_and_read_back():
    study = popdesign.Study(
        "y = a + WT\nrisk = h",
        {"a": {"value": 1, "variance": 0.64, "distribution": "normal"}, "h": 0.2},
        {"y": {"additive_sd": 0.6, "uloq": 5}, "risk": {"distribution": "time_to_event"}},
    )
    arm = {"subjects": 600, "times": {"y": [1, 2], "risk": [3]}, "missed": 0.2, "dropout_rate": 0.1}
    design = [arm | {"covariates": {"WT": {"distribution": "normal", "mean": 3, "sd": 1}}}]
    data = simulate(study, design)
    first, events = data[(data["DVID"] == 1) & (data["TIME"] == 1)], data[data["DVID"] == 2]
    assert stats.binomtest(len(first), 600, 0.8 * math.exp(-0.1)).pvalue > 0.01
    assert (
        stats.binomtest(int(first["CENS"].eq(-1).sum()), len(first), stats.norm.sf(0.5**0.5)).pvalue
        > 0.01
    )
    assert stats.kstest(events["WT"], "norm", (3, 1)).pvalue > 0.01
    assert data["DV"].max() == 5
    found = popdesign.fit(study, data, "laplace")
    assert found.estimates["h"] == pytest.approx(
        events["DV"].sum() / events["TIME"].sum(), rel=1e-3
    )
    assert np.abs((found.estimates - [1, 0.2, 0.64, 0.6]) / found.se).max() < 3


def test_the_report_shows_the_validation(tmp_path):
    section = popdesign.validation_section(20, method="fo", precision={"ke": 40})
    popdesign.write_report(decay(), tmp_path / "r.html", sensitivity="none", extra=[section])
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "20 simulated trials, refitted by fo" in page and "RSE of ke at most 40%" in page
    assert "predicted SE / empirical SE" in page
