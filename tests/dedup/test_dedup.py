import dask.array
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskdedup
from daskdedup.kernels.hashing import hashes
from tests.cases import (
    assert_matches,
    assert_same,
    brute_force,
    decisions,
    embeddings,
    hard_order,
    write_parquet,
)


@pytest.fixture
def dedup(tmp_path, client):
    def run(source, folder="run", ids=None, **options):
        pipeline = daskdedup.read(source, ids=ids).dedup(**options)
        result = pipeline.run(tmp_path / folder, client=client, progress=False)
        summary, found = result.summary, decisions(result)
        assert summary["kept"] + summary["removed"] == summary["rows"] == len(found["row"])
        assert summary["kept"] == found["keep"].sum() == len(result.select())
        return result, found

    return run


def test_known_answer(dedup):
    rows = [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12], [1, 2, 3], [1, 2, 3]]
    _, found = dedup(np.array(rows), keep="first", eps=1)
    np.testing.assert_allclose(
        found["score"], [np.nan, 0.974632, 0.998191, 0.999619, 1, 1], atol=1e-6
    )
    assert found["duplicate_of"].tolist() == [-1, 0, 1, 2, 0, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_exact_search_equals_brute_force(dedup, dtype):
    vectors = embeddings(5000, dtype=dtype)
    run, found = dedup(vectors, eps=0.1, search="exact")
    assert_matches(found, brute_force(vectors, 0.1, hard_order(found)))
    assert run.summary["recall"]["low"] == 1
    assert run.vectors.dtype == dtype


@settings(max_examples=9)
@given(st.sampled_from(["hard", "easy", "random"]), st.integers(1, 40), st.integers(0, 2**32))
def test_cluster_search_equals_a_direct_computation_in_each_cluster(
    client, tmp_path_factory, keep, clusters, seed
):
    vectors, centroids = embeddings(1500, seed=seed), embeddings(clusters, seed=seed + 1, copies=0)
    options = {"eps": 0.1, "keep": keep, "search": "cluster", "centroids": centroids, "seed": seed}
    folder = tmp_path_factory.mktemp("cluster") / "run"
    found = decisions(
        daskdedup.read(vectors).dedup(**options).run(folder, client=client, progress=False)
    )
    units = [
        m / np.linalg.norm(m.astype(float), axis=1, keepdims=True) for m in (vectors, centroids)
    ]
    cosines = np.einsum("id,kd->ik", *units)
    hard = np.argsort(cosines.max(axis=1), kind="stable")
    shuffled = np.argsort(hashes(np.arange(1500), seed, "priority"))
    order = {"hard": hard, "easy": hard[::-1], "random": shuffled}[keep]
    np.testing.assert_array_equal(found["cluster"], cosines.argmax(axis=1))
    np.testing.assert_allclose(found["distance"], 1 - cosines.max(axis=1), atol=1e-12)
    assert_matches(found, brute_force(vectors, 0.1, order, cosines.argmax(axis=1)))


def test_easy_is_the_exact_reverse_of_hard_and_random_follows_the_seed(dedup):
    vectors = np.ones((50, 4), np.float32)
    kept = {
        (keep, seed): np.flatnonzero(dedup(vectors, keep=keep, seed=seed)[1]["keep"]).tolist()
        for keep, seed in [("hard", 0), ("easy", 0), ("first", 0), ("random", 0), ("random", 1)]
    }
    assert kept["hard", 0] == kept["first", 0] == [0]
    assert kept["easy", 0] == [49]
    assert kept["random", 0] != kept["random", 1]


def test_columns_give_the_priority_with_nulls_last_and_ties_by_row(dedup, tmp_path):
    random, vectors = np.random.default_rng(0), embeddings(3000, copies=0.7)
    quality = random.choice([-1.5, -0.0, 0.0, 2.0, np.nan, None], 3000).tolist()
    name = random.choice(["", "a", "a\0", "ab", "é", "long name, past a word", None], 3000).tolist()
    day = random.integers(-2, 2, 3000)
    columns = {"quality": quality, "name": name, "date": pa.array(day.astype("datetime64[D]"))}
    path = write_parquet(tmp_path / "in.parquet", vectors, 700, **columns)
    _, found = dedup(path, eps=0.1, keep="quality:desc,name,date:desc")

    def key(row):
        missing = quality[row] is None or np.isnan(quality[row])
        return (
            missing,
            0 if missing else -quality[row],
            name[row] is None,
            name[row] or "",
            -day[row],
        )

    assert_matches(found, brute_force(vectors, 0.1, sorted(range(3000), key=key)))


@pytest.mark.parametrize("search", ["exact", "cluster", "probe"])
def test_within_compares_only_rows_with_equal_labels(dedup, tmp_path, search):
    vectors = embeddings(3000, copies=0.7)
    label = np.random.default_rng(0).choice(["cat", "cats", "dog"], 3000)
    path = write_parquet(tmp_path / "in.parquet", vectors, label=label)
    run, found = dedup(path, eps=0.1, keep="first", within="label", search=search, clusters=20)
    groups = label + found["cluster"].astype(str) if search == "cluster" else label
    if search != "probe":
        assert_matches(found, brute_force(vectors, 0.1, groups=groups))
    scores, partners = brute_force(vectors, 0.1, groups=label)
    assert found["keep"][partners < 0].all()
    near = scores <= np.float32(0.999)
    assert run.summary["recall"]["estimate"] == pytest.approx((~found["keep"])[near].mean())


EDGES = {
    "no rows": (np.empty((0, 8)), 0),
    "one row": (np.ones((1, 8)), 1),
    "all identical": (np.ones((3000, 8)), 1),
    "all distinct": (np.eye(40), 40),
    "a lone outlier": (np.vstack([np.ones((2000, 8)), -np.ones((1, 8))]), 2),
    "opposites": (np.array([[1.0], [-1.0], [2.0]]), 2),
}


@pytest.mark.parametrize("edge", EDGES)
@pytest.mark.parametrize(("search", "clusters"), [("auto", None), ("probe", 5000), ("cluster", 7)])
def test_edge_cases_keep_the_right_rows(dedup, edge, search, clusters):
    vectors, kept = EDGES[edge]
    run, _ = dedup(vectors.astype(np.float32), search=search, clusters=clusters)
    assert run.summary["kept"] == kept == len(run.select().stream())
    assert run.vectors.compute(scheduler="sync").shape == vectors.shape
    assert f"{kept:,}" in str(run)


def test_float64_rows_of_any_magnitude_are_compared(dedup):
    vectors = np.array([[1e300, 2e300], [1e-300, 2e-300], [2, -1]])
    assert dedup(vectors, keep="first")[1]["duplicate_of"].tolist() == [-1, 0, -1]


def test_ids_come_back_whole(dedup, tmp_path):
    ids = ["x" * 200, "x" * 199 + "y", "画像/猫.jpg", "صورة", "007", " spaced "]
    run, found = dedup(write_parquet(tmp_path / "in.parquet", np.eye(6), key=ids), ids="key")
    run.select().export(tmp_path / "kept.txt")
    assert found["id"].tolist() == ids == (tmp_path / "kept.txt").read_text().splitlines()


def test_every_kind_of_input_gives_the_same_result(dedup, tmp_path):
    vectors = embeddings(2500)
    (tmp_path / "shards").mkdir()
    # Eleven shards, so that natural order matters; the third is empty.
    for n, part in enumerate(np.split(vectors, [100, 1500, 1500, *range(1600, 2300, 100)])):
        np.save(tmp_path / f"shards/part-{n}.npy", part)
        write_parquet(tmp_path / f"part-{n}.parquet", part)
    stored = zarr.create_array(tmp_path / "in.zarr", data=vectors, chunks=(333, 20))
    in_memory = zarr.create_array({}, data=vectors)
    lazy = dask.array.from_array(vectors, chunks=(700, 16))
    expected = dedup(vectors)[1]
    sources = (
        tmp_path / "shards",
        tmp_path / "*.parquet",
        tmp_path / "in.zarr",
        stored,
        in_memory,
        lazy,
    )
    for n, source in enumerate(sources):
        assert_same(dedup(source, f"run{n}")[1], expected)


def test_a_smaller_eps_is_a_selection_equal_to_a_new_run(dedup):
    vectors = embeddings(2000)
    run, _ = dedup(vectors, eps=0.1)
    for point in run.summary["curve"][1::2]:
        selection = run.select(eps=point["eps"])
        fresh = dedup(vectors, "fresh", eps=point["eps"])[1]["keep"]
        np.testing.assert_array_equal(decisions(run, eps=point["eps"])["keep"], fresh)
        np.testing.assert_array_equal(selection.stream().to_numpy(), np.flatnonzero(fresh))
        assert selection.removed == point["removed"] == (~fresh).sum()
    with pytest.raises(daskdedup.InputError, match=r"only up to 0\.1"):
        run.select(eps=0.2)


def test_exports_hold_the_rows_asked_for_in_row_order(dedup, tmp_path):
    run, found = dedup(embeddings(2500), ids=np.arange(2500) * 3)
    for rows, mask in [("kept", found["keep"]), ("removed", ~found["keep"])]:
        for suffix in ("npy", "txt", "parquet"):
            run.select().export(tmp_path / f"out.{suffix}", rows=rows)
        expected = np.flatnonzero(mask)
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
        np.testing.assert_array_equal(np.loadtxt(tmp_path / "out.txt"), expected * 3)
        table = pq.read_table(tmp_path / "out.parquet")
        np.testing.assert_array_equal(table["row"], expected)
        assert table["score"].null_count == table["duplicate_of"].null_count
        assert table["score"].null_count == (len(expected) if rows == "kept" else 0)


@pytest.mark.filterwarnings("ignore:Object at")
def test_plain_zarr_reads_the_run_folder(dedup):
    vectors = embeddings(2500, dtype="float16")
    run, found = dedup(vectors)
    members = zarr.open(run.path, mode="r").members(max_depth=None)
    arrays = {n.rpartition("/")[2]: a[:] for n, a in members if isinstance(a, zarr.Array)}
    np.testing.assert_array_equal(arrays["vectors"], vectors)
    np.testing.assert_array_equal(run.vectors.compute(scheduler="sync"), vectors)
    np.testing.assert_array_equal(arrays["centroids"], run.centroids)
    for name in ("score", "duplicate_of", "cluster", "distance"):
        np.testing.assert_array_equal(arrays[name], found[name])


@pytest.mark.parametrize("policy", ["drop", "keep"])
def test_invalid_rows_are_never_compared(dedup, policy):
    vectors = embeddings(1500)
    bad = [3, 1100, 1101, 1499]
    vectors[bad] = np.float32([[np.nan], [0], [0], [np.inf]])
    run, found = dedup(vectors, keep="first", on_invalid=policy)
    good = np.setdiff1d(np.arange(1500), bad)
    assert run.summary["invalid"] == 4
    assert found["keep"][bad].tolist() == [policy == "keep"] * 4
    np.testing.assert_array_equal(found["score"][good], brute_force(vectors[good], 0.05)[0])
