"""`probe` finds its share of the near duplicates, whatever else the input holds, and says so."""

import re

import numpy as np
import pytest

import daskdedup
from daskdedup.dedup import greedy
from daskdedup.kernels.search import triangular_max
from tests.cases import assert_same, decisions, embeddings, write_parquet
from tests.dedup.loops import cosines

PROBE = {"eps": 0.1, "search": "probe", "keep": "first"}
RULES = "earlier", pytest.param("greedy", marks=pytest.mark.system)


def near(scores):
    """The duplicates that are not all but identical to their match."""
    return scores <= np.float32(0.999)


def assert_true_matches(found, vectors, eps=0.1):
    rows = np.flatnonzero(~found["keep"])[::7]
    partners = found["duplicate_of"][rows]
    true = [cosines(vectors[[b]], vectors[a])[0] for a, b in zip(rows, partners, strict=True)]
    np.testing.assert_array_equal(found["score"][rows], true)
    assert (found["score"][rows] > np.float32(1 - eps)).all()
    assert (partners < rows).all()


def assert_honest(recall, removed, counted):
    share = removed[counted].mean()
    assert share >= 0.99
    assert recall["low"] <= share <= recall["high"]


def among(extra, rows=18_000, width=48):
    """Ordinary rows with others shuffled in, and which are the ordinary ones."""
    ordinary = embeddings(rows, width)
    vectors = np.vstack([ordinary, extra(ordinary, np.random.default_rng(1))]).astype("float32")
    order = np.random.default_rng(2).permutation(len(vectors))
    return vectors[order], order < rows


EXTRAS = {
    "nothing": lambda rows, random: rows[:0],
    "a copy of each": lambda rows, random: rows,
    "copies of five": lambda rows, random: rows[random.integers(5, size=100_000)],
    "rounded copies": lambda rows, random: np.vstack([rows * 1.1, rows * 1.7]),
}


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.system
def test_copies_do_not_hide_misses(run, extra):
    vectors, _ = among(EXTRAS[extra])
    result = run(daskdedup.read(vectors).dedup(**PROBE))
    found, (scores, partners) = decisions(result), triangular_max(vectors, 0.1)
    assert_honest(result.summary["recall"], ~found["keep"], near(scores))
    assert_true_matches(found, vectors)
    identical = (vectors == vectors[partners]).all(axis=1) & (partners >= 0)
    np.testing.assert_array_equal(found["duplicate_of"][identical], partners[identical])
    assert (found["score"] == scores)[near(scores)].mean() > 0.97
    assert f"{result.summary['cuts']} cuts" in str(result)


@pytest.mark.parametrize("noise", [0.001, 0.1])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.system
def test_a_flood_is_removed_and_hides_no_miss(run, tune, noise, rule):
    tune.unchecked(exact_is_cheap=lambda *_: False)
    vectors, ordinary = among(lambda _, random: 1 + noise * random.normal(size=(40_000, 48)))
    result = run(daskdedup.read(vectors).dedup(**PROBE, rule=rule))
    found, scores = decisions(result), triangular_max(vectors[ordinary], 0.1)[0]
    assert 1 <= found["keep"][~ordinary].sum() <= (1 if rule == "earlier" else 3)
    assert_true_matches(found, vectors)
    if rule == "earlier":
        assert_honest(result.summary["recall"], ~found["keep"][ordinary], near(scores))
    else:
        assert found["keep"][found["duplicate_of"][~found["keep"]]].all()
        left = triangular_max(vectors[found["keep"]], 0.1)[1] >= 0
        assert left.sum() < 0.005 * near(scores).sum()


@pytest.mark.system
def test_an_extension_is_audited_on_its_own_rows(run):
    vectors = embeddings(20_000, 48)
    twice = np.vstack([vectors[:10_000]] * 2)
    earlier = run(daskdedup.read(twice).dedup(**PROBE))
    result = run(daskdedup.read(vectors[10_000:]).extend(earlier))
    removed, scores = ~decisions(result)["keep"][20_000:], triangular_max(vectors, 0.1)[0][10_000:]
    assert_honest(result.summary["recall"], removed, near(scores))
    assert removed[scores == 1].all()
    assert "among the new rows" in str(result)


