"""The evaluate and rank commands, as a shell runs them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import popdesign

WARFARIN = str(Path(__file__).parents[1] / "designs" / "warfarin.toml")
COMMAND = [sys.executable, "-m", "popdesign"]


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=500)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_evaluate_prints_a_table_and_a_verdict():
    done = run("evaluate", WARFARIN)
    assert done.returncode == 0
    assert "RSE % exact" in done.stdout and "fo is too optimistic" in done.stdout


def test_evaluate_prints_only_json_and_the_same_as_python():
    found = strict_json(
        run("evaluate", WARFARIN, "--design", "four", "--seed", "2", "--json").stdout
    )
    expected = popdesign.information(popdesign.load(WARFARIN), "four", seed=2)
    assert (found["d_criterion"], found["rse"]) == (expected.d_criterion, expected.rse.to_dict())
    assert found["first_order"]["fo"]["d_criterion"] == pytest.approx(1437.896, rel=1e-6)


def test_rank_writes_every_row_and_singular_ones_stay_json(tmp_path):
    options = "--choose", "3", "--from", "0,2,4,120", "--method", "fo-block", "--json"
    done = run("rank", WARFARIN, *options, "--output", str(tmp_path / "all.csv"))
    rows = strict_json(done.stdout)["ranking"]
    assert (rows[0]["times"], round(rows[0]["d_criterion"], 1)) == ([2, 4, 120], 873.5)
    assert rows[-1]["d_criterion"] == 0
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 1 + len(rows) == 5


def test_rank_takes_the_named_designs_by_default():
    lines = run("rank", WARFARIN, "--tolerance", "0.02").stdout
    assert lines.index("rich") < lines.index("four") < lines.index("sparse")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "absent.toml"], "absent.toml"),
        (["evaluate", WARFARIN, "--design", "rihc"], "Did you mean 'rich'"),
        (["evaluate", WARFARIN, "--method", "foce"], "'foce' is unknown"),
        (["rank", WARFARIN, "--choose", "3"], "--from"),
        (["rank", WARFARIN, "--choose", "2", "--from", "1,x"], "--from"),
    ],
)
def test_bad_input_exits_with_2(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


INTERRUPTIBLE = """
import signal, sys
import popdesign
from popdesign.cli.main import main
from popdesign.fisher import simulated

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
popdesign.information(popdesign.load(sys.argv[2]))
simulated.report_progress = lambda *_: print("working", flush=True)
main()
"""


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_stops_hours_of_work():
    options = "--design", "sparse", "--tolerance", "1e-7", "--effort", "1000"
    command = [sys.executable, "-c", INTERRUPTIBLE, "evaluate", WARFARIN, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            for _ in range(50):
                assert process.stdout.readline() == b"working\n"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and b"Traceback" not in errors


@pytest.mark.parametrize(
    "command",
    [
        ["rank", WARFARIN, "--candidates", "FILE", "--output", "FILE"],
        ["sensitivity", WARFARIN, "--candidates", "FILE", "--output", "FILE"],
        ["fit", WARFARIN, "FILE", "--individuals", "FILE"],
    ],
)
def test_an_input_is_never_overwritten(command, tmp_path):
    table, text = tmp_path / "table.csv", "candidate,t1,t2,t3\nmine,1,6,72\n"
    table.write_text(text)
    done = run(*(str(table) if word == "FILE" else word for word in command))
    assert (done.returncode, table.read_text()) == (2, text)
    assert "is also an input" in done.stderr


def test_a_search_is_saved_though_nobody_reads_its_result(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    search = ["optimize", WARFARIN, "--design", "sparse", "--method", "fo-block"]
    command = [sys.executable, "-u", "-m", "popdesign", *search, "--output", tmp_path / "best.toml"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert "Traceback" not in done.stderr
    assert "optimal" in popdesign.load(tmp_path / "best.toml").designs


@pytest.mark.parametrize(
    ("search", "name"),
    [
        (["optimize", "--design", "sparse"], "optimal"),
        (["weights", "--choose", "3", "--from", "1,4,24,120"], "optimal"),
        (["sample-size", "--require", "RSE(CL) <= 10"], "sized"),
    ],
)
def test_a_search_replaces_its_own_result_but_no_written_study(tmp_path, search, name):
    def saving(*more):
        return run(*search, WARFARIN, "--method", "fo-block", "--output", str(path), *more)

    path, written = tmp_path / "mine.toml", Path(WARFARIN).read_text()
    path.write_text(written)
    refused = saving()
    assert (refused.returncode, refused.stdout, path.read_text()) == (2, "", written)
    assert "--force" in refused.stderr
    assert saving("--force").returncode == saving().returncode == 0
    assert next(iter(popdesign.load(path).designs)) == name
    path.write_text("# Agreed with the clinic\n" + path.read_text())
    assert saving().returncode == 2


def test_a_search_refuses_a_missing_folder_before_it_starts(tmp_path):
    done = run("optimize", WARFARIN, "--output", str(tmp_path / "missing" / "best.toml"))
    assert (done.returncode, done.stdout) == (2, "") and "folder does not exist" in done.stderr
