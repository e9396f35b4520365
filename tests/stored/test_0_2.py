"""What release 0.2.0 added to format 1. The answers follow by hand from `make_0_2`."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import daskdedup
from tests.cases import decisions
from tests.stored.make import table_of
from tests.stored.make_0_2 import BREAD, FOLDER, SAMPLERS, sampler


@pytest.fixture(autouse=True)
def added(copies):
    shutil.copytree(FOLDER, "new")


def kept(call, folder):
    call(f"export {folder} kept.txt")
    return Path("kept.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("name", "counts", "ids"),
    [
        ("copies", {"filtered": 1, "matched": 1, "duplicates": 1}, ["bread", "tide again"]),
        ("images", {"invalid": 1, "duplicates": 1}, ["blue", "large"]),
        ("probe", {"invalid": 1, "matched": 1, "duplicates": 4}, ["7", "a b", "e", "i"]),
    ],
)
def test_each_run_is_whole_and_keeps_its_rows(call, name, counts, ids):
    status = json.loads(call(f"status new/{name} --verify --json"))
    assert (status["damaged"], {key: status[key] for key in counts}) == ([], counts)
    assert kept(call, f"new/{name}") == ids
    call(f"report new/{name}")
    removed = {"copies": "tide", "images": "small", "probe": "café"}[name]
    assert removed in Path(f"new/{name}/report.html").read_text("utf-8")


def test_a_run_counts_the_rows_of_files_that_are_gone():
    assert daskdedup.open_run("new/copies").file_rows == [3, 2]


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [("copies", "rank", [-2, -5]), ("images", "width", [8, 16])],
)
def test_a_run_exports_the_columns_that_it_holds(call, name, column, values):
    call(f"export new/{name} kept.parquet --columns {column}")
    assert pq.read_table("kept.parquet")[column].to_pylist() == values


def test_new_texts_are_hashed_as_the_stored_ones_were(call):
    posts = {"bread again": BREAD + "!", "moth": "a moth sat on the lamp all night"}
    lines = [json.dumps({"id": name, "body": body}) + "\n" for name, body in posts.items()]
    Path("more.jsonl").write_text("".join(lines))
    call("dedup new/store --eps 0.2 --keep first --out first")
    assert kept(call, "first") == ["tide", "bread", "spam", "quiz"]
    call("dedup more.jsonl --text body --ids id --model minhash --against new/copies --out held")
    assert kept(call, "held") == ["moth"]


def test_the_probe_run_is_extended(client):
    rows = [("k", "fr", 99, [0, 0, 2, 0]), ("l", "de", 1, [0, 0, 1, 0])]
    pq.write_table(table_of(rows), "more.parquet")
    pipeline = daskdedup.read("more.parquet", ids="id").extend("new/probe")
    found = decisions(pipeline.run("more", client=client, progress=False))
    assert found["duplicate_of"].tolist()[-2:] == [4, -1]


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_checkpoint_of_a_block_shuffle_goes_on_with_the_same_rows(name):
    stored, reader = json.loads(Path("new/checkpoints.json").read_text())[name], sampler(name)
    reader.load_state_dict(stored["checkpoint"])
    assert list(reader) == stored["rows"]
