"""The greedy rule and `within`, against plain loops."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskdedup
from tests.cases import assert_matches, decisions, embeddings, hard_order, write_parquet
from tests.dedup.loops import by_loop, circle, lattices, same
from tests.pipeline.crashing import before_each_mark, stage_of
from tests.tuning import Tuning

RULES = ("earlier", "greedy")


@pytest.mark.parametrize("rule", RULES)
def test_vectors_at_0_20_and_40_degrees_in_every_order(run, tmp_path, rule):
    orders = list(permutations([0, 20, 40]))
    path = write_parquet(tmp_path / "in.parquet", circle(np.ravel(orders)), case=np.arange(18) // 3)
    found = decisions(run(daskdedup.read(path).dedup(0.1, keep="first", rule=rule, within="case")))
    for order, kept in zip(orders, found["keep"].reshape(6, 3), strict=True):
        # 20 degrees apart is a duplicate and 40 is not.
        alone = order[0] == 20 or (order[1] == 20 and rule == "earlier")
        assert set(np.array(order)[kept]) == ({order[0]} if alone else {0, 40})


def test_a_chain_of_5000_steps_takes_one_sequential_unit(run):
    result = run(
        daskdedup.read(circle(np.arange(5001) * 0.06)).dedup(1e-6, keep="first", rule="greedy")
    )
    found = decisions(result)
    np.testing.assert_array_equal(found["keep"], np.arange(5001) % 2 == 0)
    np.testing.assert_array_equal(found["duplicate_of"][1::2], np.arange(0, 5000, 2))
    assert "settle" in result.summary["seconds"]


def _hold_to_the_loop(run, folder, vectors, seed, eps, rule, search, labelled):
    random = np.random.default_rng(seed)
    label = random.choice(np.array(["a", "b", "a long label", None]), len(vectors))
    path = write_parquet(folder / "in.parquet", vectors, label=label.tolist())
    options = {
        "rule": rule,
        "search": search,
        "clusters": 3,
        "within": "label" if labelled else None,
    }
    found = decisions(run(daskdedup.read(path).dedup(eps, **options)))
    cells = np.unique(label.astype(str), return_inverse=True)[1] * labelled
    cells = 3 * cells + found["cluster"] * (search == "cluster")
    assert_matches(found, by_loop(vectors, eps, rule, hard_order(found), same(cells)))


_CASES = (lattices(), st.integers(0, 99), st.sampled_from([0, 0.02, 0.1, 0.5]))


@settings(max_examples=8)
@given(*_CASES, st.sampled_from(["exact", "cluster"]), st.booleans())
def test_greedy_equals_a_loop(run, tmp_path_factory, vectors, seed, eps, search, labelled):
    folder = tmp_path_factory.mktemp("input")
    _hold_to_the_loop(run, folder, vectors, seed, eps, "greedy", search, labelled)


@settings(max_examples=8)
@given(*_CASES, st.sampled_from(["exact", "cluster", "auto"]))
def test_within_equals_a_loop(run, tmp_path_factory, vectors, seed, eps, search):
    _hold_to_the_loop(
        run, tmp_path_factory.mktemp("input"), vectors, seed, eps, "earlier", search, True
    )


@pytest.mark.parametrize(
    ("search", "capacity"),
    [
        ("cluster", 10**6),
        *(pytest.param(s, 300, marks=pytest.mark.system) for s in ("exact", "cluster")),
    ],
)
def test_greedy_is_over_the_pairs_compared_at_any_memory(run, tune, search, capacity):
    tune(capacity=lambda *_: capacity, leaf_rows=16)
    vectors = embeddings(4000, 5)
    options = {"search": search, "clusters": 80, "recall": 0.8, "rule": "greedy"}
    result = run(daskdedup.read(vectors).dedup(0.02, **options))
    found = decisions(result)
    compared = {"exact": None, "cluster": same(found["cluster"])}.get(search)
    assert_matches(found, by_loop(vectors, 0.02, "greedy", hard_order(found), compared))
    assert found["keep"][found["duplicate_of"][~found["keep"]]].all()
    assert result.summary["removed"] == result.summary["duplicates"] == (~found["keep"]).sum()


def test_probe_and_its_audit_keep_within_labels(run, tune, tmp_path):
    tune(most_cuts=2, cut_leaf_rows=64)
    vectors, label = embeddings(4000, 64), np.arange(4000) % 2
    path = write_parquet(tmp_path / "in.parquet", vectors, label=label)
    options = {"search": "probe", "clusters": 60, "recall": 0.8, "keep": "first", "within": "label"}
    result = run(daskdedup.read(path).dedup(0.1, **options))
    found, recall = decisions(result), result.summary["recall"]
    removed, scores = ~found["keep"], by_loop(vectors, 0.1, "earlier", None, same(label))[0]
    np.testing.assert_array_equal(label[found["duplicate_of"][removed]], label[removed])
    assert not np.isnan(scores[removed]).any()
    assert recall["sampled"] == (scores <= np.float32(0.999)).sum()
    assert 0.8 <= recall["estimate"] == removed[scores <= np.float32(0.999)].mean() < 1


def test_a_greedy_run_refuses_another_eps_or_size(run):
    result = run(daskdedup.read(embeddings(200)).dedup(0.1, rule="greedy"))
    assert result.select(eps=0.1).kept == result.summary["kept"]
    assert "smaller eps" not in str(result)
    for choice in ({"eps": 0.05}, {"count": 199}, {"fraction": 1}):
        with pytest.raises(daskdedup.InputError, match="greedy"):
            result.select(**choice)


def test_greedy_at_another_eps_reuses_nothing_that_a_stopped_run_settled(run, tmp_path):
    # Both values of eps give the same scores; only the wider puts 64 degrees within reach of 40.
    source = daskdedup.read(circle(np.array([0, 20, 40, 52, 64])))
    narrow, wide = (source.dedup(eps, keep="first", rule="greedy") for eps in (0.07, 0.1))

    def stop(output):
        if stage_of(output) == "greedy":
            raise daskdedup.DaskdedupError("stopped")

    with Tuning() as tune:
        before_each_mark(stop, tune)
        with pytest.raises(daskdedup.DaskdedupError, match="stopped"):
            run(narrow, tmp_path / "run")
    assert np.flatnonzero(decisions(run(wide, tmp_path / "run"))["keep"]).tolist() == [0, 2]
