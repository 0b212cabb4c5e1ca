"""Batches: their rows, their files, resuming, and Dask."""

import csv
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import popdesign
from popdesign import StudyError
from popdesign.design.batches.journal import journal_for
from popdesign.runtime.cluster import ordered_map
from popdesign.runtime.threads import reporting_progress

WARFARIN = Path(__file__).parents[1] / "designs" / "warfarin.toml"
STORED = Path(__file__).parent / "stored"
STUDY = popdesign.load(WARFARIN)
GRID = [0.25, 0.5, 1, 2, 4, 6, 12, 24, 36, 48, 72, 120]
SCHEDULES = popdesign.subsets(STUDY, "rich", GRID, 3)
AWKWARD = ["=1+1", "<b>", "'=x", "-1", "@a", "007", "nan", "#N/A", 'say "é", 高']


def command(*arguments):
    return [sys.executable, "-m", "popdesign", "batch", str(WARFARIN), *map(str, arguments)]


def with_times(times):
    return popdesign.Design([replace(STUDY.design().arms[0], times=times)])


def interrupt(rows, *arguments, **options):
    def progress(label, done, total):
        if label == "Batch rows" and done >= rows:
            raise KeyboardInterrupt

    with reporting_progress(progress), pytest.raises(KeyboardInterrupt):
        popdesign.batch(*arguments, **options)


def test_first_order_rows_match_the_reference_ranking(tmp_path):
    summary = popdesign.batch(STUDY, SCHEDULES, tmp_path / "rows.csv", ["fo", "fo-block"])
    assert (summary.rows, summary.failed) == (440, 0)
    assert summary.leaders["candidate"].tolist() == ["0.25, 2, 120", "2, 4, 120"]
    assert summary.leaders["criterion"].tolist() == pytest.approx([1028.1, 873.5], rel=1e-4)
    assert summary.read()["candidate"].tolist() == 2 * list(SCHEDULES.names)


def test_each_row_is_that_design_under_that_scenario(tmp_path):
    scenarios = {"slow": {"ka": 0.5}, "wide": {"variance(CL)": 0.3}, "known": {"variance(V)": 0}}
    lists = {"a": [0.5, 2, 6, 24, 120], "b": [1, 2, 4, 12, 36, 72]}
    path = tmp_path / "rows.parquet"
    rows = popdesign.batch(STUDY, lists, path, "exact,fo", 0.02, 3, scenarios=scenarios).read()
    assert len(rows) == 12 and rows["converged"].all()
    for row in rows.to_dict("records"):
        study = STUDY.with_values(scenarios[row["scenario"]])
        alone = popdesign.information(study, with_times(row["times"]), row["method"], 0.02, 3)
        assert row["times"] == tuple(lists[row["candidate"]])
        assert row["d_criterion"] == pytest.approx(alone.d_criterion, rel=1e-9)
        assert row["rse(CL)"] == pytest.approx(alone.rse["CL"], rel=1e-9)
        assert np.isnan(row["rse(variance(V))"]) == (row["scenario"] == "known")


def test_screened_rows_hold_the_reference_and_ignore_their_neighbours(tmp_path, monkeypatch):
    truth = {"0.25, 2, 120": 893, "2, 4, 120": 844, "1, 6, 120": 906.5, "0.5, 4, 120": 905}
    chosen = SCHEDULES[np.array(SCHEDULES.names.isin(list(truth)))]
    rows = popdesign.batch(STUDY, chosen, tmp_path / "all.csv", effort=1e-4).read()
    for row in rows.itertuples():
        assert row.d_low - 2 <= truth[row.candidate] <= row.d_high + 2
        assert row.converged <= (row.d_high / row.d_criterion < 1.00501)
    monkeypatch.setenv("POPDESIGN_THREADS", "1")
    alone = popdesign.batch(STUDY, chosen[2:3], tmp_path / "one.csv", effort=1e-4).read()
    assert_frame_equal(alone, rows[2:3].reset_index(drop=True), check_exact=True)


def test_the_weak_flag_of_first_order_follows_the_smallest_eigenvalue(tmp_path):
    times = np.sort(np.exp(np.random.default_rng(5).uniform(-1, 4.8, (60, 4))))
    rows = popdesign.batch(STUDY, times, tmp_path / "rows.parquet", "fo-block").read()
    values = np.array([quantity.value for quantity in STUDY.quantities])
    matrices = [popdesign.information(STUDY, with_times(t), "fo-block").array for t in times]
    expected = np.linalg.eigvalsh(matrices * np.outer(values, values))[:, 0] < 4
    assert 5 < expected.sum() < 55 and rows["weak"].tolist() == expected.tolist()