@pytest.mark.system
def test_a_reference_is_probed_on_request(run):
    vectors = embeddings(30_000, 48)
    ours, theirs = vectors[:12_000], vectors[12_000:].astype("float16")
    result = run(daskdedup.read(ours).against(theirs, 0.1, recall=0.99))
    found, (scores, partners) = decisions(result), triangular_max(ours, 0.1, theirs)
    assert_honest(result.summary["references"][0]["audit"], ~found["keep"], near(scores))
    assert not (~found["keep"] & (partners < 0)).any()
    best = found["reference_row"] == partners
    assert best[partners >= 0].mean() > 0.97
    np.testing.assert_array_equal(found["reference_score"][best], scores[best])
    assert "; recall " in str(result)


def turned(vectors, cosine, random):
    """Unit rows at that cosine with the vectors."""
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    aside = random.normal(size=units.shape)
    aside -= units * (aside * units).sum(axis=1, keepdims=True)
    aside /= np.linalg.norm(aside, axis=1, keepdims=True)
    return cosine * units + np.sqrt(1 - cosine**2) * aside


@pytest.mark.system
def test_crowds_that_face_a_reference_are_audited(run):
    random = np.random.default_rng(0)
    theirs = random.normal(size=(20_000, 64))
    ours = turned(np.repeat(turned(theirs[:20], 0.91, random), 100, axis=0), 0.9999, random)
    result = run(daskdedup.read(ours).against(theirs, 0.1, recall=0.99))
    audit = result.summary["references"][0]["audit"]
    assert_honest(audit, ~decisions(result)["keep"], np.ones(len(ours), bool))


