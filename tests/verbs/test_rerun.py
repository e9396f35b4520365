"""A finished run as the input of another."""

import shutil

import numpy as np
import pandas as pd
import pytest

import daskdedup
from daskdedup import InputError
from tests.cases import assert_same, decisions, embeddings, snapshot, write_parquet
from tests.models import Counting, hashed, pixels, prose, write_images, write_jsonl

VECTORS = embeddings(2500)


@pytest.mark.system
def test_other_options_give_what_a_fresh_run_would_and_the_earlier_run_can_go(run, tmp_path):
    vectors = VECTORS.copy()
    vectors[7] = 0
    path = write_parquet(tmp_path / "in.parquet", vectors, id=np.arange(2500) * 2, n=range(2500))
    start = daskdedup.read(path, on_invalid="keep").filter(lambda table: table["n"] % 9 > 0)
    start = start.against(VECTORS[:5], 0.01)
    earlier = run(start.dedup(0.02))
    before = snapshot(earlier.path)
    again = run(daskdedup.read(earlier).dedup(0.2, keep="n:desc"))
    assert snapshot(earlier.path) == before
    shutil.rmtree(earlier.path)
    fresh = run(start.dedup(0.2, keep="n:desc"))
    assert_same(decisions(again), decisions(fresh))
    assert {**again.summary, "seconds": 0} == {**fresh.summary, "seconds": 0}
    again.select().export(tmp_path / "out.parquet", dataset=True, progress=False)
    assert len(pd.read_parquet(tmp_path / "out.parquet")) == fresh.summary["kept"]


@pytest.mark.system
def test_only_the_last_dedup_is_replaced_and_a_frames_and_assigned_columns_stay(run):
    texts, model = prose(4), Counting()
    frame = pd.DataFrame({"text": [*texts, texts[0] + " more"], "title": list("aabbc")})
    start = daskdedup.records(frame).assign(rank=lambda table: table["row"])
    start = start.embed("minhash").dedup(0.2, keep="first").embed(model, text="title")
    earlier = run(start.dedup(keep="first"))
    second = run(daskdedup.read(earlier.path).dedup(keep="rank:desc"))
    shutil.rmtree(earlier.path)
    third = run(daskdedup.read(second).filter(lambda t: t["title"] != "a").dedup(keep="rank:desc"))
    assert decisions(second)["duplicate_of"].tolist() == [1, -1, 3, -1, 0]
    assert list(third.select().stream()) == [3]
    assert model.seen == {"a": 1, "b": 1}


def test_another_model_sees_only_the_kept_rows_and_the_same_one_sees_none(run, tmp_path):
    texts, model = prose(3), Counting()
    path = write_jsonl(tmp_path / "in.jsonl", body=[*texts, texts[0] + " more"], n=list("abcd"))
    earlier = run(daskdedup.embed(path, "minhash", text="body").dedup(0.2, keep="first"))
    found = run(daskdedup.records(earlier).embed(model).dedup())
    assert (sorted(model.seen), found.summary["kept"]) == (sorted(texts), 3)
    same = run(daskdedup.embed(earlier.path, "minhash", text="body").dedup(0.2, keep="n:desc"))
    assert "minhash" not in same.summary["seconds"]
    assert list(same.select().stream()) == [1, 2, 3]


def test_the_same_model_embeds_again_if_a_later_step_changed_the_vectors_or_the_texts(run):
    def again(pipeline):
        found = run(daskdedup.records(run(pipeline)).embed("minhash").dedup(0.2))
        return "minhash" in found.summary["seconds"], found.vectors.shape[1], found.summary["kept"]

    start, same = daskdedup.records(prose(3)), lambda table: ["same"] * 3
    assert again(start.embed("minhash").map(lambda block: block[:, :512])) == (True, 1024, 3)
    assert again(start.embed("minhash").assign(text=same)) == (True, 1024, 1)
    assert again(start.assign(text=same).embed("minhash").assign(other=same)) == (False, 1024, 1)


def test_without_a_new_dedup_or_after_later_steps_the_duplicates_stay_removed(run):
    earlier = run(daskdedup.read(VECTORS[:300]).dedup(0.1))
    filtered = run(daskdedup.read(earlier).filter(lambda table: table["row"] >= 100))
    np.testing.assert_array_equal(
        decisions(filtered)["keep"], decisions(earlier)["keep"] & (np.arange(300) >= 100)
    )
    np.testing.assert_array_equal(filtered.centroids, earlier.centroids)
    summary = run(daskdedup.read(filtered).dedup(0.01)).summary
    assert summary["kept"] == filtered.summary["kept"]
    assert "stay removed" in summary["warnings"][0]


def test_a_run_of_images_keeps_its_labels(run, tmp_path):
    folder = write_images(tmp_path / "images", {"cat/1.png": 1, "cat/2.png": 1, "dog/1.png": 1})
    earlier = run(daskdedup.embed(folder, pixels).dedup())
    assert run(daskdedup.read(earlier).dedup(within="label")).summary["kept"] == 2


def test_a_run_whose_records_have_changed_still_has_its_vectors(run, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", text=list("aab"), n=range(3))
    earlier = run(daskdedup.embed(path, hashed).dedup())
    write_jsonl(path, text=list("bab"), n=range(3))
    assert list(run(daskdedup.read(earlier).dedup(keep="first")).select().stream()) == [0, 2]
    with pytest.raises(InputError, match=r"out of reach.*has changed since"):
        run(daskdedup.read(earlier).dedup(keep="n"))


def test_the_same_model_needs_none_of_the_runs_records(run, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", text=list("aab"))
    earlier = run(daskdedup.embed(path, "minhash").dedup(0.2))
    path.unlink()
    again = run(daskdedup.embed(earlier, "minhash").dedup(0.3, keep="first"))
    assert list(again.select().stream()) == [0, 2]


def test_what_cannot_be_done_with_a_run_is_refused(run):
    earlier = run(daskdedup.read(VECTORS[:50]).dedup())
    for pipeline, folder, message in [
        (daskdedup.read(earlier).dedup(), earlier.path, "give a new folder"),
        (daskdedup.read([earlier.path] * 2), None, "comes alone"),
        (daskdedup.read(earlier).extend(earlier), None, "the input of extend is a run"),
        (daskdedup.read(earlier).dedup(keep="n"), None, 'no column "n"'),
        (daskdedup.read(earlier).embed("minhash"), None, "no one clear column of text"),
    ]:
        with pytest.raises(InputError, match=message):
            run(pipeline, folder)


def test_the_summary_says_what_each_of_two_dedups_removed(run):
    start = daskdedup.read([[1.0, 0.0], [1.0, 0.0], [1.0, 0.0], [1.0, 0.3], [0.0, 1.0]])
    first = start.dedup(0.01, keep="first")
    assert "dedup 1" not in str(run(first))
    text = str(run(first.dedup(0.1, keep="first")))
    assert "dedup 1  2 (40.0%) at eps 0.01, keep first\ndedup 2  1 (20.0%) at eps 0.1," in text
