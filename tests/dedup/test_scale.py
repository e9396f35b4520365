"""The ways of dividing work, forced on small inputs, never change a result."""

import json

import dask.array
import numpy as np
import pytest

import daskdedup
from daskdedup.kernels.search import triangular_max
from tests.cases import (
    assert_matches,
    assert_same,
    brute_force,
    command,
    decisions,
    embeddings,
    hard_order,
    write_parquet,
)


@pytest.fixture
def dedup(tmp_path, client):
    def run(vectors, folder="run", **options):
        pipeline = daskdedup.read(vectors).dedup(**{"eps": 0.1, **options})
        return pipeline.run(tmp_path / folder, client=client, progress=False)

    return run


def flooded():
    vectors, random = embeddings(9000), np.random.default_rng(1)
    vectors[::3] = vectors[0] + 0.005 * random.normal(size=(3000, 32))
    vectors[1::9] = vectors[1]
    return vectors


@pytest.mark.parametrize(("search", "clusters"), [("exact", 30), ("cluster", 4), ("cluster", 700)])
@pytest.mark.system
def test_packing_and_splitting_clusters_loses_no_pair(dedup, tune, search, clusters):
    vectors = flooded()
    expected = decisions(dedup(vectors, search=search, clusters=clusters))
    for capacity in (600, 3500):
        tune(capacity=lambda *_, most=capacity: most)
        run = dedup(vectors, f"run{capacity}", search=search, clusters=clusters)
        assert_same(decisions(run), expected)
        assert capacity > 600 or ("regroup" in run.summary["seconds"]) == (search != "exact")
    groups = expected["cluster"] if search == "cluster" else None
    assert_matches(expected, brute_force(vectors, 0.1, hard_order(expected), groups))


@pytest.mark.parametrize("low_rank", [False, True])
def test_probe_finds_the_share_asked_for_and_nothing_else(dedup, tune, low_rank):
    if low_rank:
        tune(cheap_operations=0, kmeans_group_rows=2000)
    vectors = embeddings(12_000, 128)
    run = dedup(vectors, search="probe", clusters=150, keep="first")
    found, recall = decisions(run), run.summary["recall"]
    scores, _ = triangular_max(vectors, 0.1)
    share = (~found["keep"])[scores <= 0.999].mean()
    assert share >= 0.99
    # A 95% interval just misses the truth on one processor in twenty, since rounding differs.
    assert recall["low"] - 0.002 <= share <= recall["high"]
    assert (found["score"] <= scores)[~found["keep"]].all()
    assert ("kmeans-tally" in run.summary["seconds"]) == low_rank
    assert (np.linalg.matrix_rank(run.centroids, 1e-4) == 64) == low_rank
    np.testing.assert_array_equal(
        found["cluster"],
        (
            vectors
            @ run.centroids.T.astype(float)
            / np.linalg.norm(run.centroids.astype(float), axis=1)
        ).argmax(axis=1),
    )
    at_home = dedup(vectors, search="cluster", clusters=150, keep="first").summary["recall"]
    assert at_home["high"] < 0.98


@pytest.mark.system
def test_exports_are_identical_for_any_workers_memory_and_files(tmp_path):
    vectors = embeddings(150_000, 256, "float16")
    np.save(tmp_path / "whole.npy", vectors)
    (tmp_path / "parts").mkdir()
    for n, part in enumerate(np.array_split(vectors, 17)):
        np.save(tmp_path / f"parts/{n}.npy", part)
    exports = set()
    ways = [("whole.npy", 1, "4GB"), ("parts", 2, "100MB"), ("whole.npy", 3, "4GB")]
    ways += [("parts", 5, "1GB")]
    for source, workers, limit in ways:
        out = tmp_path / f"run{workers}"
        flags = "--search", "probe", "--eps", 0.1, "--workers", workers, "--memory-limit", limit
        done = command("dedup", tmp_path / source, "--out", out, *flags, "--json")
        if done.returncode == 2:  # Refused, with the least limit that works.
            needed = done.stderr.split("at least ")[1].strip()
            done = command("dedup", tmp_path / source, "--out", out, *flags[:-1], needed, "--json")
        assert json.loads(done.stdout)["search"] == "probe"
        daskdedup.open_run(out).select().export(tmp_path / "all.parquet", rows="all")
        exports.add((tmp_path / "all.parquet").read_bytes())
    assert len(exports) == 1


@pytest.mark.system
def test_a_limit_that_cannot_work_is_refused_with_one_that_can(tmp_path):
    pipeline = daskdedup.read(embeddings(5000)).dedup()
    with pytest.raises(daskdedup.InputError, match=r"at least \d+MB") as refusal:
        pipeline.run(tmp_path / "run", workers=2, memory_limit="100MB")
    assert not (tmp_path / "run").exists()
    needed = str(refusal.value).split("at least ")[1]
    assert pipeline.run(tmp_path / "run", workers=2, memory_limit=needed).rows == 5000


@pytest.mark.system
def test_long_labels_are_counted_before_any_clustering(tmp_path):
    labels = ["x" * 1000] + ["y"] * 139_999
    source = write_parquet(tmp_path / "in.parquet", embeddings(140_000, 4), url=labels)
    pipeline = daskdedup.read(source).dedup(within="url")
    with pytest.raises(daskdedup.InputError, match=r"at least \d+MB"):
        pipeline.run(tmp_path / "run", workers=2, memory_limit="500MB", progress=False)
    assert not list(tmp_path.glob("run/stages/sample-*"))


def test_an_input_inside_the_run_s_own_stages_is_refused(dedup, tmp_path):
    dedup(embeddings(100))
    with pytest.raises(daskdedup.InputError, match="part of the run"):
        dedup(next(tmp_path.glob("run/stages/ingest-*/vectors")))


def test_a_billion_rows_are_planned_without_data_and_refused_by_a_small_disk(tmp_path):
    lazy = dask.array.empty((10**9, 768), dtype="float16", chunks=(10**7, -1))
    pipeline = daskdedup.read(lazy).dedup(eps=0.1)
    plan = pipeline.plan(workers=64, memory_limit="32GB")
    assert plan.search == "probe"
    assert max(plan.units, plan.files) < 10**6
    assert plan.memory <= 32 * 10**9
    huge = daskdedup.read(dask.array.empty((10**10, 4096), chunks=(10**8, -1))).dedup()
    with pytest.raises(daskdedup.InputError, match=r"needs about .* TB more"):
        huge.run(tmp_path / "run", workers=64, memory_limit="2TB", progress=False)
    assert not (tmp_path / "run").exists()
