"""Criteria, derived quantities, prior information and robust ranking, against plain NumPy."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import popdesign
from popdesign import StudyError

WARFARIN = popdesign.load(Path(__file__).parents[1] / "designs" / "warfarin.toml")
STUDY = replace(WARFARIN, derived={"half_life": "log(2) * V / CL"})
SCHEDULES = [[1, 6, 120], [0.25, 2, 24, 120], [2, 4, 120], [0.5, 36, 72]]
VALUES = np.array([quantity.value for quantity in STUDY.quantities])
HALF_LIFE = np.array([0, 1 / 8, -1 / 0.15, 0, 0, 0, 0])  # the gradient of its logarithm


def design(times):
    return popdesign.Design((replace(STUDY.design().arms[0], times=times),))


def matrix(times, study=STUDY):
    return popdesign.information(study, design(times), "fo-block").array


def ranked(method="fo-block", **options):
    return popdesign.rank(STUDY, SCHEDULES, method, **options).sort_values("candidate")


def relative(covariance):
    return covariance / np.outer(VALUES, VALUES)


@pytest.mark.parametrize(
    ("criterion", "variance"),
    [
        ("D", lambda c: np.linalg.det(c) ** (1 / 7)),
        ("Ds(V, CL)", lambda c: np.linalg.det(c[1:3, 1:3]) ** 0.5),
        ("Ds(V, CL, half_life)", lambda c: np.linalg.det(c[1:3, 1:3]) ** 0.5),
        ("A", lambda c: relative(c).trace() / 7),
        ("A(ka, variance(ka))", lambda c: (relative(c)[0, 0] + relative(c)[3, 3]) / 2),
        ("E", lambda c: np.linalg.eigvalsh(relative(c))[-1]),
        ("worst", lambda c: relative(c).diagonal().max()),
        ("rse(half_life)", lambda c: HALF_LIFE @ c @ HALF_LIFE),
    ],
)
def test_each_criterion_is_the_reciprocal_of_its_variance(criterion, variance):
    expected = [1 / variance(np.linalg.inv(matrix(times))) for times in SCHEDULES]
    assert ranked(criterion=criterion)["criterion"].tolist() == pytest.approx(expected, rel=1e-7)


def test_a_singular_design_still_estimates_what_lies_in_its_span():
    def value(times, criterion):
        return popdesign.rank(STUDY, [times], "fo-block", criterion=criterion)["criterion"][0]

    covariance = np.linalg.pinv(matrix([48, 120])[1:3, 1:3])
    assert value([48, 120], "half_life") == pytest.approx(
        1 / (HALF_LIFE[1:3] @ covariance @ HALF_LIFE[1:3])
    )
    assert value([48, 120], "D") == value([1, 2], "half_life") == value([1, 2], "rse(CL)") == 0


def test_derived_quantities_are_reported_by_arm_and_placebo_is_left_out():
    study = popdesign.load(Path(__file__).parents[1] / "designs" / "pkpd_emax.toml")
    found = popdesign.information(replace(study, derived={"auc": "dose / CL"}), None, "fo-block")
    assert found.derived["value"].to_dict() == {"auc[2]": 2.0, "auc[3]": 4.0}
    assert found.derived["rse"].tolist() == pytest.approx([found.rse["CL"]] * 2)
    assert "auc[3]" in str(found)


@pytest.mark.parametrize(
    ("criterion", "words"),
    [
        ("Q", "unknown"),
        ("Ds", "names no quantity"),
        ("A(Cl2)", "Did you mean 'CL'"),
        ("A(conc)", "changes with time"),
    ],
)
def test_a_bad_criterion_is_refused(criterion, words):
    with pytest.raises(StudyError, match=words):
        ranked(criterion=criterion)


def test_prior_information_is_added_however_it_is_given(tmp_path):
    earlier = popdesign.information(STUDY, "rich", "fo-block")
    (tmp_path / "earlier.json").write_text(json.dumps(earlier.to_dict()))
    totals = [matrix(times) + earlier.array for times in SCHEDULES]
    for prior in ("rich", earlier, earlier.matrix.iloc[::-1, ::-1], tmp_path / "earlier.json"):
        table = ranked(prior=prior)
        assert table["criterion"].tolist() == pytest.approx(np.linalg.det(totals) ** (1 / 7))
        assert table["rse(ka)"].tolist() == pytest.approx(
            100 * np.linalg.inv(totals)[:, 0, 0] ** 0.5
        )


def test_a_nuisance_of_the_earlier_study_is_integrated_out():
    names = ["CL", "Q"]
    prior = pd.DataFrame(np.linalg.inv([[1e-4, 5e-3], [5e-3, 1.0]]), names, names)
    assert ranked(prior=prior)["criterion"].tolist() == pytest.approx(
        ranked(prior={"CL": 0.01})["criterion"].tolist()
    )
    with pytest.raises(StudyError, match="positive semidefinite"):
        ranked(prior=-prior)


def test_robust_ranking_by_mean_and_by_maximin():
    scenarios = [{"CL": 0.05}, {"CL": 0.6, "ka": 0.3}]
    studies = [STUDY.with_values(values) for values in scenarios]
    values = np.linalg.det([[matrix(t, s) for t in SCHEDULES] for s in studies]) ** (1 / 7)
    assert ranked(scenarios=scenarios)["criterion"].tolist() == pytest.approx(values.prod(0) ** 0.5)
    least = (values / values.max(1, keepdims=True)).min(0)
    assert ranked(scenarios=studies, robust="maximin")["criterion"].tolist() == pytest.approx(least)


def test_robust_ranking_by_exact_information():
    studies = [STUDY, STUDY.with_values({"CL": 0.3})]
    best = popdesign.rank(STUDY, SCHEDULES, tolerance=0.02, scenarios=studies).iloc[0]
    each = [popdesign.information(s, design(SCHEDULES[1]), tolerance=0.02, seed=1) for s in studies]
    assert best["candidate"] == "2" and best["converged"]
    assert best["criterion"] == pytest.approx(
        (each[0].d_criterion * each[1].d_criterion) ** 0.5, rel=0.03
    )


def test_uncertain_values_are_drawn_from_the_stated_distribution():
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    studies = [STUDY.with_values({"CL": 0.15 * np.exp(0.4 * node)}) for node in nodes]
    logs = np.linalg.slogdet([matrix(SCHEDULES[0], study) for study in studies])[1] / 7
    found = ranked(uncertain={"CL": 40}, draws=128)["criterion"].iloc[0]
    assert found == pytest.approx(np.exp(np.average(logs, weights=weights)), rel=2e-3)
