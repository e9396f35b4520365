"""`records`, and `embed` and `assign` as steps: what a model is shown, and when."""

import gzip
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError
from daskdedup.kernels.minhash import signs
from tests.cases import assert_matches, brute_force, decisions
from tests.models import Counting, hashed, pixels, prose, sentences, write_images, write_jsonl


def vectors(run):
    return run.vectors.compute(scheduler="synchronous")


@pytest.mark.system
def test_filtered_rows_removed_rows_and_repeats_are_never_embedded(run, tmp_path):
    bodies = prose(1500)
    texts = bodies + [f"{body} more" for body in bodies[:700]] + [f"x {n}" for n in range(900)]
    titles = [f"title {row % 1100}" for row in range(len(texts))]
    meta = [{"score": row % 10} for row in range(len(texts))]
    path, model = (
        write_jsonl(tmp_path / "in.jsonl", text=texts, title=titles, meta=meta),
        Counting(),
    )
    found = run(
        daskdedup.records(path)
        .filter(lambda table: table["meta.score"] > 0)
        .assign(loud=lambda table: [title.upper() for title in table["title"]])
        .embed("minhash")
        .dedup(0.2, keep="first")
        .embed(model, text="loud")
        .dedup(0.001, keep="first")
    )
    seen = [row for row in [*range(1500), *range(2200, 3100)] if row % 10]
    assert model.seen == Counter({titles[row].upper() for row in seen})
    expected = hashed([titles[row].upper() for row in seen]).astype(np.float32)
    np.testing.assert_array_equal(vectors(found)[seen], expected)
    assert not np.delete(vectors(found), seen, axis=0).any()
    rows = decisions(found)
    assert np.flatnonzero(rows["keep"]).tolist() == seen[:990]
    assert rows["duplicate_of"][[1501, 2201]].tolist() == [1, 1]
    assert (found.summary["filtered"], found.summary["duplicates"]) == (310, 1800)


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_a_text_is_embedded_once_in_whichever_file_column_or_bucket_it_comes(
    columns, run, tmp_path, tune
):
    tune(bucket_rows=1024)
    pool, random = [*sentences(700), None], np.random.default_rng(0)
    cells = {name: [pool[at] for at in random.integers(701, size=3300)] for name in "ab"}
    write_jsonl(tmp_path / "0.jsonl", **{name: own[:1300] for name, own in cells.items()})
    rest = write_jsonl(tmp_path / "rest", **{name: own[1300:] for name, own in cells.items()})
    (tmp_path / "1.jsonl.gz").write_bytes(gzip.compress(rest.read_bytes()))
    model = Counting()
    found = run(daskdedup.embed(tmp_path / "*.jsonl*", model, text=columns, on_invalid="drop"))
    assert model.seen == Counter({text for name in columns for text in cells[name]} - {None})
    known = dict(zip(pool, [*hashed(pool[:-1]), np.zeros(16)], strict=True))
    expected = np.array([[known[text] for text in cells[name]] for name in columns])
    if len(columns) > 1:
        expected /= np.linalg.norm(expected, axis=2, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(vectors(found), np.hstack(expected), atol=1e-6)


def test_an_image_that_is_filtered_out_is_not_even_decoded(run, tmp_path):
    folder = write_images(tmp_path / "images", {"cat/1.png": 1, "dog/1.png": 2, "dog/2.png": 2})
    (folder / "cat/0.png").write_text("not a picture")
    dogs = daskdedup.records(folder).filter(lambda table: table["label"] == "dog")
    found = decisions(run(dogs.embed(pixels, dim=48).dedup(keep="first")))
    assert found["reason"].tolist() == ["filter", "filter", None, "duplicate"]


def test_a_rerun_whose_functions_give_the_same_rows_embeds_nothing(run, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", text=list("abcd"), n=range(4))

    def embedded(least, change=str.upper):
        model = Counting()
        steps = daskdedup.records(path).filter(lambda table: table["n"] >= least)
        steps = steps.assign(text=lambda table: map(change, table["text"]))
        assert vectors(run(steps.embed(model, version="1"), tmp_path / "run")).shape == (4, 16)
        return "".join(sorted(model.seen))

    assert [embedded(1), embedded(1), embedded(2), embedded(2, str)] == ["BCD", "", "CD", "cd"]


def test_assigned_columns_order_group_and_filter_and_hide_those_of_the_files(run, tmp_path):
    paths = [
        write_jsonl(tmp_path / f"{at}.jsonl", text=["same"] * 900, n=range(at, at + 900))
        for at in (0, 900)
    ]
    found = run(
        daskdedup.records(paths)
        .assign(
            n=lambda table: -table["n"],
            side=lambda table: [{"odd": bool(n % 2)} for n in table["n"]],
            version=lambda table: table["row"] / 2 if table["row"][0] else table["row"] // 2,
        )
        .filter(lambda table: table["version"] < 850)
        .embed(hashed)
        .dedup(keep="n", within="side.odd")
    )
    assert found.select().stream().to_numpy().tolist() == [1698, 1699]


def test_vectors_with_no_columns_can_be_given_one(run):
    pipeline = daskdedup.read(np.ones((3, 2))).assign(rank=lambda table: table["row"] % 2)
    assert list(run(pipeline.dedup(keep="rank:desc")).select().stream()) == [1]


def test_records_that_are_only_filtered_are_exported_and_reported(run, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", text=list("abc"), n=range(3))
    found = run(daskdedup.records(path).filter(lambda table: table["n"] != 1))
    found.select().export(tmp_path / "out.jsonl", dataset=True, progress=False)
    lines = path.read_text().splitlines()
    assert (tmp_path / "out.jsonl").read_text().splitlines() == [lines[0], lines[2]]
    daskdedup.write_report(found, tmp_path / "report.html")
    assert "filter" in (tmp_path / "report.html").read_text()


def test_a_column_that_a_file_lacks_is_null_there_and_one_never_asked_for_is_not_read(
    run, tmp_path
):
    pq.write_table(pa.table({"text": ["a"], "n": [1], "x": [1]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"text": ["b"], "x": ["one"]}), tmp_path / "1.parquet")
    found = run(daskdedup.records(tmp_path).filter(lambda table: np.isnan(table["n"])))
    assert list(found.select().stream()) == [1]


def test_minhash_gives_its_signs_and_the_brute_force_result_of_them(run, tmp_path):
    texts = prose(30)
    texts += [text.upper() + " and a tail" for text in texts[:10]] + [None, "Yes.", "yes", "no"]
    path = write_jsonl(tmp_path / "in.jsonl", text=texts)
    found = run(daskdedup.embed(path, "minhash", on_invalid="drop").dedup(0.2, keep="first"))
    valid = np.delete(np.arange(44), 40)
    np.testing.assert_array_equal(vectors(found)[valid], signs([texts[row] for row in valid]))
    rows = decisions(found)
    assert np.flatnonzero(~rows["keep"]).tolist() == [*range(30, 41), 42]
    assert_matches(
        {name: own[:40] for name, own in rows.items()}, brute_force(signs(texts[:40]), 0.2)
    )
    assert found.summary["warnings"] == [f"1 row is invalid: {path}: row 40 has no text"]


def test_an_extension_follows_the_earlier_runs_model_and_columns(run, tmp_path):
    old, new = prose(3), prose(2, seed=1)
    path = write_jsonl(tmp_path / "in.jsonl", id=range(3), body=old, title=list("abc"))
    earlier = run(daskdedup.embed(path, "minhash", text="body").dedup(0.2))
    write_jsonl(path, id=range(6), body=[*old, *new, f"{old[1]} more"], title=list("abcdef"))
    pipeline = daskdedup.records(path).filter(lambda table: table["id"] != 3).embed()
    rows = decisions(run(pipeline.extend(earlier)))
    assert rows["reason"].tolist() == [None, None, None, "filter", None, "duplicate"]


def test_a_chat_with_no_turn_that_counts_is_refused_by_naming_the_roles(run):
    chats = daskdedup.records([{"messages": [{"role": "user", "content": "Hi"}]}])
    with pytest.raises(InputError, match='row 0 has no text under the roles "usr"'):
        run(chats.embed("minhash", roles="usr"))


def test_the_plan_says_when_a_filter_would_spare_the_model(client):
    texts, advice = list("abc"), "fewer rows are embedded"
    assert advice in str(daskdedup.embed(texts, hashed).filter(bool).plan(client=client))
    assert advice not in str(
        daskdedup.records(texts).filter(bool).embed(hashed).plan(client=client)
    )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda start: start.dedup(), "needs vectors.*call embed before it"),
        (lambda start: start.against(np.eye(2)), "needs vectors"),
        (lambda start: start.assign(), "was given no column"),
        (lambda start: start.assign(x=3), "3 is not a function"),
        (lambda start: start.assign(x=lambda t: "ab"), "returned a str"),
        (lambda start: start.assign(x=lambda t: [1]), "returned 1 values for 2 rows"),
        (lambda start: start.assign(x=lambda t: [1, "a"]), "make no column"),
        (lambda start: start.assign(x=lambda t: t["y"]), r"asks for \"y\".*'row', 'id', 'text'"),
        (lambda start: start.assign(x=lambda t: [1, 2]).embed(hashed, text="x"), "int64, not text"),
        (lambda start: start.embed(hashed, long="all"), "choose from whole, head"),
        (lambda start: start.embed(hashed, roles=""), "name the turns that count"),
        (lambda start: start.embed("minhash", dim=8), "leave out dim and dtype"),
    ],
)
def test_a_step_that_cannot_work_gets_one_clear_error(steps, message, run):
    with pytest.raises(InputError, match=message):
        run(steps(daskdedup.records(["a", "b"])))
