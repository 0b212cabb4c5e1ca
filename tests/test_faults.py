"""The cache under crowds, kills and damage; threads and forks; models at the limits."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import popdesign
from popdesign import ModelError, Study
from popdesign.runtime import cache, limits
from popdesign.runtime.jit import kernel

# A cache entry of each sort: a table, then machine code. Each says when it is really built.
PROGRAM = """
import sys, time
from numba.core import event
from popdesign.runtime import cache
from popdesign.runtime.jit import kernel

class Compiling(event.Listener):
    def on_start(self, _):
        print("compiled", flush=True)
        time.sleep(float(sys.argv[1]))
    def on_end(self, _):
        pass

event.register("numba:compile", Compiling())
print(kernel(lambda x: 2 * x)(cache.cached("table", lambda: print("built") or 21)))
"""


def start(folder, pause=0.0):
    command = [sys.executable, "-c", PROGRAM, str(pause)]
    settings = os.environ | {"POPDESIGN_CACHE": str(folder)}
    return subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True)


def words(process):
    return process.communicate(timeout=100)[0].split()


def test_of_processes_on_an_empty_cache_one_compiles(tmp_path):
    said = [word for p in [start(tmp_path / "new", 0.5) for _ in range(4)] for word in words(p)]
    assert sorted(said) == ["42"] * 4 + ["built", "compiled"]


def test_a_kill_while_compiling_frees_those_who_wait(tmp_path):
    with start(tmp_path, 100) as victim:
        assert [victim.stdout.readline().strip() for _ in range(2)] == ["built", "compiled"]
        waiting = start(tmp_path)
        victim.kill()
    assert words(waiting) == ["compiled", "42"]


def test_damaged_entries_are_built_again(tmp_path):
    words(start(tmp_path))
    for entry in (path for path in tmp_path.iterdir() if path.is_file()):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert words(start(tmp_path)) == ["built", "compiled", "42"]
    assert words(start(tmp_path)) == ["42"]


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop an administrator
    assert words(start(tmp_path / "file" / "cache")) == ["built", "compiled", "42"]


def test_a_failed_build_gives_up_its_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("POPDESIGN_CACHE", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        cache.cached("entry", lambda: 1 / 0)
    assert cache.cached("entry", lambda: 7) == 7


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("POPDESIGN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_LARGEST_FOLDER", 3500)
    monkeypatch.setattr(cache, "_WRITES_BETWEEN_TRIMS", 1)
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    keys = [cache.digest(number) for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.cached(key, lambda: bytes(1000))
        os.utime(tmp_path / key, (age, age))
    cache.read(keys[0])
    cache.cached(keys[3], lambda: bytes(1000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]
    assert (tmp_path / "notes.txt").exists()


def test_a_kernel_from_the_cache_can_be_called_by_a_new_one(tmp_path, monkeypatch):
    monkeypatch.setenv("POPDESIGN_CACHE", str(tmp_path))

    def double(x):
        return 2 * x

    built, loaded = kernel(double), kernel(double)
    assert built(1) == loaded(1) == 2 and loaded.stats.cache_hits
    assert kernel(lambda x: loaded(x) + 1)(20) == 41


def criterion(seed):
    parameters = {"a": {"value": 1, "variance": 0.3}, "k": {"value": 0.3, "variance": 0.3}}
    model, arm = f"y = a * exp(-k * t) + {seed % 2}", {"subjects": 9, "times": [1, 2, 5]}
    study = Study(model, parameters, {"y": {"additive_sd": 0.1}}, {"d": [arm]})
    return popdesign.information(study, seed=seed, tolerance=0.01).d_criterion


def test_calls_from_several_threads():
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(criterion, range(6))) == list(map(criterion, range(6)))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_after_threads_have_run():
    expected = list(map(criterion, range(2)))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(criterion, range(2)).get(100) == expected


def test_the_most_doses_reach_steady_state(example):
    def found(start, **regimen):
        doses = [{"amount": 70, "into": "depot", "every": 24, **regimen}]
        arms = [{"subjects": 32, "times": [start + t for t in (0, 1, 4, 12)], "doses": doses}]
        return popdesign.information(example("warfarin"), arms, "fo")

    listed = found(24.0 * (limits.DOSES - 1), count=limits.DOSES)
    np.testing.assert_allclose(listed.rse, found(0, steady_state=True).rse, 1e-6)
    assert listed.notes == []


def test_a_model_too_large_to_compile_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "GRAPH_NODES", 20)
    study = Study("y = exp(a * t) / (a + log(a + t))^7", {"a": 1}, {"y": {"additive_sd": 1}})
    with pytest.raises(ModelError, match="too many to compile"):
        popdesign.information(study, [{"subjects": 1, "times": [1]}], "fo-block")
