import re

import numpy as np
import pyarrow as pa
import pytest

from daskdedup.errors import InputError
from daskdedup.formats import table_files
from daskdedup.formats.arrays.parts import ArrayTable
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.table_files import open_table, open_tables
from daskdedup.formats.text.cells import MOST_FIELDS
from daskdedup.formats.text_columns import as_texts
from tests.formats.inputs import (
    IDS,
    VECTORS,
    assert_reads,
    column_of,
    ids_of,
    opened,
    write,
    write_records,
)

RECORDS = [
    {"meta": {"score": 1.5, "in": {"tag": "a"}, "n": 1}, "meta.n": 7},
    {"meta": None, "meta.n": None},
    {"meta": {"score": 2.0, "in": None, "n": 3}, "meta.n": 9},
]
formats = pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".arrow"])


@formats
@pytest.mark.parametrize("folder", ["plain", "seen=through_a_view"])
def test_a_dotted_path_names_a_field_unless_a_column_has_that_name(tmp_path, suffix, folder):
    path = write_records(tmp_path / folder / f"a{suffix}", RECORDS)
    (part,) = open_tables([path])[1].chain.parts
    part, score = with_column(part, "Meta.SCORE")
    part, (tag,) = as_texts(with_column(part, "meta.in")[0], ["meta.in.tag"], ())
    assert (score, tag) == ("meta.score", "meta.in.tag")
    assert with_column(part, "meta.n") == (part, "meta.n")
    (table,) = part.records(0, 3, [tag, "meta", score, "meta.n"])
    assert table.drop_columns("meta").to_pydict() == {
        tag: ["a", None, None],
        score: [1.5, None, 2],
        "meta.n": [7, None, 9],
    }
    cause = """has no column "meta.scor"; the fields of "meta" are ['score', 'in', 'n']"""
    with pytest.raises(InputError, match=re.escape(f"{path} {cause}")):
        with_column(part, "meta.scor")


def test_any_part_with_a_column_of_structs_has_its_fields():
    part = ArrayTable({"meta": pa.array([{"a": 1}, None])}, "the table", 2)
    assert column_of(*with_column(part, "meta.a")) == [1, None]


@formats
def test_vectors_and_ids_can_be_nested(tmp_path, suffix):
    rows = zip(IDS, VECTORS.tolist(), strict=True)
    path = write_records(tmp_path / f"a{suffix}", [{"d": {"k": k, "v": v}} for k, v in rows])
    assert_reads(path, VECTORS, IDS, vectors="d.v", ids="d.k")
    assert table_files.find([path], "d.k", [IDS[5]]) == {IDS[5]: [5]}
    assert table_files.column_names([path]) == ["d", "d.k", "d.v"]
    assert table_files.pick([path], np.array([3]), ["d.k"]) == ({3: {"d.k": IDS[3]}}, 12)


@formats
def test_a_vectors_values_can_be_nested_one_by_one(tmp_path, suffix):
    path = write_records(tmp_path / f"a{suffix}", [{"at": {"x": 0.5, "y": 2.0}}])
    assert_reads(path, [[2, 0.5]], vectors="at.y,at.x")


def test_nested_ids_stay_as_typed(tmp_path):
    content = '{"m": {"k": 1.10}, "emb": [1.5]}\n{"m": {"k": 1.1}, "emb": [1.5]}'
    assert ids_of(opened(write(tmp_path / "a.jsonl", content), ids="m.k")) == ["1.10", "1.1"]


def test_a_fields_type_is_that_of_all_lines_and_files(tmp_path, tune):
    tune(text_short_bytes=1, text_block_bytes=1)
    metas = [{"a": 1, "b": 1}, {"a": 2}, "none", {"a": 0.5, "late": True}]
    write_records(tmp_path / "1.jsonl", [{"meta": meta} for meta in metas])
    write_records(tmp_path / "2.jsonl", [{"meta": {"b": "x"}}])
    write_records(tmp_path / "3.jsonl", [{"meta": None}])
    write_records(tmp_path / "4.parquet", [{"meta": None}])
    parts = open_tables([str(tmp_path)])[1].chain.parts
    for name, values in {
        "meta.a": [1, 2, None, 0.5, None],
        "meta.b": ["1", None, None, None, "x"],
        "meta.late": [None, None, None, True, None],
    }.items():
        found = [value for part in parts for value in column_of(*with_column(part, name))]
        assert found == [*values, None, None]


def test_an_object_whose_keys_are_data_does_not_swell_the_part(tmp_path, tune):
    tune(text_short_bytes=100, text_block_bytes=2000)
    records = [{"meta": {"n": n, "counts": {f"word{n}": 1}}} for n in range(600)]
    part = open_table(write_records(tmp_path / "a.jsonl", records))
    assert len(part.objects[0].type.field("counts").type) == MOST_FIELDS
    assert column_of(*with_column(part, "meta.n")) == list(range(600))
