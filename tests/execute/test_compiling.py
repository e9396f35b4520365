"""Runs whose cache lacks kernels. Each has a cache of its own, and so a process of its own."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from dask.system import CPU_COUNT

from daskdedup.execute.compiling import _NOTICE
from tests.cases import embeddings
from tests.execute.programs import Program
from tests.install.environments import ROOT, execute

pytestmark = pytest.mark.system

RUN = """
import sys, daskdedup
daskdedup.read(sys.argv[1]).dedup(0.1).run(sys.argv[2], **eval(sys.argv[3]))
print({"pyarrow", "torch"} & set(sys.modules))
"""
AHEAD = """
import sys, time, psutil
from daskdedup.execute.compiling import ahead
with ahead("exact", lambda: print("told")):
    (helper,) = psutil.Process().children()
    while sys.argv[1] == "wait" and helper.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.1)
print(psutil.Process().children())
"""
# Both processes miss the cache before either may compile.
RACE = """
import sys, time, pathlib, numpy as np
from daskdedup.kernels import compiling, pairs
gate, lock = pathlib.Path(sys.argv[1]), compiling.locked
def together(path):
    (gate / sys.argv[2]).touch()
    while len(list(gate.iterdir())) < 2:
        time.sleep(0.01)
    return lock(path)
compiling.locked = together
pairs._fill_slots(*np.zeros((3, 1), np.int64))
print("compiled", len(pairs._fill_slots.stats.cache_misses))
"""
several_cores = pytest.mark.skipif(CPU_COUNT < 2, reason="one core compiles nothing ahead")


def compile_ahead(cache, then):
    variables = {"NUMBA_CACHE_DIR": str(cache)}
    return execute(sys.executable, "-c", AHEAD, then, cwd=ROOT, variables=variables).stdout


def machine_code(cache):
    return {path.name for path in Path(cache).rglob("*.nbc")}


@pytest.fixture(scope="module")
def dedup(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "rows.npy"
    np.save(path, embeddings(300, 16))

    def dedup(cache, **where):
        line = sys.executable, "-c", RUN, path, tmp_path_factory.mktemp("run"), where
        return execute(*line, cwd=ROOT, variables={"NUMBA_CACHE_DIR": str(cache)})

    return dedup


@pytest.fixture(scope="module")
def first(dedup, tmp_path_factory):
    """A first run, and the cache that it left."""
    cache = tmp_path_factory.mktemp("cache")
    return dedup(cache), cache


@pytest.fixture
def lacking(first, tmp_path):
    """Gives a copy of that cache without some kernels."""

    def lacking(*kernels):
        cache = shutil.copytree(first[1], tmp_path / "cache")
        for kernel in kernels:
            (index,) = cache.rglob(f"{kernel}-*.nbi")
            for path in [index, *cache.rglob(f"{kernel}-*.nbc")]:
                path.unlink()
        return cache

    return lacking


def test_a_first_run_says_once_that_it_compiles_and_the_second_does_not(dedup, first):
    done, cache = first
    assert done.stderr.count(_NOTICE) == 1
    assert done.stdout == "set()\n"
    assert _NOTICE not in dedup(cache).stderr


def test_a_kernel_that_only_worker_processes_compile_is_told_of(dedup, lacking):
    assert dedup(lacking("pairs._fill_slots"), workers=2).stderr.count(_NOTICE) == 1


def test_a_run_that_hides_its_progress_compiles_silently(dedup, lacking):
    assert dedup(lacking("pairs._find_ranges"), progress=False).stderr == ""


@several_cores
def test_kernels_are_compiled_ahead_for_the_types_that_a_run_passes(dedup, tmp_path):
    assert compile_ahead(tmp_path, "wait") == "told\n[]\n"
    ahead = machine_code(tmp_path)
    assert any(name.startswith("triangle._scan-") for name in ahead)
    dedup(tmp_path)
    later = machine_code(tmp_path) - ahead
    assert not {name.split("-")[0] for name in later} & {name.split("-")[0] for name in ahead}


@several_cores
def test_compiling_ahead_ends_with_the_run_and_does_not_hold_it_up(tmp_path):
    assert compile_ahead(tmp_path, "leave") == "told\n[]\n"
    assert not machine_code(tmp_path)


def test_of_two_processes_that_miss_a_kernel_one_compiles_it(tmp_path):
    (gate := tmp_path / "gate").mkdir()
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
    with (
        Program([sys.executable, "-c", RACE, gate, "a"], tmp_path / "a.log", variables) as one,
        Program([sys.executable, "-c", RACE, gate, "b"], tmp_path / "b.log", variables) as other,
    ):
        assert {one.ends(), other.ends()} == {"compiled 0\n", "compiled 1\n"}
