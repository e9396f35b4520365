"""Whole runs on vectors of signs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import daskdedup
from daskdedup.dedup.estimate.bits import Bands
from daskdedup.dedup.plan import estimate
from daskdedup.execute.resources import Resources
from daskdedup.kernels import bands
from daskdedup.kernels.minhash import signs
from daskdedup.results.summary import describe
from tests.cases import (
    assert_matches,
    assert_same,
    brute_force,
    decisions,
    hard_order,
    write_parquet,
)
from tests.dedup.loops import by_loop
from tests.pipeline.crashing import before_each_mark, stage_of
from tests.signs import flipped, near_copies, read_int8_as_signs, sharing, slow

VECTORS = near_copies(600)
FEW = Bands(20, 4)


@pytest.fixture(autouse=True)
def _signs(monkeypatch):
    read_int8_as_signs(monkeypatch)


def dedup(vectors=VECTORS, **options):
    return daskdedup.read(vectors).dedup(**{"eps": 0.2, "keep": "first", **options})


def with_few_bands(tune):
    """So few that they miss many pairs. Gives which rows they compare."""
    tune(choose_bands=lambda *_: FEW)
    return sharing(VECTORS, bands.masks(512, *FEW, 0))


def test_an_exact_search_is_brute_force_with_labels_priorities_and_invalid_rows(
    run, tune, tmp_path
):
    tune(fewest_block_rows=256, capacity=lambda *_: 300)
    vectors, labels = VECTORS.copy(), np.arange(600) % 2
    vectors[5] = 0
    path = write_parquet(tmp_path / "in.parquet", vectors, label=labels)
    done = run(daskdedup.read(path).dedup(0.2, keep="hard", within="label", on_invalid="drop"))
    found = {name: np.delete(part, 5) for name, part in decisions(done).items()}
    living = np.delete(np.arange(600), 5)
    scores, partners = brute_force(vectors[living], 0.2, hard_order(found), labels[living])
    assert_matches(found, (scores, np.where(partners < 0, -1, living[partners])))
    distances = 1 - vectors[living] @ done.centroids[0] / np.sqrt(512)
    np.testing.assert_allclose(found["distance"], distances, atol=1e-6)
    assert (done.summary["search"], done.summary["clusters"]) == ("exact", 1)


@pytest.mark.parametrize("rule", ["earlier", slow("greedy")])
def test_bands_compare_the_rows_that_share_one_and_the_audit_counts_the_rest(run, tune, rule):
    meets, done = with_few_bands(tune), run(dedup(rule=rule))
    assert_matches(decisions(done), by_loop(VECTORS, 0.2, rule, compared=meets))
    found = by_loop(VECTORS, 0.2, "earlier", compared=meets)[1] >= 0
    near = brute_force(VECTORS, 0.2)[0] <= np.float32(0.998)
    assert done.summary["recall"]["estimate"] == found[near].mean()
    assert "under the target" in done.summary["warnings"][0]


def test_the_greedy_rule_follows_a_long_chain(run, tune):
    tune(leaf_rows=16)
    random, chain = np.random.default_rng(0), [VECTORS[:1]]
    for _ in range(99):
        chain.append(flipped(chain[-1], 20, random))
    vectors = np.concatenate(chain)
    meets = sharing(vectors, bands.masks(512, *FEW, 0))
    tune(choose_bands=lambda *_: FEW)
    expected = by_loop(vectors, 0.2, "greedy", compared=meets)
    assert_matches(decisions(run(dedup(vectors, rule="greedy"))), expected)


def test_waves_floods_and_a_restart_change_nothing(run, tune, tmp_path):
    vectors, random = near_copies(1500), np.random.default_rng(0)
    vectors[::2] = flipped(np.tile(vectors[0], (750, 1)), random.integers(40, size=750), random)
    vectors[1::10] = vectors[1]
    tune(choose_bands=lambda *_: Bands(8, 3), bucket_keys=150, fewest_block_rows=512)
    pipeline = dedup(vectors, keep="random")
    expected, marks = decisions(run(pipeline)), []

    def fail_in_the_second_wave(output):
        if stage_of(output) == "search":
            marks.append((output.folder.path, output.unit))
            if len(marks) == 12:
                raise daskdedup.InputError("stop")

    tune(capacity=lambda *_: 500, small_bytes=0, most_copies=0.35)
    before_each_mark(fail_in_the_second_wave, tune)
    with pytest.raises(daskdedup.InputError, match="stop"):
        run(pipeline, tmp_path / "run")
    assert_same(decisions(done := run(pipeline, tmp_path / "run")), expected)
    assert "regroup" in done.summary["seconds"]
    assert len(marks) == len(set(marks)) + 1 == 4 * 4 + 1


def test_real_text_meets_its_recall_and_a_smaller_eps_needs_no_search(run, tmp_path):
    words = (Path(json.__file__).parents[1] / "argparse.py").read_text().split()
    starts = np.random.default_rng(0).integers(len(words) - 60, size=500)
    texts = [" ".join(words[start : start + 60]) for start in starts]
    done = run(daskdedup.embed(texts, "minhash").dedup(0.2, keep="first", search="probe"))
    scores, partners = brute_force(signs(texts), 0.2)
    removed = ~decisions(done)["keep"]
    assert not removed[partners < 0].any()
    assert removed[partners >= 0].mean() == done.summary["recall"]["estimate"] >= 0.99
    assert done.summary["search"] == "bands"
    np.testing.assert_array_equal(~decisions(done, eps=0.05)["keep"], scores > np.float32(0.95))
    page = Path(daskdedup.write_report(done)).read_text()
    assert "Jaccard" in page
    assert "0.2, Jaccard over 0.8" in describe(done.summary)
    assert "cosine" not in page.partition("<main>")[2].replace('class="cosine"', "")


def test_a_size_is_met_and_then_pruned(run):
    found = decisions(run(daskdedup.read(VECTORS).dedup(count=450, keep="first").prune(0.8)))
    scores = np.nan_to_num(brute_force(VECTORS, 1)[0])
    duplicate = found["reason"] == "duplicate"
    assert (duplicate.sum(), found["keep"].sum()) == (150, 360)
    assert scores[duplicate].min() >= scores[~duplicate].max()


@pytest.mark.parametrize("rule", ["earlier", slow("greedy")])
@pytest.mark.system
def test_an_extension_equals_one_run_and_can_be_extended(run, tune, rule):
    meets, done = with_few_bands(tune), run(dedup(VECTORS[:300], rule=rule))
    for part in (VECTORS[300:500], VECTORS[500:]):
        done = run(daskdedup.read(part).extend(done))
    assert_matches(decisions(done), by_loop(VECTORS, 0.2, rule, compared=meets))


@pytest.mark.parametrize("way", ["exact", slow("bands"), slow("waves")])
def test_a_reference_removes_its_near_rows(run, tune, way):
    ours, theirs = VECTORS[:400], VECTORS[400:]
    apart = (ours[:, None] != theirs).sum(axis=2)
    if way != "exact":
        tune(reference_bands=lambda *_: FEW)
        meets = sharing(VECTORS, bands.masks(512, *FEW, 0))
        apart[~np.array([meets(row, np.arange(400, 600)) for row in range(400)])] = 512
    if way != "bands":
        tune(fewest_block_rows=128, capacity=lambda *_: 300)
    found, near = decisions(run(daskdedup.read(ours).against(theirs, 0.2))), apart.min(axis=1) <= 51
    np.testing.assert_array_equal(~found["keep"], near)
    np.testing.assert_array_equal(found["reference_row"][near], apart.argmin(axis=1)[near])
    np.testing.assert_array_equal(found["reference_score"][near], 1 - apart.min(axis=1)[near] / 256)


def test_clusters_are_refused_or_passed_over(run):
    with pytest.raises(daskdedup.InputError, match="form no clusters"):
        run(dedup(search="cluster"))
    with pytest.warns(RuntimeWarning, match="uses one cluster"):
        assert run(dedup(clusters=5, eps=0)).summary["clusters"] == 1


def test_a_plan_past_memory_stays_in_its_limit_and_bounds_its_scratch():
    small, large = (
        estimate(rows, 512, "int8", "auto", None, Resources(2, 1, 10**9), kind="signs")
        for rows in (1000, 10**8)
    )
    assert (small.search, large.search, large.clusters) == ("exact", "bands", 1)
    assert small.memory < large.memory <= 10**9
    assert 512 * 10**8 < large.scratch < 2.2 * 512 * 10**8


@pytest.mark.system
def test_a_search_of_signs_loads_no_dense_kernel(tmp_path):
    program = """
import sys, daskdedup, numba, pytest
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources
from tests.signs import near_copies, read_int8_as_signs
read_int8_as_signs(pytest.MonkeyPatch())
with local_client(Resources(1, 2, 10**9), processes=False) as (client, *_):
    pipeline = daskdedup.read(near_copies(900)).against(near_copies(90), 0.2)
    pipeline.dedup(0.2, search="probe", rule="greedy").run(sys.argv[1], client=client)
for name, module in list(sys.modules.items()):
    for kernel in vars(module).values() if name.startswith("daskdedup.kernels.") else ():
        if isinstance(kernel, numba.core.dispatcher.Dispatcher) and kernel.signatures:
            print(kernel.__module__.rpartition(".")[2] + "." + kernel.__name__)
"""
    line = [sys.executable, "-c", program, tmp_path / "run"]
    root = Path(__file__).parents[2]
    used = subprocess.check_output(line, text=True, cwd=root).split()
    # Ingest measures each row's length.
    assert {name for name in used if "products" not in name} == {
        "bits._hash",
        "bits._scan",
        "bits._buckets",
    }
