import csv
import json
import os

import numpy as np
import pyarrow.parquet as pq
import pytest

from daskdedup import InputError
from daskdedup.cli import run as cli
from tests.cases import decisions, embeddings, snapshot
from tests.export.exporting import IDS, ROWS, dedup, pick

AWKWARD = ["=1+1", "+x", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1", "-7", "007", 'a,"b"\nc', "é'"]
NAMES = AWKWARD + IDS[len(AWKWARD) :]


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    return dedup(tmp_path_factory.mktemp("export") / "run", client, ids=NAMES)


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
def test_csv_has_the_decisions_and_no_formula(made, tmp_path, suffix, separator):
    run, found = made
    run.select().export(tmp_path / f"all.{suffix}", rows="all")
    with open(tmp_path / f"all.{suffix}", newline="", encoding="utf-8") as file:
        lines = list(csv.DictReader(file, delimiter=separator))
    assert list(lines[0]) == list(found)
    assert [line["id"] for line in lines] == [f"'{name}" for name in NAMES[:7]] + NAMES[7:]
    assert [line["keep"] == "true" for line in lines] == found["keep"].tolist()
    scores = np.array([line["score"] or "nan" for line in lines], np.float32)
    np.testing.assert_array_equal(scores, found["score"])


def test_json_lines_keep_ids_as_they_are_and_use_null(made, tmp_path):
    run, found = made
    run.select().export(tmp_path / "all.jsonl", rows="all")
    lines = [json.loads(line) for line in (tmp_path / "all.jsonl").read_bytes().splitlines()]
    assert [line["id"] for line in lines] == NAMES
    assert [line["score"] is None for line in lines] == found["keep"].tolist()
    scores = np.array([line["score"] for line in lines], np.float32)
    np.testing.assert_array_equal(scores, found["score"])
    np.testing.assert_array_equal([line["distance"] for line in lines], found["distance"])


@pytest.mark.parametrize("rows", ["kept", "removed", "all"])
def test_several_eps_give_a_column_each_and_the_rows_of_any(made, tmp_path, rows):
    run, found = made
    flags = ["--eps", "0.1", "--eps", "0.00001", "--rows", rows]
    assert cli(["export", run.path, str(tmp_path / "t.parquet"), *flags]) == 0
    table, loose = pq.read_table(tmp_path / "t.parquet"), decisions(run, eps=1e-5)["keep"]
    assert loose.sum() > found["keep"].sum()
    listed = {"kept": loose, "removed": ~found["keep"], "all": np.ones(ROWS, bool)}[rows]
    np.testing.assert_array_equal(table["row"], np.flatnonzero(listed))
    np.testing.assert_array_equal(table["keep_0.1"], found["keep"][listed])
    np.testing.assert_array_equal(table["keep_0.00001"], loose[listed])


def test_curators_table_is_the_removed_ids_alone(made, tmp_path):
    run, found = made
    flags = ["--rows", "removed", "--columns", "id"]
    assert cli(["export", run.path, str(tmp_path / "duplicates/ids.parquet"), *flags]) == 0
    assert pq.read_table(tmp_path / "duplicates").to_pydict() == {"id": pick(NAMES, ~found["keep"])}


@pytest.mark.parametrize("ids", [NAMES, [7 * row for row in range(ROWS)]], ids=["text", "numbers"])
def test_the_partners_id_is_a_column_on_request(client, tmp_path, ids):
    run, found = dedup(tmp_path / "run", client, ids=ids)
    run.select().export(tmp_path / "t.parquet", rows="all", columns=["duplicate_of_id"])
    expected = [ids[row] if row >= 0 else None for row in found["duplicate_of"]]
    assert pq.read_table(tmp_path / "t.parquet").to_pydict() == {"duplicate_of_id": expected}


def test_count_and_fraction_say_how_many_rows_to_write(made, tmp_path):
    for flags, count in ((["--count", "2401"], 2401), (["--fraction", "0.98"], 2450)):
        assert cli(["export", made[0].path, str(tmp_path / "kept.npy"), *flags]) == 0
        assert len(np.load(tmp_path / "kept.npy")) == count


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.txt", {}, "line break"),
        ("out.txt", {"eps": [0.1, 0.05]}, "only the column id"),
        ("out.csv", {"eps": [0.1, 0.5]}, "only up to 0.1"),
        ("out.csv", {"columns": "id,colour"}, "'colour'"),
        ("out.csv", {"workers": 2}, "workers has no use without"),
        ("out.csv", {"dataset": True}, "vectors alone"),
        ("out.xlsx", {}, "suffix"),
    ],
)
def test_a_failed_export_leaves_what_was_there(made, tmp_path, name, options, message):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match=message):
        made[0].select().export(tmp_path / name, rows="all", **options)
    assert snapshot(tmp_path) == {tmp_path / name: b"earlier"}


def test_no_export_overwrites_an_input_by_any_name(client, tmp_path):
    (data := tmp_path / "data").mkdir()
    np.save(data / "vectors.npy", embeddings(200))
    (data / "ids.txt").write_text("\n".join(IDS[:200]))
    run, _ = dedup(tmp_path / "run", client, data / "vectors.npy", ids_file=data / "ids.txt")
    os.symlink(data, tmp_path / "alias")
    before = snapshot(data)
    for target in ("data/vectors.npy", "alias/vectors.npy", "data/ids.txt", "run/stages/x.csv"):
        with pytest.raises(InputError, match="an input or a part of the run"):
            run.select().export(tmp_path / target)
    assert snapshot(data) == before
