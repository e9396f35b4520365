import csv
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup import InputError, write_report
from tests.cases import embeddings, snapshot
from tests.export.exporting import dedup, pick

ROWS = 200


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    return dedup(tmp_path_factory.mktemp("destination") / "run", client, rows=ROWS)


@pytest.fixture
def export(made, client, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text("{}\n" * ROWS)

    def call(target, source="in"):
        options = {"dataset": tmp_path / source, "client": client, "progress": False}
        made[0].select().export(tmp_path / target, **options)
        return tmp_path / target

    return call


@pytest.mark.parametrize(
    ("target", "source"),
    [
        ("in/clean.jsonl", "in"),
        ("in/clean", "in"),
        ("in/clean.jsonl", "in/*.jsonl"),
        ("in/clean.jsonl", "in/**.jsonl"),
        ("in/clean", "in/**/*.jsonl"),
        ("in-clean", "in*"),
    ],
)
def test_an_output_that_its_source_would_find_is_refused(export, tmp_path, target, source):
    with pytest.raises(InputError, match="would be read as a part of the input"):
        export(target, source)
    assert list(snapshot(tmp_path)) == [tmp_path / "in/a.jsonl"]


@pytest.mark.parametrize(
    ("target", "source"),
    [("in/clean.jsonl", "in/a.jsonl"), ("in/clean.jsonl", "in/a*"), ("in/_clean.jsonl", "in")],
)
def test_an_output_may_lie_beside_a_source_that_passes_it_over(made, export, target, source):
    for _ in range(2):
        assert export(target, source).read_text() == "{}\n" * made[1]["keep"].sum()


def test_columns_in_the_names_of_folders_are_never_lost(made, export, tmp_path):
    table = pa.table({"n": range(ROWS), "year": [2020] * ROWS, "lang": ["de"] * 90 + ["en"] * 110})
    pq.write_to_dataset(table, tmp_path / "hive", ["year", "lang"], use_threads=False)
    expected = pick(table.to_pylist(), made[1]["keep"])
    assert pq.read_table(export("clean", "hive")).to_pylist() == expected
    assert pq.read_table(export("clean.parquet", "hive")).to_pylist() == expected


def test_a_users_empty_folders_are_not_deleted(export, tmp_path):
    (tmp_path / "out/mine").mkdir(parents=True)
    with pytest.raises(InputError, match='holds "mine"'):
        export("out")
    assert os.listdir(tmp_path / "out") == ["mine"]


def test_a_pipe_is_not_replaced(made, export, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.jsonl")
    for write in (made[0].select().export, export):
        with pytest.raises(InputError, match="a pipe or a device"):
            write(pipe)
    assert pipe.is_fifo()


def test_a_csv_of_one_column_has_a_row_for_each_null(made, tmp_path):
    made[0].select().export(tmp_path / "t.csv", rows="all", columns="duplicate_of")
    with open(tmp_path / "t.csv", newline="") as file:
        found = [int(line["duplicate_of"] or -1) for line in csv.DictReader(file)]
    assert found == made[1]["duplicate_of"].tolist()


def test_an_export_into_the_runs_input_folder_is_warned_of(client, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", embeddings(ROWS))
    run, _ = dedup(tmp_path / "run", client, tmp_path / "in")
    run.select().export(tmp_path / "in/kept.npy")
    assert "would be read as a part of the input" in capsys.readouterr().err
    write_report(run, tmp_path / "in/report.html")
    assert sorted(os.listdir(tmp_path / "in")) == ["a.npy", "kept.npy", "report.html"]


def test_a_failure_leaves_no_new_folder_above_its_output(made, export, client, tmp_path):
    broken, _ = dedup(tmp_path / "run", client, rows=ROWS, ids=[f"{n}\n" for n in range(ROWS)])
    (tmp_path / "short.jsonl").write_text("{}\n")
    (tmp_path / "mine").mkdir()
    deep = tmp_path / "mine/new/deep"
    for fail in (
        lambda: broken.select().export(deep / "kept.txt"),
        lambda: export(deep / "clean.jsonl", "short.jsonl"),
        lambda: export(deep / "clean", "short.jsonl"),
        lambda: dedup(deep / "run", client, np.zeros((3, 2))),
    ):
        with pytest.raises(InputError):
            fail()
        assert os.listdir(tmp_path / "mine") == []


RECORDS = {
    "data.jsonl": lambda path: path.write_text('{"id": 1, "body": "a"}\n' * ROWS),
    "wide.jsonl": lambda path: path.write_text('{"id": 1, "body": "a"}\n' * 3, "utf-16"),
    "long.jsonl": lambda path: path.write_text(f'{{"body": "{"a" * 10**5}"}}\n' * 3),
    "data.csv": lambda path: path.write_text("id,body\n" + "1,a\n" * ROWS),
    "data.tsv": lambda path: path.write_text("id\tbody\n1\ta\n"),
    "data.parquet": lambda path: pq.write_table(pa.table({"id": [1], "body": ["a"]}), path),
    "data.txt": lambda path: path.write_text("a text\n\n" * ROWS),
    "others.npy": lambda path: np.save(path, embeddings(ROWS)),
    "labels.npy": lambda path: np.save(path, np.arange(ROWS) % 10),
}


@pytest.mark.parametrize("name", RECORDS)
def test_decisions_never_replace_records_that_the_run_did_not_read(made, tmp_path, name):
    RECORDS[name](tmp_path / name)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"{name} holds .*, which decisions would replace"):
        made[0].select().export(tmp_path / name)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("suffix", ["parquet", "csv", "tsv", "jsonl", "txt", "npy"])
def test_decisions_replace_earlier_decisions_and_empty_files(made, tmp_path, suffix):
    selection, (path, fresh) = made[0].select(), (tmp_path / f"{n}.{suffix}" for n in "ab")
    more = {} if suffix in ("txt", "npy") else {"eps": [0.1, 1e-5]}
    path.touch()
    for rows in ("all", "removed"):
        selection.export(path, rows=rows, **more)
    for target in (path, fresh):
        selection.export(target)
    assert path.read_bytes() == fresh.read_bytes()


def test_paired_metadata_is_an_input_that_nothing_overwrites(client, tmp_path):
    for name in ("img_emb", "metadata"):
        (tmp_path / "clip" / name).mkdir(parents=True)
    np.save(tmp_path / "clip/img_emb/img_emb_0.npy", embeddings(ROWS))
    pq.write_table(pa.table({"id": range(ROWS)}), tmp_path / "clip/metadata/metadata_0.parquet")
    run, _ = dedup(tmp_path / "run", client, tmp_path / "clip")
    with pytest.raises(InputError, match="an input or a part of the run"):
        run.select().export(tmp_path / "clip/metadata/metadata_0.parquet")
