"""Data frames as inputs, and a selection applied back to them."""

import dask.array
import dask.dataframe
import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.callbacks import Callback

import daskdedup
from daskdedup import InputError
from tests.cases import decisions
from tests.models import Counting, hashed, sentences

TEXTS = sentences(40)
FRAME = pd.DataFrame(
    {"id": [f"doc{n}" for n in range(60)], "text": TEXTS + TEXTS[:20], "votes": range(60)},
    index=range(100, 160),
)
KEPT = [f"doc{n}" for n in range(20, 60) if n != 25]
KINDS = {
    "pandas": (lambda: FRAME, lambda kept: kept["id"]),
    "indexed": (lambda: FRAME.set_index("id"), lambda kept: kept.index),
    "dask": (lambda: dask.dataframe.from_pandas(FRAME, 4), lambda kept: kept["id"].compute()),
    "arrow": (lambda: pa.table(FRAME), lambda kept: kept["id"].to_pylist()),
    "hub": (lambda: datasets.Dataset.from_pandas(FRAME[::-1]).sort("votes"), lambda k: k["id"]),
    "dicts": (lambda: FRAME.to_dict("records"), lambda kept: [row["id"] for row in kept]),
}


def cleaned(source, model=hashed):
    steps = daskdedup.records(source).filter(lambda table: table["votes"] != 25)
    return steps.embed(model, version="1").dedup(0.001, keep="votes:desc")


@pytest.fixture(scope="module")
def kept(run):
    return run(cleaned(FRAME)).select()


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_comes_with_its_columns_and_goes_back_as_its_own_kind(kind, run, tune):
    tune(frame_step=7)
    make, ids = KINDS[kind]
    found = run(cleaned(source := make()))
    assert decisions(found)["id"].tolist() == FRAME["id"].tolist()
    result = found.select().apply(source)
    assert (type(result), list(ids(result))) == (type(source), KEPT)


def test_the_report_shows_a_frames_texts(kept, run, tmp_path):
    daskdedup.write_report(run(cleaned(FRAME)), tmp_path / "report.html")
    assert TEXTS[0] in (tmp_path / "report.html").read_text()


def test_a_frame_is_embedded_again_only_if_it_has_changed(run, tmp_path):
    def embedded(frame):
        run(cleaned(frame, model := Counting()), tmp_path / "run")
        return len(model.seen)

    assert [embedded(FRAME), embedded(FRAME.copy()), embedded(FRAME[:30])] == [39, 0, 29]


def test_a_dask_frame_stays_lazy_and_may_have_other_and_empty_partitions(kept):
    more = pd.concat([FRAME[:30], FRAME.assign(votes=-1), FRAME[30:]], ignore_index=True)
    frame = dask.dataframe.from_pandas(more, 12).query("votes >= 0")
    with Callback(start=lambda graph: pytest.fail("it was computed")):
        lazy = kept.apply(frame)
    assert lazy["id"].compute().tolist() == KEPT


def test_rows_are_matched_by_id_where_there_is_one_and_else_by_position(kept):
    assert kept.apply(FRAME[::-1])["id"].tolist() == KEPT[::-1]
    rows = [int(one[3:]) for one in KEPT]
    assert kept.apply(FRAME["votes"]).tolist() == kept.apply(np.arange(60)).tolist() == rows
    assert kept.apply(dask.array.arange(60, chunks=7)).compute().tolist() == rows
    assert kept.apply(tuple(range(60))) == tuple(rows)


@pytest.mark.parametrize("ids", ["id", "meta.id"])
def test_dicts_and_nested_ids_are_matched_by_id_too(ids, run):
    rows = [{"id": n, "meta": {"id": f"m{n}"}, "text": text} for n, text in enumerate("aab")]
    kept = run(daskdedup.records(rows, ids=ids).embed(hashed).dedup(keep="first")).select()
    turned = rows[1:] + rows[:1]
    assert [row["id"] for row in kept.apply(turned)] == [2, 0]
    assert kept.apply(pd.DataFrame(turned))["id"].tolist() == [2, 0]
    assert kept.apply(pa.Table.from_pylist(turned))["id"].to_pylist() == [2, 0]
    assert list(kept.apply(datasets.Dataset.from_list(turned))["id"]) == [2, 0]


