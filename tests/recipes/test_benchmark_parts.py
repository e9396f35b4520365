"""The benchmarks' inputs, truth, peers and clock: a fault here would falsify every figure."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "recipes/benchmarks"


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("DASKDEDUP_CACHE", str(tmp_path))
    return importlib.import_module


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_truth_equals_the_whole_float64_matrix(script, monkeypatch, dtype):
    truth = script("truth")
    monkeypatch.setattr(truth, "BLOCK", 64)
    vectors = np.load(script("corpora").flood(150, 350)).astype(dtype)
    rank = np.random.default_rng(0).permutation(500)
    unit = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    expected = np.where(rank < rank[:, None], unit @ unit.T, -np.inf).max(axis=1)
    np.testing.assert_allclose(truth.scores(vectors, rank), expected, rtol=0, atol=1e-13)
    rows = truth.sample_rows(500, 40)
    np.testing.assert_allclose(truth.scores(vectors, rank, rows), expected[rows], atol=1e-13)


def test_found_counts_misses_and_wrong_removals_under_the_given_order(script):
    truth = script("truth")
    vectors = np.eye(3)[[0, 0, 1, 1, 2]]
    removed = np.array([True, False, False, False, True])
    backwards = truth.found(vectors, removed, np.arange(5)[::-1], 0.1)
    assert (backwards.share, backwards.duplicates, backwards.wrong) == (0.5, 2, 1)
    assert truth.found(vectors, removed, None, 0.1).share == 0


def test_copies_of_earlier_rows_can_be_left_out_of_what_is_found(script):
    truth = script("truth")
    vectors = np.array([[1, 0], [1, 0], [1, 0], [1, 0.1], [0, 1]])
    removed = np.array([False, True, True, False, False])
    assert truth.found(vectors, removed, None, 0.1).share == 2 / 3
    near = truth.found(vectors, removed, None, 0.1, near=True, sample=3)
    assert (near.share, near.high, near.checked, near.duplicates) == (0, 0, 3, 1)
    # Backwards, row 2 is a near duplicate of row 3, and rows 1 and 0 are its copies.
    backwards = truth.found(vectors, removed, np.arange(5)[::-1], 0.1, near=True)
    assert (backwards.share, backwards.duplicates) == (1, 1)
    late = truth.found(vectors, removed, None, 0.1, among=np.arange(5) >= 2)
    assert (late.share, late.checked) == (0.5, 3)


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_copied_rows_hold_that_share_of_copies_and_a_third_are_of_one_vector(script, share):
    truth, vectors = script("truth"), np.load(script("corpora").copied(3000, share))
    counts = np.unique(vectors, axis=0, return_counts=True)[1]
    assert 3000 - len(counts) == truth.is_copy(vectors).sum() == 3000 * share
    assert counts.max() > 1000 * share
    assert np.count_nonzero(counts > 1) >= 200 * share
    assert truth.found(vectors, np.zeros(3000, bool), None, 0.1, near=True).duplicates > 20


@pytest.mark.system
def test_synthetic_rows_follow_the_seed_and_keep_their_duplicate_share(script):
    corpora, truth = script("corpora"), script("truth")
    path = corpora.synthetic(3000)
    small, large = np.load(path), np.load(corpora.synthetic(30_000, dtype="float16"))
    path.unlink()
    np.testing.assert_array_equal(np.load(corpora.synthetic(3000)), small)
    assert not np.allclose(np.load(corpora.synthetic(3000, seed=1)), small)
    for vectors in (small, large):
        scores = truth.scores(vectors, rows=truth.sample_rows(len(vectors), 1500))
        assert 0.19 < truth.is_duplicate(scores, 0.1).mean() < 0.29


@pytest.mark.system
@pytest.mark.parametrize(
    ("peer", "least"),
    [
        ("semdedup --clusters 1", 1),
        ("semdedup --rows-per-cluster 500", 0.7),
        ("faiss-ivf --lists 16 --probes 16", 1),
        ("faiss-fast-scan --lists 16 --probes 16 --radius 6 --block 700", 1),
        ("faiss-fast-scan --lists 16 --probes 6 --radius 3 --nearest 8", 0.95),
        ("semhash", 0.9),
    ],
)
def test_peers_remove_duplicates_and_nothing_else(script, tmp_path, peer, least):
    path, out = tmp_path / "rows.npy", tmp_path / "result.npz"
    lengths = np.random.default_rng(0).uniform(0.5, 2, (3000, 1)).astype(np.float32)
    np.save(path, np.load(script("corpora").synthetic(3000)) * lengths)
    command = [sys.executable, FOLDER / "peers.py", *peer.split(), path, "--eps", 0.1, "--out", out]
    script("timing").run(command)
    result = script("peers").read_result(out)
    found = script("truth").found(np.load(path), result.removed, result.rank, 0.1)
    assert found.share >= least
    assert found.wrong == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_timed_run_is_pinned_and_tells_its_memory_from_its_childs(script, monkeypatch):
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "512")
    child = "import time; held = b'x' * 100_000_000; time.sleep(1)"
    parent = (
        f"import os, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}]);"
        "print(len(os.sched_getaffinity(0)), 'OPENBLAS_L2_SIZE' in os.environ)"
    )
    timing = script("timing").run([sys.executable, "-c", parent], cores=1)
    assert timing.output == "1 False\n"
    assert 0 < timing.peak < 100_000_000 < timing.child_peak


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count writes differently")
def test_a_timed_run_counts_what_its_children_write_and_delete(script, tmp_path):
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path], text=True)
    if kind.strip() == "tmpfs":
        pytest.skip("writes to memory are not counted")
    write = f"head -c 20000000 /dev/zero > {tmp_path}/file; rm {tmp_path}/file"
    for _ in range(2):
        timing = script("timing").run(["sh", "-c", f"{write}; sh -c '{write}'; true"])
        assert 40_000_000 <= timing.written < 50_000_000
