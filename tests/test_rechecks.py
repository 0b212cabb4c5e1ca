"""Rechecks and guesses give subjects unequal work by lot, and move no answer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from trust_check.studies import generated_study

import popdesign
from popdesign.fisher.evaluation import from_estimate
from popdesign.fisher.simulated import Simulation
from popdesign.population.trial import prepare

REFERENCES = Path(__file__).parents[1] / "scripts" / "trust_check" / "references.csv"


def test_rechecks_mend_an_integration_of_eight_nodes(example):
    study = example("warfarin")
    design = study.design("sparse")
    trial = prepare(study, design)
    plan = Simulation(trial, 0, subjects=256).plan_at(1)
    poor = plan.efforts[0]._replace(level=0, unease=2.0, wary=False)
    plan = plan._replace(efforts=(poor, *plan.efforts[1:]))
    mended, left = (
        from_estimate(design, Simulation(trial, 1, one, 2048), 0.005).d_interval
        for one in (plan, plan._replace(chances=np.empty(0)))
    )
    assert left[1] > 1.3 * left[0]
    assert 0.97 * 881.09 < mended[0] < 881.09 < mended[1] < 1.03 * 881.09


def test_guessing_most_scores_takes_away_noise_and_moves_no_answer():
    study, reference = generated_study(124), pd.read_csv(REFERENCES, index_col=0).d_criterion[124]
    plain, thinned, held = [], [], 0
    for seed in range(6):
        estimate = Simulation(prepare(study, study.design()), seed)
        estimate.refine(0.005)
        estimate.grow(256)
        plain.append(estimate.errors.outer[0])
        estimate.thin(256)
        thinned.append(estimate.errors.outer[0])
        low, high = from_estimate(study.design(), estimate, 0.005).d_interval
        held += low < reference < high
    assert np.mean(thinned) < np.mean(plain)
    assert held >= 5


def test_eight_random_effects_of_a_linear_model_give_the_closed_form():
    terms = " + ".join(f"b{k} * exp(-(t - {k})^2)" for k in range(8))
    effect = {"value": 1, "variance": 0.3, "distribution": "normal"}
    study = popdesign.Study(
        f"y = {terms}", {f"b{k}": effect for k in range(8)}, {"y": {"additive_sd": 0.7}}
    )
    design = [{"subjects": 20, "times": np.linspace(0, 7, 11).tolist()}]
    exact, truth = (popdesign.information(study, design, method) for method in ("exact", "fo"))
    assert exact.converged
    assert exact.d_criterion == pytest.approx(truth.d_criterion, rel=0.005)
    np.testing.assert_allclose(exact.se, truth.se, rtol=0.02)


def test_swapped_modes_under_a_small_error_agree_with_a_dense_grid():
    study, reference = generated_study(75), pd.read_csv(REFERENCES, index_col=0).d_criterion[75]
    results = [popdesign.information(study, seed=seed) for seed in range(20)]
    assert all(result.converged for result in results)
    assert sum(r.d_interval[0] <= reference <= r.d_interval[1] for r in results) >= 17
    assert max(abs(result.d_criterion / reference - 1) for result in results) < 0.01


def test_guesses_serve_drawn_covariates_and_dropout_on_any_threads(monkeypatch):
    effect = {"value": 1, "variance": 0.3}
    study = popdesign.Study(
        "y = a * WT / 70 * exp(-k * t)", {"a": effect, "k": effect}, {"y": {"additive_sd": 0.3}}
    )
    weights = {"WT": {"distribution": "lognormal", "median": 70, "sd": 0.2}}
    arm = {"subjects": 9, "times": [0, 1, 2], "covariates": weights, "dropout_rate": 0.2}
    design, found = study.design([arm]), []
    for threads in "12":
        monkeypatch.setenv("POPDESIGN_THREADS", threads)
        estimate = Simulation(prepare(study, design), 0)
        estimate.refine(1e-5)
        estimate.thin(256)
        for _ in range(20):  # so few that often nobody is drawn
            estimate.grow(estimate.subjects + 1)
        found.append(from_estimate(design, estimate, 0.005))
    low, high = popdesign.information(study, design).d_interval
    assert found[0].d_interval == found[1].d_interval
    assert found[0].d_interval[0] < high and low < found[0].d_interval[1]
