import numpy as np
import pytest

import daskdedup
from tests.cases import brute_force, decisions, embeddings, write_parquet


@pytest.fixture
def run(tmp_path, client):
    return lambda pipeline: pipeline.run(tmp_path / "run", client=client, progress=False)


def test_a_pipeline_is_a_value_and_opens_nothing():
    start = daskdedup.read("/no/such/file.npy")
    assert repr(start.map(abs).dedup(eps=0.1)).endswith(".map(abs).dedup(eps=0.1, keep='hard')")
    assert repr(start) == "read('/no/such/file.npy')"


def test_each_step_sees_only_the_rows_that_earlier_ones_left(run, tmp_path):
    vectors, width = embeddings(3000), np.arange(3000) % 5
    path = write_parquet(tmp_path / "in.parquet", vectors, 1000, width=width)
    vectors = vectors[:, :8].astype(np.float16)
    result = run(
        daskdedup.read(path)
        .filter(lambda table: (table["width"] >= 2) & (table["row"] > 1100))
        .map(lambda block: block[:, :8].astype(np.float16))
        .dedup(eps=0.1, keep="first")
    )
    found, left = decisions(result), (width >= 2) & (np.arange(3000) > 1100)
    np.testing.assert_array_equal(found["score"][left], brute_force(vectors[left], 0.1)[0])
    assert set(found["reason"][~left]) == {"filter"}
    assert result.summary["kept"] == found["keep"].sum() < left.sum()


def test_a_second_dedup_sees_what_the_first_kept(run):
    vectors = embeddings(1500)
    result = run(daskdedup.read(vectors).dedup(eps=0.02, keep="first").dedup(eps=0.1, keep="first"))
    scores, partners = brute_force(vectors, 0.02)
    scores[partners < 0] = brute_force(vectors[partners < 0], 0.1)[0]
    np.testing.assert_array_equal(decisions(result)["score"], scores)
    np.testing.assert_array_equal(decisions(result, eps=0)["keep"], partners < 0)


def test_a_smaller_eps_is_refused_when_later_steps_never_saw_its_rows(run):
    result = run(daskdedup.read(embeddings(100)).dedup().filter(lambda table: table["id"] < 50))
    with pytest.raises(daskdedup.InputError, match="never saw"):
        result.select(eps=0.01)


@pytest.mark.parametrize("version", [None, "1"])
def test_functions_run_again_unless_they_have_a_version(run, tmp_path, version):
    start = daskdedup.read(embeddings(100))
    for limit in (10, 20):
        result = run(start.filter(lambda table, n=limit: table["row"] < n, version=version))
    assert result.summary["kept"] == (10 if version else 20)


def test_later_stages_are_reused_when_a_function_gives_the_same_output(run, tmp_path):
    pipeline = daskdedup.read(embeddings(100)).map(lambda block: block[:, :4]).dedup()
    times = []
    for _ in range(2):
        run(pipeline)
        times.append([p.stat().st_mtime_ns for p in tmp_path.glob("run/stages/merge-*/done/*")])
    assert times[0] == times[1] != []


@pytest.mark.parametrize(
    ("verb", "function", "message"),
    [
        ("map", lambda block: block[1:], "one vector for each row"),
        ("map", lambda block: block * np.nan, "after map, row 0 is invalid"),
        ("filter", lambda table: table["row"], "one boolean for each row"),
        ("filter", lambda table: table["size"] > 1, 'asks for "size"'),
    ],
)
def test_a_function_that_misbehaves_gets_a_clear_error(run, verb, function, message):
    with pytest.raises(daskdedup.InputError, match=message):
        run(getattr(daskdedup.read(embeddings(100)), verb)(function))


def test_a_function_s_own_error_reaches_the_caller(run):
    with pytest.raises(ZeroDivisionError):
        run(daskdedup.read(embeddings(100)).map(lambda block: 1 / 0))


def test_a_replaced_run_says_so(run):
    first = run(daskdedup.read(embeddings(100)).dedup(eps=0.1))
    run(daskdedup.read(embeddings(100)).dedup(eps=0.2))
    with pytest.raises(daskdedup.DaskdedupError, match="open it again"):
        decisions(first)


def test_two_steps_with_one_version_are_not_taken_for_each_other(run):
    start = daskdedup.read(embeddings(100))
    mapped = start.map(lambda v: v, version="1").map(lambda v: v[:, :4], version="1")
    assert run(mapped).vectors.shape == (100, 4)
