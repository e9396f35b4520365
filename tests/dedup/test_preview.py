"""The preview of a wider eps, held against brute force."""

from pathlib import Path

import numpy as np
import pytest

import daskdedup
from daskdedup.kernels.hashing import uniform
from daskdedup.results.summary import describe
from tests.cases import brute_force, decisions, embeddings
from tests.dedup.loops import cosines
from tests.signs import near_copies, read_int8_as_signs, slow

KINDS = {"dense": (embeddings(700), 0.1, [0.15, 0.2]), "signs": (near_copies(700), 0.2, [0.3, 0.4])}


@pytest.fixture(autouse=True)
def _signs(monkeypatch):
    read_int8_as_signs(monkeypatch)


def more(scores, eps, points, rate=1):
    spared = scores[scores <= np.float32(1 - eps)]
    counts = [round(np.count_nonzero(spared > np.float32(1 - point)) / rate) for point in points]
    assert counts[-1] > counts[0] > 0
    return [{"eps": point, "rows": rows} for point, rows in zip(points, counts, strict=True)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_run_counts_what_a_wider_eps_removes(run, kind):
    vectors, eps, points = KINDS[kind]
    done = run(daskdedup.read(vectors).dedup(eps, keep="first"))
    expected = more(brute_force(vectors, 1)[0], eps, points)
    assert done.summary["wider"] == {"rate": 1, "estimated": False, "more": expected}
    shown = (
        describe(done.summary),
        done._repr_html_(),
        Path(daskdedup.write_report(done)).read_text(),
    )
    assert all(f"would remove {expected[1]['rows']} more (" in text for text in shown)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("search", "purpose"), [slow("exact", "wider"), ("probe", "audit")])
def test_a_large_run_estimates_it_from_a_sample(run, tune, kind, search, purpose):
    tune(preview_nanoseconds=0)
    vectors, eps, points = KINDS[kind]
    done = run(daskdedup.read(vectors).dedup(eps, keep="first", search=search))
    wider, scores = done.summary["wider"], brute_force(vectors, 1)[0]
    sampled = uniform(np.arange(700), 0, purpose) < wider["rate"]
    assert wider["more"] == more(scores[sampled], eps, points, wider["rate"])
    assert f"estimated from a sample of {wider['rate']:.0%} of the rows" in describe(done.summary)
    # The rows that were scored more widely are no duplicates to the audit.
    near = (scores > np.float32(1 - eps)) & (scores <= np.float32(1 - eps / 100))
    assert done.summary["recall"]["sampled"] in (None, near.sum())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sampled", [slow(False), True])
def test_a_reference_counts_the_rows_that_it_nearly_removes(run, tune, tmp_path, kind, sampled):
    vectors, eps, points = KINDS[kind]
    ours, theirs = vectors[:400], vectors[400:]
    # The reference is held in parts, so a row can be near one and within eps of another.
    tune(fewest_block_rows=128, capacity=lambda *_: 200)
    if sampled:
        tune(preview_nanoseconds=0, preview_run_cost={kind: 0})
    pipeline = daskdedup.read(ours).against(theirs, eps)
    done = run(pipeline, tmp_path / "run")
    wider, scores = (
        done.summary["references"][0]["wider"],
        np.array([cosines(theirs, row).max() for row in ours]),
    )
    assert (wider["rate"] < 1) == wider["estimated"] == sampled
    picked = uniform(np.arange(400), 0, "wider") < wider["rate"]
    assert wider["more"] == more(scores[picked], eps, points, wider["rate"])
    np.testing.assert_array_equal(decisions(done)["keep"], scores <= np.float32(1 - eps))
    again = run(pipeline, tmp_path / "run").summary
    assert again["references"] == done.summary["references"]
    assert not any("search" in stage for stage in again["seconds"])
