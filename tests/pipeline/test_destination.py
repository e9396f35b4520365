import csv
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup import InputError, write_report
from tests.cases import embeddings, snapshot
from tests.pipeline.exporting import dedup, pick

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
    with pytest.raises(InputError, match='the column "year" in the name of a folder'):
        export("clean.parquet", "hive")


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
