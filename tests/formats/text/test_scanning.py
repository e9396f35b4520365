import gzip

import numpy as np
import pytest

from daskdedup.formats.registry import table_format
from daskdedup.formats.table_files import open_table, open_tables
from daskdedup.formats.text.scanning import as_text
from tests.formats.inputs import (
    IDS,
    VECTORS,
    assert_reads,
    csv_text,
    ids_of,
    jsonl_text,
    opened,
    table_of,
    vectors_of,
    write,
)

FILES = {
    "a.jsonl": ("", ['{"text": "é"}\r\n', ' {"text":"b" }\n', '{"text": "c"}']),
    "a.csv": ("Title\n\nid,text\r\n", ['1,"é\n\n"",b"\r\n', "2, b\n", "3,c"]),
    "a.txt": ("", ["é\r\n", " b\n", "c"]),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_records_are_the_files_own_bytes(tmp_path, name, encoding, pack):
    header, records = FILES[name]
    content = "\ufeff" + header + records[0] + "\n" + "".join(records[1:])
    file = table_format(name).open(str(write(tmp_path / name, pack(content.encode(encoding)))))
    assert file.text.encode(file.text.mark + file.header) == ("\ufeff" + header).encode(encoding)
    assert [record[2] for batch in file.batches() for record in batch] == records


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", jsonl_text), ("a.csv", csv_text)])
def test_a_long_file_has_few_cuts_and_is_read_from_any(tmp_path, tune, name, content):
    tune(text_batch_rows=1, text_most_cuts=4)
    source = opened(write(tmp_path / name, content(), "utf-16"))
    assert source.chain.parts[0].cuts == (0, 4, 8)
    for start in range(12):
        np.testing.assert_array_equal(vectors_of(source, start), VECTORS[start:])


def test_a_columns_type_does_not_depend_on_how_rows_are_split_into_files(tmp_path):
    write(tmp_path / "1.csv", "key,score,flag\n1,2,\n")
    write(tmp_path / "2.csv", "key,score,flag\n007,2.5,TRUE\n")
    assert table_of(tmp_path) == {"key": ["1", "007"], "score": [2, 2.5], "flag": [None, True]}


def test_a_column_that_first_appears_on_the_last_line_is_found(tmp_path, tune):
    tune(text_batch_rows=1)
    path = write(tmp_path / "a.jsonl", '{"a": 1}\n{"a": 2}\n{"a": 0.5, "b": "x"}\n')
    assert table_of(path) == {"a": [1, 2, 0.5], "b": [None, None, "x"]}


def test_numbers_can_be_had_as_they_were_typed(tmp_path):
    part = as_text(open_table(str(write(tmp_path / "a.csv", "text\n1.50\n2\n"))), ["TEXT"])
    assert next(part.records(0, 2, ["text"])).to_pydict() == {"text": ["1.50", "2"]}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "content"), [("a.jsonl", jsonl_text), ("a.csv", csv_text)])
def test_the_precision_is_that_of_the_digits(tmp_path, dtype, name, content):
    vectors = (VECTORS.astype("float64") / 3).astype(dtype)
    assert assert_reads(write(tmp_path / name, content(vectors)), vectors, IDS).dtype == dtype


def test_lines_of_numbers_are_vectors(tmp_path):
    np.savetxt(tmp_path / "a.txt", VECTORS)
    assert_reads(tmp_path / "a.txt")


def test_dtype_sets_the_precision_of_text(tmp_path):
    halves = VECTORS.astype("float16")
    assert_reads(write(tmp_path / "a.csv", csv_text(halves)), halves, IDS, dtype="float16")


@pytest.mark.parametrize("ids", [["1.10", "1.1"], ["1e5", "2"], ["NA", "1"], ["9" * 30, "+1"]])
def test_ids_that_look_like_numbers_stay_as_typed(tmp_path, ids):
    assert ids_of(opened(write(tmp_path / "a.csv", csv_text(VECTORS[:2], ids)))) == ids


def test_plain_integers_are_integer_ids(tmp_path):
    assert ids_of(opened(write(tmp_path / "a.csv", csv_text(VECTORS[:2], ["7", "-1"])))) == [7, -1]


def test_notes_and_empty_files_in_a_folder_of_records_are_passed_over(tmp_path):
    for name, content in {"README.txt": "x", "2.txt": "b ", "1.txt": "a", "0.txt": ""}.items():
        write(tmp_path / name, content)
    assert table_of(tmp_path) == {"text": ["a", "b"]}
    write(tmp_path / "settings.json", '{\n"a": 1}')
    write(tmp_path / "part.jsonl", '{"text": "c"}')
    assert [one.path for one in open_tables([str(tmp_path)])[0]] == [f"{tmp_path}/part.jsonl"]