def test_a_model_that_fails_for_some_candidates_fails_only_their_rows(tmp_path):
    study = replace(STUDY, model=STUDY.model.replace("central / V", "central / V * sqrt(200 - t)"))
    lists = [[1, 2, 6, last] for last in (24, 300, 48, 72, 400, -1, 96)]
    summary = popdesign.batch(study, lists, tmp_path / "rows.csv", "fo-block")
    rows = summary.read()
    failed = [False, True, False, False, True, True, False]
    assert (rows["error"] != "").tolist() == rows["criterion"].isna().tolist() == failed
    assert "time 400" in rows["error"][4] and "negative" in rows["error"][5]
    assert summary.failed == 3


def test_a_bad_candidate_is_a_row_and_sets_the_exit_status(tmp_path):
    (tmp_path / "in.csv").write_text("candidate;t1;t2;t3\nok;0,5;4;120\nbad;1;soon;3\n")
    options = "--method", "fo-block", "--values", "ka=1,2", "--json", "-o", "out.xlsx"
    run = subprocess.run(
        command("--candidates", "in.csv", *options), cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 1 and json.loads(run.stdout)["failed"] == 2
    rows = popdesign.read_results(tmp_path / "out.xlsx")
    assert rows["scenario"].tolist() == ["ka = 1", "ka = 1", "ka = 2", "ka = 2"]
    assert rows["d_criterion"][0] == pytest.approx(830.9, rel=1e-4)
    assert "line 3, column t2" in rows["error"][1]


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_names_come_back_as_typed(tmp_path, ending):
    candidates = dict.fromkeys(AWKWARD, (1, 6, 120))
    path = tmp_path / f"rows.{ending}"
    popdesign.batch(STUDY, candidates, path, "fo-block", scenarios={"=A1": {"ka": 2}})
    rows = popdesign.read_results(path)
    assert rows["candidate"].tolist() == AWKWARD and set(rows["scenario"]) == {"=A1"}
    assert set(rows["times"]) == {(1, 6, 120)}
    assert [child.name for child in tmp_path.iterdir()] == [path.name]


def test_no_spreadsheet_would_run_a_name(tmp_path):
    ranking = popdesign.rank(STUDY, dict.fromkeys(AWKWARD, (1, 6)), "fo-block")
    for name in ("rows.csv", "rows.xlsx"):
        popdesign.write_results(ranking, tmp_path / name)
    with (tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(file))
    sheet = openpyxl.load_workbook(tmp_path / "rows.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(n, "s") for n in AWKWARD]
    assert np.isinf(popdesign.read_results(tmp_path / "rows.xlsx")["rse(ka)"]).all()


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_results_stored_in_format_1_still_open(ending):
    rows = popdesign.read_results(STORED / f"batch-format-1.{ending}")
    assert rows["candidate"].tolist() == ["=1+1", "bad"] and rows["times"][0] == (2, 4, 120)
    assert rows["d_criterion"][0] == pytest.approx(873.5, rel=1e-4)
    assert "negative" in rows["error"][1]


def test_results_of_another_format_are_refused(tmp_path):
    table = pd.read_csv(STORED / "batch-format-1.csv")
    table.assign(format_version=2).to_csv(tmp_path / "later.csv")
    with pytest.raises(StudyError, match=r"format 2.*Upgrade"):
        popdesign.read_results(tmp_path / "later.csv")


def test_scenarios_come_from_a_table_in_any_locale(tmp_path):
    text = "Scenario;KA (1/h);variance（CL）;Source\nslow;0,5;;from adults\nwide;;0,3;\n"
    (tmp_path / "scenarios.csv").write_text(text)
    typed = {"slow": {"ka": 0.5}, "wide": {"variance(CL)": 0.3}}
    tables = [
        popdesign.batch(STUDY, None, tmp_path / "rows.csv", "fo", scenarios=scenarios).read()
        for scenarios in (tmp_path / "scenarios.csv", typed)
    ]
    assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "foo"}, "Did you mean 'fo'"),
        ({"criterion": "Z"}, "criterion"),
        ({"seed": -1}, "seed"),
        ({"tolerance": 2}, "tolerance"),
        ({"scenarios": {"x": {"Cl": 1}}}, "scenario 'x'.*Did you mean 'CL'"),
        ({"scenarios": {"CL": [1, 2]}}, "not a set of values"),
        ({"scenarios": pd.DataFrame({"scenario": ["a", "a"], "ka": [1, 2]})}, "used twice"),
        ({"scenarios": pd.DataFrame({"kaa": [1]})}, "Did you mean 'ka'"),
        ({"output": "rows.txt"}, "format is unclear"),
        ({"output": "missing/rows.csv"}, "folder does not exist"),
        ({"candidates": "rows.csv"}, "also an input"),
        ({"candidates": "absent.csv"}, "Cannot read"),
        ({"output": "big.xlsx", "candidates": np.ones((2**19, 1)), "method": "fo,exact"}, "limit"),
    ],
)
def test_bad_requests_are_refused_and_leave_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StudyError, match=message):
        popdesign.batch(STUDY, **{"candidates": SCHEDULES, "output": "rows.csv"} | options)
    assert not list(tmp_path.iterdir())


