"""The dense-grid reference of scripts/trust_check, against mathematics."""

import importlib
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from popdesign import Study

TIMES, SD, VARIANCE, START, RATE = np.array([2.0, 20.0]), 0.3, 0.4, 10.0, 0.05
DESIGN = np.column_stack([np.ones(2), -RATE * TIMES])  # of log level, by log start and log k


@pytest.fixture(scope="module")
def part():
    """Imports a module with its kernels left as Python, since compiling them takes a minute."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "scripts")
        with pytest.MonkeyPatch.context() as plain:
            plain.setattr(numba.config, "DISABLE_JIT", True)
            importlib.import_module("trust_check.references")
        yield lambda name: importlib.import_module(f"trust_check.{name}")


def linear_study(times=TIMES):
    return Study(
        "y = start * exp(-k * t)",
        {"start": {"value": START, "variance": VARIANCE}, "k": RATE},
        {"y": {"distribution": "lognormal", "additive_sd": SD}},
        {"only": [{"subjects": 30, "times": list(times)}]},
        title="decay, lognormal",
    )


def test_a_model_linear_on_the_log_scale_gets_the_normal_information(part):
    precision = np.linalg.inv(VARIANCE + SD**2 * np.eye(2))
    slopes = DESIGN / [START, RATE]
    changes = [precision @ np.ones((2, 2)), precision * 2 * SD]
    spreads = [[np.trace(a @ b) / 2 for b in changes] for a in changes]
    expected = 30 * (np.linalg.det(slopes.T @ precision @ slopes) * np.linalg.det(spreads)) ** 0.25
    found, error = part("grid").grid_criterion(linear_study(), 1e-3, fewest=0)
    assert error < 1e-3
    assert found == pytest.approx(expected, rel=2 * error)


def test_a_subjects_own_lattice_gives_the_normal_posterior(part):
    (arm,), generator = part("dense.arms").arms_of(linear_study()), np.random.default_rng(0)
    cohort = part("dense.simulation").simulated(arm, np.array([[2.5]]), np.array([[0.7, -1.1]]))
    integrator = part("dense.sampling").Integrator(arm, None, part("dense.trapezoid").fineness(1))
    (moments,) = integrator.moments(cohort, generator)
    variance = 1 / (1 + 2 * VARIANCE / SD**2)
    mean = variance * VARIANCE**0.5 * (2 * 2.5 * VARIANCE**0.5 - 0.4 * SD) / SD**2
    assert moments[:2, 1] == pytest.approx([mean, mean**2 + variance], rel=1e-6)


@pytest.mark.parametrize("structure", ["bolus", "oral", "two compartments", "saturable"])
def test_closed_forms_solve_their_equations(part, structure):
    curves, values = part("dense.arms").CURVES, part("studies").STRUCTURES[structure].values
    p = {"CL": 0, "ka": 0, "Q": 0, "V2": 1, "vmax": 0, "km": 1} | values

    def rates(_, amounts):
        absorbed, level = p["ka"] * amounts[0], amounts[1] / p["V"]
        shared = p["Q"] * (level - amounts[2] / p["V2"])
        cleared = (p["CL"] + p["vmax"] / (p["km"] + level)) * level
        return [-absorbed, absorbed - shared - cleared, shared]

    times, first = np.geomspace(0.3, 48, 9), [100, 0, 0] if p["ka"] else [0, 100, 0]
    solved = solve_ivp(rates, (0, 48), first, "DOP853", times, rtol=1e-11, atol=1e-12)
    column = np.array([[float(p[name])] for name in curves[structure]])
    found = part("dense.curves").log_levels(list(curves).index(structure), column, times)
    assert np.exp(found[:, 0]) == pytest.approx(solved.y[1] / p["V"], rel=1e-8)


def test_a_stored_reference_replaces_only_its_own_row(part, tmp_path):
    references, store = part("references"), tmp_path / "references.csv"
    rows = [
        references.Reference(seed, "a, b", "grid", d, 0.001, 2.5) for seed, d in enumerate([1, 2])
    ]
    for row in (rows[1]._replace(d_criterion=7), *rows):
        references.write_reference(row, store)
    assert references.read_references(store) == dict(enumerate(rows))


def test_stored_references_belong_to_todays_studies(part):
    stored = part("references").read_references()
    assert len(stored) >= 153
    for seed, reference in stored.items():
        assert part("studies").generated_study(seed).title == reference.title
