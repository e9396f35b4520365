import gzip
import json
import tracemalloc

import numpy as np
import pytest

from daskdedup.errors import InputError
from daskdedup.formats.table_files import open_table, pick
from tests.formats.inputs import (
    IDS,
    VECTORS,
    assert_reads,
    assert_refused,
    table_of,
    vectors_of,
    write,
)
from tests.formats.text.test_format import copied

RECORDS = [
    {"id": key, "text": f'é "{key}" }}, ]', "embedding": row}
    for key, row in zip(IDS, VECTORS.tolist(), strict=True)
]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_array_is_read_from_any_record(tmp_path, tune, indent, encoding):
    tune(text_batch_rows=2, text_short_bytes=7)
    content = json.dumps(RECORDS, indent=indent, ensure_ascii=False)
    path = write(tmp_path / "a.json", content, encoding)
    source = assert_reads(path, VECTORS, IDS)
    assert source.chain.parts[0].cuts == tuple(range(0, 12, 2))
    np.testing.assert_array_equal(vectors_of(source, 7, 11), VECTORS[7:11])
    assert pick([str(path)], np.array([5]), ["text"]) == ({5: {"text": RECORDS[5]["text"]}}, 12)


def test_an_array_of_lists_is_vectors_and_an_empty_one_has_no_rows(tmp_path):
    assert_reads(write(tmp_path / "a.json", json.dumps(VECTORS.tolist())))
    assert open_table(str(write(tmp_path / "b.json", "[ ]\n"))).rows == 0


def test_a_compressed_array_on_one_line_is_never_held_whole(tmp_path):
    content = json.dumps([{"text": "word " * 4000}] * 1000).encode()
    path = str(write(tmp_path / "a.json.gz", gzip.compress(content, 1)))
    open_table(str(write(tmp_path / "b.json", "[{}]")))  # Imports take memory too.
    tracemalloc.start()
    try:
        assert open_table(path).rows == 1000
        assert tracemalloc.get_traced_memory()[1] < len(content) / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_copy_keeps_the_layout_and_can_gain_columns(tmp_path, tune, ending):
    tune(text_batch_rows=5)
    content = (json.dumps(RECORDS, indent=2) + "\n").replace("\n", ending)
    path, other = write(tmp_path / "a.json", content), write(tmp_path / "b.json", '[{"id":1.10}]')
    assert copied(path) == path.read_bytes()
    joined = copied(path, write(tmp_path / "none.json", "[]"), other, why="x")
    assert json.loads(joined) == [one | {"why": "x"} for one in [*RECORDS, {"id": 1.1}]]
    assert table_of(write(tmp_path / "c.json", joined))["id"] == [*IDS, "1.10"]
    with pytest.raises(InputError, match="a JSON array, and JSON Lines"):
        copied(path, write(tmp_path / "d.json", '{"id": 1}'))


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"", "line 3 (byte 23), the file ends before its closing ]"),
        (b',{"embedding": [1', "the file ends before its closing ]"),
        (b',\n{"embedding": [1],}]', "line 4 (byte 43), "),
        (b'{"embedding": [1]}]', "a comma or the closing ] is missing"),
        (b", 7]", "an item is not an object"),
        (b"]\n[]", "more follows the closing ]"),
        (b',{"a": "\xc3\xa9"},\n{"a": "\xff"}]', "line 4 is not UTF-8"),
    ],
)
def test_a_damaged_array_is_refused_with_the_place(tmp_path, rest, cause):
    assert_refused(write(tmp_path / "a.json", b'[\n{"embedding": [1.5]}\n' + rest), cause)
