"""The search, against the peers' optima, enumeration, and its own constraints."""

import json
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import popdesign
from popdesign import Design, StudyError
from popdesign.cli.main import app

DESIGNS = Path(__file__).parents[1] / "designs"
GRID = [0.25, 0.5, 1, 2, 4, 6, 12, 24, 36, 48, 72, 120]
BLOCK = "fo-block"


def load(name):
    return popdesign.load(DESIGNS / f"{name}.toml")


WARFARIN, COMBINED = load("warfarin"), load("warfarin_combined")
DAILY = {"amount": 70, "into": "depot", "every": 24, "count": 4}


def varied(study, **changes):
    return Design((replace(study.design().arms[0], **changes),))


def d_criterion(study, design):
    return popdesign.information(study, design, BLOCK).d_criterion


def times_of(best, arm=0, observation="conc"):
    return np.array([time for time, _ in best.design.arms[arm].times_of(observation)])


@pytest.mark.parametrize(
    ("name", "options", "peer"),
    [
        ("warfarin_combined", {"time_range": (0, 120)}, 56.7172),
        ("hill", {"time_range": (0, 50)}, 63.6718),
        ("warfarin_early", {"time_range": (0.01, 200)}, 47.533105),
        ("warfarin_early", {"time_range": (0.01, 200), "samples": 5}, 51.597721),
    ],
)
def test_every_seed_reaches_the_peers_optimum(name, options, peer):
    study = load(name)
    for seed in range(10):
        best = popdesign.optimize(study, None, BLOCK, seed=seed, **options)
        assert np.linalg.slogdet(best.information.array)[1] >= peer


@pytest.mark.parametrize("criterion", ["D", "A", "E", "worst", "Ds(CL, V)"])
def test_a_small_grid_gives_what_enumeration_gives(criterion):
    candidates = popdesign.subsets(COMBINED, None, GRID, 4)
    listed = popdesign.rank(COMBINED, candidates, BLOCK, criterion=criterion).iloc[0]
    best = popdesign.optimize(COMBINED, None, BLOCK, grid=GRID, samples=4, criterion=criterion)
    assert best.design.arms[0].times == listed["times"]


def test_exchange_finds_the_best_of_a_grid_too_large_to_list():
    grid = np.geomspace(0.25, 120, 30).round(2)
    listed = popdesign.rank(COMBINED, popdesign.subsets(COMBINED, None, grid, 5), BLOCK).iloc[0]
    for seed in range(3):
        best = popdesign.optimize(COMBINED, None, BLOCK, seed=seed, grid=grid, samples=5)
        assert best.criterion == pytest.approx(listed["criterion"], rel=1e-9)


def test_exact_information_finds_a_design_that_first_order_misses():
    best = popdesign.optimize(WARFARIN, "sparse", time_range=(0.25, 120))
    assert popdesign.information(WARFARIN, best.design, tolerance=0.002, seed=7).d_interval[1] > 905
    assert best.information.converged and best.criterion == pytest.approx(906, rel=0.005)
    assert best.first_order[BLOCK].loss > 0.03 and best.first_order["fo"].loss > 0.01


def test_threads_do_not_change_the_result(monkeypatch):
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("POPDESIGN_THREADS", threads)
        best = popdesign.optimize(COMBINED, tolerance=0.05, samples=5, starts=1)
        found.append((best.design, best.criterion))
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(8))
def test_random_constraints_are_kept_and_a_feasible_start_is_never_lost(seed):
    random = np.random.default_rng(seed)
    spacing, count = random.uniform(0.1, 1), int(random.integers(4, 7))
    allowed = [24.0 * day + hour for day in range(6) for hour in range(1, 10)]
    start = np.sort(random.choice(allowed, count, replace=False))
    design, window = varied(COMBINED, doses=[DAILY], times=start), (start[1] - 0.3, start[2] + 0.3)
    best = popdesign.optimize(
        COMBINED, design, BLOCK, seed=seed, time_range=(0, 130), min_spacing=spacing,
        clinic_hours=(8, 17), fixed_times=[start[0]], windows=[{"between": window, "count": 2}],
    )  # fmt: skip
    times = times_of(best)
    after_dose = times[:, None] - [0, 24, 48, 72]
    assert len(times) == count and start[0] in times and times.max() <= 130
    assert np.diff(times).min() >= spacing - 1e-9
    assert after_dose[after_dose > 0].min() >= spacing - 1e-9
    assert (times % 24 <= 9 + 1e-9).all()
    assert ((times >= window[0] - 1e-9) & (times <= window[1] + 1e-9)).sum() == 2
    assert best.start_allowed and best.criterion >= d_criterion(COMBINED, design)


