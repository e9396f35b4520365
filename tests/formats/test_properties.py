import contextlib
import csv
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

from daskdedup.errors import InputError
from daskdedup.formats.registry import table_format
from tests.formats.inputs import (
    IDS,
    VECTORS,
    arrow_table,
    csv_text,
    ids_of,
    jsonl_text,
    opened,
    table_of,
    vectors_of,
    write,
    write_arrow,
)

WRITERS = {
    "a.npy": lambda path, v: np.save(path, v),
    "a.npz": lambda path, v: np.savez(path, v, id=IDS[: len(v)]),
    "z.npz": lambda path, v: np.savez_compressed(path, v),
    "a.safetensors": lambda path, v: save_file({"x": v}, path),
    "a.pt": lambda path, v: torch.save({"x": torch.from_numpy(v), "id": IDS[: len(v)]}, path),
    "a.parquet": lambda path, v: pq.write_table(arrow_table(v, id=IDS[: len(v)]), path, 3),
    "a.arrow": lambda path, v: write_arrow(path, arrow_table(v, id=IDS[: len(v)]), rows=3),
    "a.jsonl": lambda path, v: write(path, jsonl_text(v, IDS[: len(v)])),
    "a.csv": lambda path, v: write(path, csv_text(v, IDS[: len(v)])),
}
MATRICES = arrays.arrays("float32", st.tuples(st.integers(1, 12), st.integers(2, 6)))
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
TEXTS = st.text(st.sampled_from('ab1 ,;|\t"\n\r[]é\0') | st.characters(codec="utf-8"), max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=30)
@given(vectors=MATRICES, data=st.data())
def test_any_range_of_any_matrix_reads_back(folder, name, vectors, data):
    WRITERS[name](folder / name, vectors)
    start = data.draw(st.integers(0, len(vectors)))
    stop = data.draw(st.integers(start, len(vectors)))
    found = vectors_of(opened(folder / name), start, stop)
    np.testing.assert_array_equal(found, vectors[start:stop])


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_by_name_and_never_crashes(folder, name, data):
    WRITERS[name](folder / name, VECTORS)
    content = bytearray((folder / name).read_bytes())
    places = st.integers(0, len(content) - 1)
    for at, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        content[at] = value
    path = write(folder / f"damaged-{name}", bytes(content[: data.draw(st.none() | places)]))
    try:
        source = opened(path)
        assert vectors_of(source).shape == (source.rows, source.width)
        ids_of(source)
    except InputError as error:
        assert str(path) in str(error)  # noqa: PT017
    path.unlink()


@pytest.mark.system
def test_no_damaged_byte_of_a_parquet_file_changes_its_rows_unnoticed(folder):
    WRITERS["a.parquet"](folder / "a.parquet", VECTORS)
    content = (folder / "a.parquet").read_bytes()
    for at in range(len(content)):
        path = write(folder / "flipped.parquet", content[:at] + b"\1" + content[at + 1 :])
        with contextlib.suppress(InputError):
            assert len(vectors_of(opened(path))) == len(VECTORS)


@given(
    rows=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=ENCODINGS,
)
def test_what_the_csv_module_writes_reads_back(folder, rows, separator, end, encoding):
    rows = [(f"k{n}", f"<{a}>", f"<{b}>") for n, (a, b) in enumerate(rows)]
    lines = []
    for row in [("id", "text", "more"), *rows]:
        csv.writer(file := io.StringIO(), delimiter=separator, escapechar=None).writerow(row)
        lines.append(file.getvalue().removesuffix("\r\n") + end)
    path = write(folder / "table.csv", "".join(lines), encoding)
    assert list(zip(*table_of(path).values(), strict=True)) == rows
    file = table_format(str(path)).open(str(path))
    records = "".join(record[2] for batch in file.batches() for record in batch)
    assert file.text.encode(file.text.mark + file.header + records) == path.read_bytes()


@given(texts=st.lists(TEXTS, min_size=1, max_size=6), escaped=st.booleans(), encoding=ENCODINGS)
def test_any_text_in_json_lines_reads_back(folder, texts, escaped, encoding):
    lines = [json.dumps({"text": text}, ensure_ascii=escaped) for text in texts]
    assert table_of(write(folder / "table.jsonl", "\n".join(lines), encoding)) == {"text": texts}