def test_resuming_survives_damage_anywhere_in_the_journal(tmp_path):
    whole, path = tmp_path / "whole.csv", tmp_path / "rows.csv"
    popdesign.batch(STUDY, SCHEDULES, whole, "fo,fo-block")
    journal, kept = tmp_path / "rows.csv.partial" / "parts", set()
    for seed in range(8):
        interrupt(400, STUDY, SCHEDULES, path, "fo,fo-block")
        content = bytearray(journal.read_bytes())
        at = np.random.default_rng(seed).integers(len(content))
        content[at] ^= 0xFF
        journal.write_bytes(content[:at] if seed % 2 else content)
        kept.add(popdesign.batch(STUDY, SCHEDULES, path, "fo,fo-block").resumed)
        assert path.read_bytes() == whole.read_bytes()
    assert len(kept) > 2 and not journal.parent.exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"study": STUDY.with_values({"V": 9})}, "study"),
        ({"candidates": SCHEDULES[::-1]}, "candidates"),
        ({"method": "fo"}, "methods"),
        ({"seed": 1}, "seed"),
        ({"scenarios": [{"ka": 2}]}, "scenario values"),
    ],
)
def test_changed_inputs_are_not_resumed(tmp_path, change, named):
    inputs = {"study": STUDY, "candidates": SCHEDULES, "output": tmp_path / "rows.csv"}
    inputs["method"] = "fo-block"
    interrupt(100, **inputs)
    with pytest.raises(StudyError, match=f"changed: {named}"):
        popdesign.batch(**inputs | change)
    summary = popdesign.batch(**inputs | change, restart=True)
    assert (summary.rows, summary.resumed) == (220, 0)


def test_two_batches_cannot_share_an_output(tmp_path):
    with journal_for(tmp_path / "rows.csv"), pytest.raises(StudyError, match="Another batch"):
        popdesign.batch(STUDY, None, tmp_path / "rows.csv", "fo")


def test_a_killed_command_resumes_with_no_row_lost_or_doubled(tmp_path):
    options = "--choose", 7, "--from", ",".join(map(str, GRID[:10])), "--json", "-o", "rows.csv"
    journal = tmp_path / "rows.csv.partial" / "parts"
    with subprocess.Popen(command(*options), cwd=tmp_path) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 2e4):
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "rows.csv").exists()
    run = subprocess.run(command(*options), cwd=tmp_path, capture_output=True, check=True)
    assert 0 < json.loads(run.stdout)["resumed"] < 120
    popdesign.batch(STUDY, popdesign.subsets(STUDY, None, GRID[:10], 7), tmp_path / "whole.csv")
    assert (tmp_path / "rows.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert sorted(child.name for child in tmp_path.iterdir()) == ["rows.csv", "whole.csv"]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    shape = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **shape) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_cluster_gives_the_same_file_though_a_worker_is_killed(tmp_path, client):
    import psutil

    inputs = STUDY, [*SCHEDULES.times[::6].tolist(), [-1]]
    popdesign.batch(*inputs, tmp_path / "threads.csv", "exact,fo", effort=1e-4)
    victims = list(client.run(os.getpid).values())[:1]

    def progress(label, done, total):
        if label == "Batch rows" and done > 5 and victims:
            psutil.Process(victims.pop()).kill()

    with reporting_progress(progress):
        popdesign.batch(*inputs, tmp_path / "dask.csv", "exact,fo", effort=1e-4, scheduler=client)
    assert not victims
    assert (tmp_path / "dask.csv").read_bytes() == (tmp_path / "threads.csv").read_bytes()


def test_an_address_serves_too_and_errors_come_back(client):
    address = client.scheduler.address
    jobs = [(len, "a"), (), ("x", "y", "z")]
    assert list(ordered_map(len, jobs, address)) == [2, 0, 3]
    with pytest.raises(StudyError, match="no design 'absent'"):
        list(ordered_map(STUDY.design, ["rich", "absent"], address))