def test_a_sample_keeps_away_from_the_dose_or_the_result_says_so():
    assert times_of(popdesign.optimize(WARFARIN, None, BLOCK, min_spacing=0.25))[0] == 0.25
    assert "instant after a dose" in str(popdesign.optimize(WARFARIN, None, BLOCK))


def test_doses_intervals_and_durations_match_enumeration():
    choices = {"amount": [20, 70], "every": [8, 24, 40], "duration": [0.5, 3]}
    times = [1, 30, {"after_dose": "last", "at": [0, 2, 48]}]
    designs = [
        varied(COMBINED, times=times, doses=[DAILY | dict(zip(choices, values, strict=True))])
        for values in product(*choices.values())
    ]
    doses = {key: {"values": values} for key, values in choices.items()}
    best = popdesign.optimize(
        COMBINED, varied(COMBINED, times=times, doses=[DAILY]), BLOCK, doses=doses
    )
    assert best.design == max(designs, key=lambda design: d_criterion(COMBINED, design))


def test_covariates_and_times_by_observation_match_enumeration():
    study, grid = load("pkpd_emax"), [0.1, 0.5, 1, 2]
    pairs = list(combinations(grid, 2))
    values = [
        d_criterion(study, Design(tuple(
            replace(arm, times={"conc": conc, "effect": effect}, covariates={"dose": dose})
            for arm, dose in zip(study.design().arms, (0, 1, top), strict=True)
        )))
        for conc, effect, top in product(pairs, pairs, (0.3, 8))
    ]  # fmt: skip
    covariates = {"dose": {"values": [0.3, 8], "arms": [3]}}
    best = popdesign.optimize(study, None, BLOCK, grid=grid, samples=2, covariates=covariates)
    assert best.criterion == pytest.approx(max(values), rel=1e-9)


def test_dropout_and_missed_samples_match_enumeration():
    design = varied(COMBINED, dropout_rate=0.02, missed=0.1)
    listed = popdesign.rank(COMBINED, popdesign.subsets(COMBINED, design, GRID[3:], 4), BLOCK)
    best = popdesign.optimize(COMBINED, design, BLOCK, grid=GRID[3:], samples=4)
    assert best.design.arms[0].times == listed["times"][0]


def test_subjects_under_a_budget_match_enumeration():
    schedules = [1, 120], [0.5, 6, 6, 100], [6, 24, 72]
    arms = [replace(COMBINED.design().arms[0], times=times) for times in schedules]
    each = np.array([popdesign.information(COMBINED, Design((a,)), BLOCK).array / 32 for a in arms])
    sizes = np.array(list(product(range(1, 25), repeat=3)))
    sizes = sizes[sizes @ [30 + 20 * len(times) for times in schedules] <= 1500]
    expected = sizes[np.linalg.slogdet(np.tensordot(sizes, each, 1))[1].argmax()]
    costs = {"budget": 1500, "cost_per_subject": 30, "cost_per_sample": 20}
    best = popdesign.optimize(COMBINED, Design(tuple(arms)), BLOCK, **costs)
    assert [arm.subjects for arm in best.design.arms] == expected.tolist()
    assert best.totals["cost"] <= 1500


