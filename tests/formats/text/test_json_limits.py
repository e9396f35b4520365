import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.formats import chats
from daskdedup.formats.text.json_limits import measure
from tests.formats.inputs import assert_refused, jsonl_text, table_of, write
from tests.tuning import Tuning

TEXTS = st.text('"\\[]{},é a', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)


def size_of(value):
    if not isinstance(value, list | dict):
        return 1, 0, 0
    inner = list(map(size_of, value.values() if isinstance(value, dict) else value))
    values, containers, depths = zip(*inner or [(1, 0, 0)], strict=True)
    return sum(values), 1 + sum(containers), 1 + max(depths)


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=3), st.sampled_from([1, 7, 1000]))
def test_a_text_is_measured_as_its_parsed_value_is(value, step):
    with Tuning() as tune:
        tune(json_measuring_step=step)
        assert measure(json.dumps(value, ensure_ascii=False) + ",[[[[1,2]]]]") == size_of(value)


EXCESSES = {
    "over 4,194,304 values": lambda: "[" + "0," * (1 << 22) + "0]",
    "over 1,048,576 lists and objects": lambda: "[" + "[]," * (1 << 20) + "{}]",
    "nested over 512 deep": lambda: '[{"a":' * 500 + "0" + "}]" * 500,
}


@pytest.mark.parametrize("cause", EXCESSES)
@pytest.mark.parametrize(
    "form",
    [jsonl_text() * 99 + "{}\n", pytest.param("[{}]", marks=pytest.mark.system)],
    ids=["lines", "array"],
)
def test_an_excessive_record_is_refused(tmp_path, cause, form):
    record = f'{{"id": "x", "embedding": {EXCESSES[cause]()}}}'
    content = pa.compress(form.replace("{}", record).encode(), "zstd", asbytes=True)
    assert_refused(write(tmp_path / "a.json.zst", content), cause)


def test_a_flood_of_empty_records_is_refused(tmp_path):
    assert_refused(write(tmp_path / "a.jsonl", "[]\n" * 150_000), "over 100,000 records in a row")


def test_brackets_and_commas_in_a_string_do_not_count(tmp_path):
    text, deep = '\\"[{,' * 3000, "[" * 511 + "]" * 511
    path = write(tmp_path / "a.jsonl", f'{{"text": {json.dumps(text)}, "deep": {deep}}}')
    assert table_of(path) == {"text": [text], "deep": [deep]}


def test_a_text_too_large_to_parse_is_no_chat():
    turn = '{"role": "user", "content": "Hi"}'
    assert chats.parsed(f"[{turn}, []]")
    assert chats.parsed(f"[{turn}{', []' * (1 << 20)}]") is None
