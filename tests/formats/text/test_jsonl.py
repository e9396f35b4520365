import gzip

import numpy as np
import pytest

from tests.formats.inputs import (
    IDS,
    VECTORS,
    assert_reads,
    assert_refused,
    jsonl_text,
    table_of,
    write,
)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.JSON.GZ", "a.ndjson"])
def test_compressed_lines_are_found_in_a_folder(tmp_path, name):
    write(tmp_path / name, gzip.compress(jsonl_text().encode()))
    assert_reads(tmp_path, VECTORS, IDS)


def test_keys_are_matched_in_any_case(tmp_path):
    content = jsonl_text().replace('"id"', '"ID"').replace("embedding", "Embedding")
    assert_reads(write(tmp_path / "a.jsonl", content), VECTORS, IDS, vectors="embedding")


def test_null_missing_and_nan_vectors_are_invalid_rows_in_their_places(tmp_path):
    cases = ["null", "[]", "[1, 2]", "[NaN, 1]", "[null, 1]", "NaN", '"[3, 4]"', '["5", 6]']
    content = "{}\n" + "".join(f'{{"v": 1, "embedding": {case}}}\n' for case in cases)
    expected = [[0, 0]] * 3 + [[1, 2], [np.nan, 1], [np.nan, 1], [0, 0], [3, 4], [5, 6]]
    assert_reads(write(tmp_path / "a.jsonl", content), expected)


def test_bare_lists_are_vectors(tmp_path):
    assert_reads(write(tmp_path / "a.jsonl", "[1, 2]\n[3, 4.5]\n"), [[1, 2], [3, 4.5]])


def test_floats_are_preferred_to_a_list_of_tokens(tmp_path):
    assert_reads(write(tmp_path / "a.jsonl", '{"tokens": [1, 2, 3], "x": [1, 0.5]}'), [[1, 0.5]])


def test_ids_of_mixed_types_and_any_size_stay_as_typed(tmp_path):
    typed = ["7", '"007"', "1.10", str(2**64 - 1), str(2**100), '"2020-01-01"']
    content = "".join(f'{{"id": {key}, "embedding": [1]}}\n' for key in typed)
    ids = [key.strip('"') for key in typed]
    assert_reads(write(tmp_path / "a.jsonl", content), np.ones((6, 1)), ids)


def test_nested_values_and_half_a_surrogate_pair_come_as_text(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"meta": {"a": ["é"]}, "text": "x\\ud83d"}')
    assert table_of(path) == {"meta": ['{"a": ["é"]}'], "text": ["x\\ud83d"]}


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ('{"id": "x", "embedding": [1, 2', "line 13 is not JSON"),
        ('{"id": "x", "embedding": [1, 2]}', "line 13 has 2 values, earlier rows have 5"),
        ('{"id": "x", "embedding": [1, "a", 3, 4, 5]}', "line 13 has 'a' as value 2"),
        ('{"id": "x", "embedding": [[1], 2, 3, 4, 5]}', "line 13 has [1] as value 1"),
        ('[{"id": "x"}]', "not one JSON object"),
        ("[" * 100_000, "line 13 has a record with lists or objects nested over 512"),
    ],
    ids=range(6),
)
def test_a_damaged_line_is_refused_by_number(tmp_path, last, cause):
    assert_refused(write(tmp_path / "a.jsonl", jsonl_text() + last), cause)
