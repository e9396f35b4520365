"""Rows that have an id of the earlier run, and may be other records."""

import json
import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError
from daskdedup.cli import run as cli
from daskdedup.results.status import status
from tests.cases import decisions, embeddings, write_parquet
from tests.models import WIDTH, hashed, prose, write_jsonl


def month(folder, name, rows, seed):
    vectors, texts = embeddings(rows, seed=seed, copies=0), [f"{name} {n}" for n in range(rows)]
    return write_parquet(folder / f"{name}.parquet", vectors, id=range(rows), text=texts)


def test_ids_that_start_again_are_refused_until_they_are_taken_as_new(client, tmp_path, capsys):
    def call(*words):
        with client.as_current():
            return cli(list(map(str, words))), *capsys.readouterr()

    jan, feb = month(tmp_path, "jan", 100, 1), month(tmp_path, "feb", 120, 2)
    call("dedup", jan, "--out", tmp_path / "j", "--eps", 0.001)
    line = "dedup", jan, feb, "--out", tmp_path / "f", "--extend", tmp_path / "j", "--json"
    code, _, error = call(*line)
    assert code == 2
    assert f"100 of them differ from what it stored, such as the id 0 in {feb}" in error
    assert "--changed-as-new" in error
    assert json.loads(call(*line, "--changed-as-new")[1])["kept"] == 220
    call("export", tmp_path / "f", tmp_path / "all.parquet", "--dataset")
    assert pq.read_table(tmp_path / "all.parquet").equals(pq.read_table([jan, feb]))
    assert status(str(tmp_path / "f"), verifying=True)["damaged"] == []
    assert "only with --extend" in call("dedup", jan, "--out", tmp_path / "x", "--skip-changed")[2]


@pytest.mark.parametrize("bucket", [None, pytest.param(1024, marks=pytest.mark.system)])
def test_a_few_edits_among_many_rows_are_all_found_at_any_precision(run, tune, bucket):
    vectors, order = embeddings(2500, copies=0), np.random.default_rng(0).permutation(2500)
    earlier = run(daskdedup.read(vectors[:2400], ids=range(2400)).dedup(0.001))
    edited = [5, 1100, 2399]
    vectors[edited] += 0.3 * embeddings(3, seed=1)
    if bucket:
        tune(bucket_rows=bucket)
    given = daskdedup.read(vectors[order].astype("f2"), ids=order)
    result = run(given.extend(earlier))
    (warning,) = result.summary["warnings"]
    assert warning.startswith("2,400 rows of the input have ids")
    first = order[np.isin(order, edited)][0]
    assert f"3 of them differ from what it stored, such as the id {first} " in warning
    assert result.rows == 2500
    added = decisions(run(given.extend(earlier, changed="new")))["id"][2400:]
    assert sorted(added) == [*edited, *range(2400, 2500)]


@pytest.mark.system
def test_only_a_sample_of_seen_texts_is_embedded_unless_edits_are_sought(run):
    def model(batch):
        embedded.extend(batch)
        return hashed(batch)

    def start(texts):
        embedded.clear()
        return daskdedup.embed(texts, model, ids=range(len(texts)))

    texts, embedded = [f"text {n}" for n in range(2100)], []
    earlier = run(start(texts[:2000]).dedup(0.001))
    assert run(start(texts).extend(earlier)).summary["warnings"] == []
    assert 32 < len(set(embedded) & set(texts[:2000])) < 100
    others = [f"other {n}" for n in range(2000)]
    with pytest.raises(InputError, match=r"(\d+) of a sample of \1 differ.*--changed-as-new"):
        run(start(others).extend(earlier))
    assert run(start(others).extend(earlier, changed="new")).rows == 4000
    assert len(embedded) < 2100
    edited = run(start([*texts[:1999], "edited"]).extend(earlier, changed="new"))
    assert decisions(edited)["id"][2000:].tolist() == [1999]


@pytest.mark.system
def test_texts_that_are_still_there_are_compared_without_the_model(run, tmp_path):
    def model(batch):
        embedded.extend(batch)
        return hashed(batch)

    def start(name):
        embedded.clear()
        path = write_jsonl(tmp_path / name, id=range(len(texts)), text=texts)
        return daskdedup.embed(path, model, dim=WIDTH)

    texts, embedded = [f"text {n}" for n in range(1500)], []
    earlier = run(start("a.jsonl").dedup(0.001))
    texts[1234:1235] = ["edited"]
    texts.append("new")
    (warning,) = run(start("b.jsonl").extend(earlier)).summary["warnings"]
    assert "1 of them differs from what it stored, such as the id 1234" in warning
    assert embedded == ["new"]


@pytest.mark.system
def test_seen_rows_are_compared_after_the_steps_that_made_the_stored_vectors(run, tmp_path):
    def start(name, texts):
        path = write_jsonl(tmp_path / f"{name}.jsonl", id=range(len(texts)), raw=texts)
        given = daskdedup.records(path).filter(lambda table: table["id"] % 2 == 0)
        return given.assign(body=lambda table: table["raw"] + " end").embed("minhash", text="body")

    texts = prose(400)
    earlier = run(start("a", texts[:300]).dedup(0.2))
    assert run(start("b", texts).extend(earlier)).summary["warnings"] == []
    with pytest.raises(InputError, match="150 of them differ"):
        run(start("c", texts[::-1]).extend(earlier))
    vectors = embeddings(50)
    earlier = run(daskdedup.read(vectors, ids=range(50)).map(np.negative).dedup())
    again = daskdedup.read(vectors, ids=range(50))
    assert run(again.map(np.negative).extend(earlier)).summary["warnings"] == []


@pytest.mark.system
def test_a_reused_id_is_seen_in_each_of_its_records_and_never_exported_by_guess(
    run, client, tmp_path
):
    jan, feb = month(tmp_path, "jan", 30, 1), month(tmp_path, "feb", 30, 2)
    result = run(daskdedup.read(jan).dedup(0.001))
    for path in month(tmp_path, "jan-again", 30, 1), feb, month(tmp_path, "feb-again", 30, 2):
        result = run(daskdedup.read(path).extend(result, changed="new"))
    assert (result.rows, result.summary["extends"]["added"]) == (60, 0)
    with pytest.raises(InputError, match="2 rows with the id '0', and its files have it in 4"):
        result.select().export(tmp_path / "out.parquet", dataset=True, client=client)


@pytest.mark.parametrize("name", ["a.npy", pytest.param("a.npz", marks=pytest.mark.system)])
def test_without_ids_a_touched_file_is_still_one_that_was_read(run, tmp_path, name):
    (np.save if name == "a.npy" else np.savez)(tmp_path / name, embeddings(20))
    earlier = run(daskdedup.read(tmp_path).dedup())
    os.utime(tmp_path / name, (1, 1))
    np.save(tmp_path / "b.npy", embeddings(5, seed=1))
    result = run(daskdedup.read(tmp_path).extend(earlier))
    assert (result.rows, result.summary["warnings"]) == (25, [])


@pytest.mark.system
def test_an_id_that_repeats_among_new_rows_is_told_by_their_numbers_in_the_run(run):
    vectors = embeddings(13, copies=0)
    earlier = run(daskdedup.read(vectors[:10], ids=range(10)).dedup())
    result = run(daskdedup.read(vectors[9:], ids=[9, 20, 21, 20]).extend(earlier))
    assert "20 is in rows 10 and 12." in result.summary["warnings"][0]
