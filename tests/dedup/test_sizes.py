import numpy as np
import pytest

import daskdedup
from daskdedup import InputError
from tests.cases import brute_force, decisions, embeddings, hard_order, write_parquet


def removed_first(scores, order):
    """Scored rows, by falling score and then by later priority."""
    place = np.argsort(order)
    return [row for row in np.lexsort((-place, -scores)) if not np.isnan(scores[row])]


@pytest.mark.parametrize("keep", ["first", "random", "hard", "quality:desc"])
def test_exactly_37_of_100_rows_with_tied_scores(run, tmp_path, keep):
    vectors, quality = np.eye(10, dtype="f4")[np.arange(100) % 10], np.arange(100) * 7 % 13
    source = daskdedup.read(write_parquet(tmp_path / "in.parquet", vectors, quality=quality))
    result = run(source.dedup(0.1, keep=keep))
    found = decisions(result, count=37)
    assert found["keep"].sum() == len(result.select(count=37)) == 37
    assert len(result.select(fraction=0.37).stream()) == 37
    np.testing.assert_array_equal(
        decisions(run(source.dedup(count=37, keep=keep)))["keep"], found["keep"]
    )
    orders = {"first": np.arange(100), "hard": hard_order(found)}
    orders["quality:desc"] = np.argsort(-quality, kind="stable")
    if keep in orders:
        assert set(np.flatnonzero(~found["keep"])) == set(
            removed_first(found["score"], orders[keep])[:63]
        )


def test_every_reachable_size_removes_the_highest_scores(run):
    result = run(daskdedup.read(embeddings(2500)).dedup(0.1))
    found = decisions(result)
    queue = removed_first(found["score"], hard_order(found))
    for removed in (0, 1, 30, len(queue) - 1, len(queue)):
        chosen = decisions(result, count=2500 - removed)
        assert set(np.flatnonzero(~chosen["keep"])) == set(queue[:removed])
        assert set(chosen["reason"][~chosen["keep"]]) <= {"duplicate"}
    with pytest.raises(InputError, match=rf"leaves {2500 - len(queue):,} of 2,500.*--count 100"):
        result.select(count=100)
    with pytest.raises(InputError, match="Keep at most 2,500"):
        result.select(count=2501)


@pytest.mark.parametrize(("rows", "fraction"), [(6000, 0.5), (900, 0.9), (900, 1.0)])
def test_dedup_finds_an_eps_for_a_size(run, rows, fraction):
    vectors = embeddings(rows, 16)
    result = run(daskdedup.read(vectors).dedup(fraction=fraction, keep="first"))
    queue = removed_first(brute_force(vectors, 1)[0], np.arange(rows))
    removed, summary = round(rows * (1 - fraction)), result.summary
    assert set(np.flatnonzero(~decisions(result)["keep"])) == set(queue[:removed])
    assert summary["removed"] == summary["duplicates"] == removed
    assert fraction == 1 or removed <= summary["curve"][0]["removed"] < 1.3 * removed
    assert result.select(eps=summary["eps"]).removed == summary["curve"][0]["removed"]
    assert result.select().eps <= summary["eps"]
    assert result.select(fraction=1).kept == rows


def test_an_eps_that_falls_short_is_widened(run, tune):
    tune(wide_enough=lambda *_: 0.04)
    result = run(daskdedup.read(embeddings(600)).dedup(count=500))
    assert decisions(result)["keep"].sum() == 500
    assert result.summary["eps"] > 0.04


def test_a_size_counts_the_whole_input(run):
    vectors = embeddings(400)
    vectors[:5] = np.nan
    start = daskdedup.read(vectors, on_invalid="keep").filter(lambda table: table["row"] < 300)
    result = run(start.dedup(fraction=0.6))
    assert decisions(result)["keep"].sum() == 240
    assert decisions(result, count=290)["keep"].sum() == 290
    with pytest.raises(InputError, match="100 removed for other reasons"):
        result.select(count=301)
    with pytest.raises(InputError, match="keep from 6 to 300"):
        run(start.dedup(count=301))


def test_a_size_that_no_eps_reaches_is_refused(run):
    with pytest.raises(InputError, match="out of reach by 5 rows"):
        run(daskdedup.read(np.eye(8)).dedup(count=3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0.1, "count": 3}, "not eps and count"),
        ({"count": 2.5}, "whole number"),
        ({"fraction": 37}, "from 0 to 1"),
        ({"count": 3, "rule": "greedy"}, "greedy rule cannot"),
        ({"rule": "eager"}, "earlier, greedy"),
    ],
)
def test_bad_sizes_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        daskdedup.read("in.npy").dedup(**options)


def test_ties_go_by_priority_whatever_the_label(run, tmp_path):
    vectors, label = np.eye(10, dtype="f4")[np.arange(100) % 10], np.arange(100) % 2
    source = daskdedup.read(write_parquet(tmp_path / "in.parquet", vectors, label=label))
    options = {"keep": "first", "within": "label"}
    for found in (
        decisions(run(source.dedup(0.1, **options)), count=37),
        decisions(run(source.dedup(count=37, **options))),
    ):
        np.testing.assert_array_equal(found["keep"], np.arange(100) < 37)


def test_an_extended_run_to_a_size_reaches_every_size_down_to_its_own(run):
    pair = np.array([[1, 0], [0.96, 0.28]], "f4")
    vectors = np.kron(np.eye(6, dtype="f4"), pair)
    result = run(
        daskdedup.read(vectors[10:11]).extend(run(daskdedup.read(vectors[:10]).dedup(count=6)))
    )
    assert len(result.select()) == 7
    assert decisions(result, count=8)["keep"].sum() == 8
    with pytest.raises(InputError, match="leaves 7 of 11"):
        result.select(count=6)