def test_the_least_cost_for_a_precision_matches_enumeration():
    costs = []
    for count in range(3, 7):
        table = popdesign.rank(COMBINED, popdesign.subsets(COMBINED, None, GRID, count), BLOCK)
        shortfall = np.maximum(table["rse(CL)"] / 4, table["rse(variance(V))"] / 30).min()
        costs.append(np.ceil(32 * shortfall**2) * (100 + 20 * count))
    best = popdesign.optimize(
        COMBINED, None, BLOCK, grid=GRID, samples=(3, 6), minimize="cost", cost_per_subject=100,
        cost_per_sample=20, require=["rse(CL) <= 4", "rse(variance(V)) <= 30"],
    )  # fmt: skip
    assert best.totals["cost"] == min(costs)
    assert best.information.rse["CL"] <= 4 and best.information.rse["variance(V)"] <= 30


def test_the_fewest_samples_and_the_fewest_subjects():
    best = popdesign.optimize(COMBINED, None, BLOCK, minimize="samples", require="rse(V) <= 3.2")
    fewer = popdesign.optimize(
        COMBINED, None, BLOCK, samples=len(times_of(best)) - 1, criterion="rse(V)"
    )
    assert best.information.rse["V"] <= 3.2 < fewer.information.rse["V"]
    best = popdesign.optimize(COMBINED, minimize="subjects", require="rse(CL) <= 4", tolerance=0.02)
    subjects, rse = best.design.arms[0].subjects, best.information.rse["CL"]
    assert rse <= 4 < rse * (subjects / (subjects - 2)) ** 0.5


def test_robust_optima_beat_each_local_one_on_their_own_terms():
    studies = [COMBINED.with_values({"CL": value}) for value in (0.05, 0.6)]
    local = [popdesign.optimize(study, None, BLOCK, samples=5) for study in studies]
    mean, maximin = (
        popdesign.optimize(COMBINED, None, BLOCK, samples=5, scenarios=studies, robust=robust)
        for robust in ("mean", "maximin")
    )
    values = np.array(
        [[d_criterion(s, b.design) for s in studies] for b in (mean, maximin, *local)]
    )
    least = (values / [best.criterion for best in local]).min(1)
    assert values.prod(1).argmax() == 0 and least.argmax() == 1
    assert (mean.criterion, maximin.criterion) == pytest.approx((values[0].prod() ** 0.5, least[1]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time_range": (0, 1), "min_spacing": 0.5}, "8 samples do not fit min_spacing = 0.5"),
        ({"windows": [(11, 12, 1)], "clinic_hours": (8, 17)}, "11 to 12.*clinic_hours"),
        ({"fixed_times": [1, 1.1], "min_spacing": 0.5}, "closer than min_spacing"),
        ({"windows": [(0, 5, 3)], "samples": 2}, "need 3 samples"),
        ({"grid": [1, 2, 3]}, "do not fit at different times within grid"),
        ({"subjects": (20, 40), "total_subjects": 10}, "total_subjects = 10"),
        ({"require": "rse(CL) <= 1"}, r"rse\(CL\) = 4.8\d* against 1"),
        ({"samples": 2}, "no design.*can estimate"),
        ({"min_spaceing": 1}, "Did you mean 'min_spacing'"),
        ({"minimize": "cost", "require": "rse(CL) <= 9"}, "Nothing has a cost"),
        ({"require": "CL < 3"}, r"Write rse\(CL\) <= 15"),
        ({"covariates": {"WT": (1, 2)}}, "no such covariate"),
        ({"doses": {"every": (6, 24)}}, "not repeated"),
    ],
)
def test_an_impossible_search_names_the_conflict(options, words):
    with pytest.raises(StudyError, match=words):
        popdesign.optimize(COMBINED, None, BLOCK, **options)


def test_a_search_table_is_checked_at_load_and_is_written_back():
    text = (DESIGNS / "warfarin_clinic.toml").read_text()
    more = "windows = [{ between = [0, 2] }]\ndoses = [{ amount = [10, 70] }]\nuncertain.CL = 30\n"
    study = popdesign.loads(text + more)
    assert popdesign.loads(popdesign.dumps(study)) == study
    for line, words in (("bugdet = 1", "Did you mean 'budget'"), ('arms = ["x"]', "no arm 'x'")):
        with pytest.raises(StudyError, match=words):
            popdesign.loads(text + line)