def test_ids_that_were_given_apart_are_not_taken_for_a_column(run):
    found = run(daskdedup.read(np.eye(3)[[0, 0, 1]], ids=list("xyz")).dedup(keep="first"))
    assert found.select().apply(pd.DataFrame({"id": [7, 8, 9]}))["id"].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: FRAME[1:], "1 missing .such as 'doc0'"),
        (lambda: FRAME["text"][1:], "Series has 59 rows, and the run 60"),
        (lambda: dask.dataframe.from_pandas(FRAME[:-1], 2), "has 59 rows"),
        (lambda: dask.dataframe.from_pandas(FRAME[::-1], 2, sort=False), "are not the run's"),
        (lambda: "posts.jsonl", "was given a str"),
    ],
)
def test_another_object_than_the_runs_is_refused(other, message, kept):
    with pytest.raises(InputError, match=message):
        kept.apply(other()).compute()


def test_a_column_that_arrow_cannot_hold_matters_only_if_it_is_wanted(run):
    frame = pd.DataFrame({"text": ["a", None], "mixed": [1, "one"], 3: [object(), 0]})
    with pytest.raises(InputError, match=r"row 1 has no text"):
        run(daskdedup.embed(frame, hashed))
    with pytest.raises(InputError, match=r"less \['mixed', '3'\], whose values are of mixed"):
        run(daskdedup.embed(frame, hashed, text="mixed"))


def test_embed_numbers_a_hub_dataset_and_reads_it_through_its_transform(run):
    dataset, model = datasets.Dataset.from_pandas(FRAME), Counting()
    found = run(daskdedup.embed(dataset, hashed, text="text").dedup(0.001, keep="votes:desc"))
    assert list(found.select().stream(dataset)) == list(range(20, 60))
    loud = dataset.with_transform(lambda rows: {"text": [text.upper() for text in rows["text"]]})
    run(daskdedup.records(loud).embed(model, text="text"))
    assert set(model.seen) == {text.upper() for text in TEXTS}


def test_an_empty_frame_is_an_empty_run(run):
    assert run(cleaned(FRAME[:0])).select().apply(FRAME[:0]).shape == (0, 3)


@pytest.mark.system
def test_worker_processes_read_frames_and_assigned_columns(tmp_path):
    frame = dask.dataframe.from_pandas(FRAME, 4)
    pipeline = daskdedup.records(frame).assign(body=lambda table: table["text"] + "!")
    pipeline = pipeline.embed("minhash", text="body").dedup(0.2, keep="votes:desc")
    found = pipeline.run(tmp_path / "run", workers=2, progress=False)
    assert found.select().apply(frame)["votes"].compute().tolist() == list(range(20, 60))


def test_after_embed_a_filters_id_is_the_runs_and_not_a_hub_datasets_column(run):
    dataset = datasets.Dataset.from_pandas(FRAME[:3])
    for ids, unwanted in (None, 1), (list("xyz"), "y"), ("id", "doc1"):
        start = daskdedup.embed(dataset, hashed, text="text", ids=ids)
        found = run(start.filter(lambda table, unwanted=unwanted: table["id"] != unwanted))
        assert list(found.select().stream()) == [0, 2]


@pytest.mark.parametrize("text", ["messages", "meta.title"])
def test_embed_reads_chats_and_paths_in_a_list_of_dicts(text, run):
    rows = [{"messages": [{"role": "user", "content": t}], "meta": {"title": t}} for t in "ab"]
    run(daskdedup.embed(rows, model := Counting(), text=text))
    assert model.seen == {"a": 1, "b": 1}


@pytest.mark.parametrize("kind", [pd.DataFrame, lambda rows, columns: pa.table([[1]] * 3, columns)])
def test_a_frame_with_two_columns_of_one_name_is_refused(kind, run):
    with pytest.raises(InputError, match='several columns named "n"'):
        run(daskdedup.records(kind([["a", 1, 2]], columns=["text", "n", "n"])))