@pytest.mark.system
def test_crowds_that_labels_divide_are_audited(run, tmp_path):
    random = np.random.default_rng(0)
    centres = random.normal(size=(10, 64))[random.integers(10, size=8500)]
    vectors = turned(np.repeat(centres, 2, axis=0), 0.955, random)
    path = write_parquet(tmp_path / "in.parquet", vectors, pair=np.arange(len(vectors)) // 2)
    result = run(daskdedup.read(path).dedup(**PROBE, within="pair"))
    close = (vectors[::2] * vectors[1::2]).sum(axis=1) > 0.9
    assert_honest(result.summary["recall"], ~decisions(result)["keep"][1::2], close)


def test_a_reference_with_no_living_row_removes_nothing(run):
    empty = daskdedup.read(np.zeros((5, 32)), on_invalid="keep")
    for reference in empty, run(empty.dedup()):
        result = run(daskdedup.read(embeddings(50)).against(reference, recall=0.9))
        assert result.summary["removed"] == 0


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.system
def test_memory_never_changes_what_is_found(run, tune, tmp_path, rule):
    """Copies are matched in buckets, a flood's cell is dealt, and codes and vectors are moved."""
    vectors, _ = among(
        lambda rows, random: np.vstack([rows[:3000], 1 + 0.01 * random.normal(size=(6000, 16))]),
        rows=12_000,
        width=16,
    )
    label = np.arange(len(vectors)) % 2
    path = write_parquet(tmp_path / "in.parquet", vectors, label=label)
    pipeline = daskdedup.read(path).dedup(
        0.05, search="probe", within="label", rule=rule, recall=0.9
    )
    tune(bin_rows=0, uneven=2)
    tune.unchecked(exact_is_cheap=lambda *_: False)
    expected = decisions(run(pipeline))
    removed = ~expected["keep"]
    np.testing.assert_array_equal(label[expected["duplicate_of"][removed]], label[removed])
    tune(
        capacity=lambda *_: 6000,
        copies_held_bytes=200_000,
        most_direct=8 if rule == "greedy" else 2,
    )
    result = run(pipeline)
    assert_same(decisions(result), expected)
    stages = {"lend", "copies-out"} | ({"regroup"} if rule == "earlier" else set())
    assert stages <= set(result.summary["seconds"])


@pytest.mark.system
def test_greedy_settles_no_more_bytes_than_any_worker_can_hold(run, tune, monkeypatch):
    steps = np.random.default_rng(0).normal(size=(2007, 256))
    chain = sum(steps[start : start + 2000] for start in range(8)).astype("float32")
    held, survivors = [], greedy._survivors

    def watched(task, record, index):
        held.append(record["vectors"].nbytes)
        return survivors(task, record, index)

    monkeypatch.setattr(greedy, "_survivors", watched)
    tune(settled_bytes=1 << 19)
    found = decisions(run(daskdedup.read(chain).dedup(**{**PROBE, "eps": 0.16}, rule="greedy")))
    assert 0 < max(held) <= 1 << 19
    assert found["keep"][found["duplicate_of"][~found["keep"]]].all()
    assert (triangular_max(chain[found["keep"]], 0.16)[1] < 0).mean() > 0.98


@pytest.mark.system
def test_the_limit_that_long_labels_ask_for_is_enough(tmp_path):
    label = ["a" * 500 + str(row % 3) for row in range(100_000)]
    path = write_parquet(tmp_path / "in.parquet", embeddings(100_000, 16), 10_000, label=label)
    pipeline = daskdedup.read(path).dedup(0.05, search="probe", within="label")
    limit = "100MB"
    # The first refusal is the plan's, which has not seen the labels.
    for _ in range(2):
        with pytest.raises(daskdedup.InputError, match="too small") as refusal:
            pipeline.run(tmp_path / "run", workers=1, memory_limit=limit, progress=False)
        limit = re.findall(r"at least (\d+MB)", str(refusal.value))[0]
    result = pipeline.run(tmp_path / "run", workers=1, memory_limit=limit, progress=False)
    assert result.summary["search"] == "probe"


@pytest.mark.system
def test_made_up_twins_set_the_cuts_where_duplicates_are_too_few_to(run):
    vectors = embeddings(40_000, 64, copies=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[-60:] = vectors[:60] + 0.42 * vectors[60:120]
    result = run(daskdedup.read(vectors).dedup(**PROBE))
    expected = triangular_max(vectors, 0.1)[1] >= 0
    assert "too few" in str(result)
    assert result.summary["cuts"] > 4
    assert result.summary["removed"] >= expected.sum() - 1 > 40


@pytest.mark.system
def test_a_missed_target_is_a_warning(run, tune):
    tune(most_cuts=2)
    result = run(daskdedup.read(embeddings(20_000, 48)).dedup(**{**PROBE, "eps": 0.3}))
    assert "under the target of 99.00%" in result.summary["warnings"][0]
    assert result.summary["warnings"][0] in str(result)


@pytest.mark.parametrize("eps", [0, 0.1, 1])
@pytest.mark.parametrize("rows", [1, 2, 300])
def test_a_few_rows_get_the_exact_decisions(run, rows, eps):
    vectors = np.vstack([embeddings(rows, 5)] * 2)
    found = decisions(run(daskdedup.read(vectors).dedup(**{**PROBE, "eps": eps})))
    np.testing.assert_array_equal(found["keep"], triangular_max(vectors, eps)[1] < 0)


@pytest.mark.system
def test_auto_counts_only_the_distinct_rows(run, tune):
    tune(exact_is_cheap=lambda keys, *_: keys < 3000)
    vectors = embeddings(4000)
    assert run(daskdedup.read(vectors).dedup(0.1)).summary["search"] == "probe"
    copied = vectors[np.random.default_rng(0).integers(2000, size=9000)]
    auto, exact = (run(daskdedup.read(copied).dedup(0.1, search=s)) for s in ("auto", "exact"))
    assert auto.summary["search"] == "exact"
    assert_same(decisions(auto), decisions(exact))


def test_auto_turns_to_the_exact_search_where_codes_cannot_tell_rows_apart(run, tune):
    tune(exact_is_cheap=lambda *_: False, most_cuts=8)
    vectors = 1 + 0.002 * embeddings(3000)
    vectors[::50] = embeddings(60)
    result = run(daskdedup.read(vectors).dedup(2e-7, keep="first"))
    assert "route" in result.summary["seconds"]
    assert result.summary["search"] == "exact"
    np.testing.assert_array_equal(decisions(result)["keep"], triangular_max(vectors, 2e-7)[1] < 0)