def test_the_command_writes_a_study_that_loads_again(tmp_path):
    output, study = tmp_path / "best.toml", DESIGNS / "warfarin_clinic.toml"
    arguments = ["--method", BLOCK, "--samples", "4,5", "--set", "budget=9000", "--json"]
    result = CliRunner().invoke(app, ["optimize", str(study), "--output", str(output), *arguments])
    found = json.loads(result.stdout)
    assert found["totals"]["cost"] <= 9000
    assert d_criterion(popdesign.load(output), None) == pytest.approx(found["criterion"])


def test_weights_reach_the_peers_optimum():
    best = popdesign.optimal_weights(WARFARIN, popdesign.subsets(WARFARIN, None, GRID, 3), BLOCK)
    peer = {"0.25, 6, 120": 0.55, "6, 12, 120": 0.23, "0.25, 4, 6": 0.19, "0.25, 0.5, 120": 0.03}
    assert dict(best.weights[["candidate", "weight"]].to_numpy()) == pytest.approx(peer, abs=0.005)
    assert best.criterion >= 1025.6 and best.efficiency_bound > 0.99999
    assert sum(arm.subjects for arm in best.design.arms) == 32
    assert best.information.d_criterion > 0.999 * best.criterion


@pytest.mark.parametrize(
    "options",
    [{"criterion": "A"}, {"criterion": "worst"}, {"criterion": "E"}, {"prior": {"CL": 0.002}}],
)
def test_no_mixture_beats_the_bound_on_the_weights(options):
    schedules = [[0.25, 6, 120], [6, 12, 120], [0.25, 4, 6], [1, 2, 24], [24, 72, 120]]
    best = popdesign.optimal_weights(WARFARIN, schedules, BLOCK, **options)
    arm = WARFARIN.design().arms[0]
    mixtures = [
        Design(
            tuple(
                replace(arm, times=t, subjects=32 * w + 1e-9)
                for t, w in zip(schedules, row, strict=True)
            )
        )
        for row in np.random.default_rng(0).dirichlet([1, 1, 1, 0.1, 0.1], 150)
    ]
    found = popdesign.rank(WARFARIN, mixtures, BLOCK, **options)["criterion"][0]
    assert 0.97 * best.criterion < found <= best.criterion / best.efficiency_bound
    assert best.efficiency_bound > 0.9999


def test_exact_weights_beat_any_one_schedule():
    schedules = [[0.25, 12, 120], [0.25, 4, 6], [6, 12, 120], [1, 6, 120]]
    best = popdesign.optimal_weights(WARFARIN, schedules, tolerance=0.02)
    assert best.information.d_interval[0] > 950  # the best single schedule has 906.5


def test_a_count_outcome_gets_the_classical_two_point_design():
    arms = [{"subjects": 10, "covariates": {"dose": dose}} for dose in (1, 2)]
    counts = {"rate": {"distribution": "poisson"}}
    study = popdesign.Study("rate = a * exp(-b * dose)", {"a": 9, "b": 0.5}, counts, {"two": arms})
    best = popdesign.optimize(study, covariates={"dose": (0, 20)}, total_subjects=30)
    found = sorted((arm.covariates["dose"], arm.subjects) for arm in best.design.arms)
    assert found == [(0, 15), (pytest.approx(2 / 0.5, rel=0.1), 15)]
    assert not best.first_order


def test_designs_at_which_the_model_fails_are_ruled_out_with_a_note():
    arms, observed = [{"subjects": 10, "times": [1, 2]}], {"y": {"additive_sd": 1}}
    study = popdesign.Study("y = a * sqrt(k - t)", {"a": 5, "k": 10}, observed, {"one": arms})
    best = popdesign.optimize(study, None, BLOCK, grid=[0, 4, 9, 12])
    assert best.design.arms[0].times == (0, 9) and "no number for some of the designs" in str(best)
