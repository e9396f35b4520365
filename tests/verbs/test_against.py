import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskdedup
from daskdedup import InputError
from daskdedup.kernels import reference
from tests.cases import brute_force, decisions, embeddings, snapshot, write_parquet
from tests.dedup.loops import lattices
from tests.models import hashed


def assert_matched(found, expected):
    scores, partners = expected
    np.testing.assert_array_equal(found["reference_score"], scores)
    np.testing.assert_array_equal(np.nan_to_num(found["reference_row"], nan=-1), partners)
    np.testing.assert_array_equal(found["reason"] == "reference", partners >= 0)


@settings(max_examples=12)
@given(
    lattices(),
    lattices(20),
    st.sampled_from([0, 0.02, 0.1, 1]),
    st.sampled_from(["i1", "f2", "f8"]),
)
@pytest.mark.system
def test_against_equals_a_loop(run, vectors, others, eps, dtype):
    found = decisions(run(daskdedup.read(vectors).against(others.astype(dtype), eps)))
    assert_matched(found, reference.triangular_max(vectors, eps, others))


@pytest.mark.parametrize(("rows", "capacity"), [(1000, 1024), (4000, 10**6), (4000, 200)])
def test_either_side_may_be_the_larger_at_any_memory(run, tune, rows, capacity):
    tune(capacity=lambda *_: capacity)
    vectors, others = np.split(embeddings(5500), [rows])
    found = decisions(run(daskdedup.read(vectors).against(others, 0.1)))
    assert_matched(found, reference.triangular_max(vectors, 0.1, others))


def test_references_repeat_and_no_selection_brings_their_rows_back(run, tmp_path):
    vectors, one, two = np.split(embeddings(1500), [900, 1200])
    np.save(tmp_path / "two.npy", two)
    source = daskdedup.read(write_parquet(tmp_path / "in.parquet", vectors), vectors="embedding")
    result = run(
        source.against(one, 0.02).against(tmp_path / "two.npy", 0.1).dedup(0.1, keep="first")
    )
    first = reference.triangular_max(vectors, 0.02, one)[1] >= 0
    second = (reference.triangular_max(vectors, 0.1, two)[1] >= 0) & ~first
    found, left = decisions(result), ~first & ~second
    np.testing.assert_array_equal(found["reference"] == str(tmp_path / "two.npy"), second)
    np.testing.assert_array_equal(found["score"][left], brute_force(vectors[left], 0.1)[0])
    assert [one["removed"] for one in result.summary["references"]] == [first.sum(), second.sum()]
    assert result.summary["kept"] == found["keep"].sum()
    assert not decisions(result, eps=0)["keep"][~left].any()
    np.testing.assert_array_equal(decisions(result, count=left.sum())["keep"], left)
    with pytest.raises(InputError, match="other reasons"):
        result.select(count=left.sum() + 1)


def test_a_run_counts_by_its_kept_rows_and_is_never_changed(run):
    vectors, others = np.split(embeddings(1500), [700])
    earlier = run(daskdedup.read(others).dedup(0.2))
    before = snapshot(earlier.path)
    for given_as, eps in ((earlier.path, 0.2), (earlier.select(eps=0.01), 0.01)):
        kept = np.flatnonzero(decisions(earlier, eps=eps)["keep"])
        scores, partners = reference.triangular_max(vectors, 0.1, others[kept])
        found = decisions(run(daskdedup.read(vectors).against(given_as, 0.1)))
        assert_matched(found, (scores, np.where(partners < 0, -1, kept[partners])))
    for folder in (earlier.path, f"{earlier.path}/inside"):
        with pytest.raises(InputError, match="never changed"):
            run(daskdedup.read(vectors).against(earlier), folder)
    assert snapshot(earlier.path) == before


def another(texts):
    return hashed(texts)


def test_another_width_or_model_is_refused_before_anything_is_written(run, tmp_path):
    start = daskdedup.read(embeddings(50))
    with pytest.raises(InputError, match="has 8 values a row, and the input has 32"):
        run(start.against(embeddings(5, 8)), tmp_path / "run")
    earlier = run(daskdedup.embed(["a"], hashed))
    with pytest.raises(InputError, match="with hashed, and the input with another"):
        run(daskdedup.embed(["a"], another).against(earlier.path), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="has 32 values a row, and the input has 4"):
        run(start.map(lambda block: block[:, :4]).against(embeddings(5)))


def test_empty_and_invalid_references_remove_nothing(run):
    vectors = embeddings(50)
    broken = np.full((3, 32), np.nan)
    with pytest.raises(InputError, match=r"the reference.*is invalid"):
        run(daskdedup.read(vectors).against(broken))
    assert run(daskdedup.read(vectors).against(broken).dedup(on_invalid="drop")).rows == 50
    result = run(daskdedup.read(vectors, on_invalid="drop").against(broken).against(vectors[:0]))
    assert decisions(result)["keep"].all()


def test_the_plan_counts_a_reference():
    start, others = daskdedup.read(embeddings(500)), embeddings(20_000)
    plain, plan = start.dedup().plan(), start.against(others, 0.1).dedup().plan()
    assert plan.disk >= plain.disk + others.nbytes
    assert "20,000 rows, at eps 0.1" in str(plan)


def test_a_reference_that_cannot_be_used_is_named_as_the_reference(run):
    start = daskdedup.read(embeddings(50))
    earlier = run(start)
    with pytest.raises(InputError, match=r"the reference.*shape \(32,\)"):
        run(start.against(embeddings(50)[0]))
    with pytest.raises(InputError, match="call against for each"):
        start.against([earlier, earlier])
    stored = f"{earlier.path}/{earlier._result.manifest.vectors.path}"
    with pytest.raises(InputError, match="is part of the run"):
        run(start.against(stored), earlier.path)


def test_an_input_with_no_rows_exports_a_table_with_the_references_columns(run, tmp_path):
    run(daskdedup.read(np.zeros((0, 4))).against(np.eye(4))).select().export(tmp_path / "a.csv")
    (header,) = (tmp_path / "a.csv").read_text().splitlines()
    assert "reference_row" in header.split(",")
