"""Nested fields and partition folders, from a run through to its exports and its report."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError
from tests.formats.inputs import write, write_records

RECORDS = [
    {"meta": {"key": f"k{n}", "score": n, "title": f"title{n}"}, "emb": [float(n < 3), n // 3]}
    for n in range(4)
]
LANGUAGES = ["en", "en", "fr", None]


@pytest.fixture(scope="module")
def made(tmp_path_factory, run):
    """Of three equal rows, two share a language, and the one with the higher score is kept."""
    folder = tmp_path_factory.mktemp("partitioned")
    table = pa.Table.from_pylist(RECORDS).append_column("lang", [LANGUAGES])
    pq.write_to_dataset(table.append_column("year", [[2024] * 4]), folder, ["year", "lang"])
    pipeline = daskdedup.read(folder, ids="meta.key")
    return run(pipeline.dedup(eps=0.01, keep="meta.score:desc", within="lang"))


@pytest.fixture
def export(made, client, tmp_path):
    def call(name, dataset=True):
        made.select().export(tmp_path / name, dataset=dataset, client=client, progress=False)
        return tmp_path / name

    return call


@pytest.mark.parametrize("name", ["folder", "one.parquet"])
def test_an_export_keeps_the_partition_folders_or_their_values(export, name):
    rows = sorted(pq.read_table(export(name)).to_pylist(), key=lambda row: row["meta"]["key"])
    assert rows == [RECORDS[n] | {"year": 2024, "lang": LANGUAGES[n]} for n in (1, 2, 3)]


def test_a_json_array_is_matched_by_a_nested_id_and_written_as_an_array(export, tmp_path):
    source = write_records(tmp_path / "in/a.json", RECORDS[::-1])
    assert export("out.json", source).read_text() == json.dumps(RECORDS[:0:-1], indent=1) + "\n"
    with pytest.raises(InputError, match=r"is a JSON array.*ends in \.json"):
        export("out.jsonl", source)


def test_plain_lines_in_partitions_are_not_joined(export, tmp_path):
    write(tmp_path / "in/lang=en/a.txt", "a\nb\nc\nd\n")
    with pytest.raises(InputError, match='the column "lang" in the name of a folder'):
        export("out.txt", tmp_path / "in")


def test_the_report_shows_nested_fields_and_partitions(made, tmp_path):
    page = Path(daskdedup.write_report(made, tmp_path / "r.html", show=["meta.title", "year"]))
    assert all(word in page.read_text() for word in ("title0", "title1", "2024"))
