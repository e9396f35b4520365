"""Compressed files: long windows, names that give no format, and shards that are cut short."""

import gzip
import io
import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup.errors import InputError
from daskdedup.formats.folders import data_files
from daskdedup.formats.raw import looks_raw
from tests.formats.inputs import (
    IDS,
    VECTORS,
    arrow_table,
    assert_reads,
    assert_refused,
    csv_text,
    jsonl_text,
    table_of,
    write,
    write_arrow,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ARRAY = json.dumps([json.loads(line) for line in jsonl_text().splitlines()], indent=1)


def packed(path, text):
    return write(path, gzip.compress(text.encode() if isinstance(text, str) else text))


def test_zstandard_with_the_longest_window_is_read(tmp_path):
    data = zstd.ZstdCompressor()
    frame = bytearray(data.compress(jsonl_text().encode()) + data.flush())
    # The byte that `zstd --long=31` writes for a stream, without the 2 GB that it needs for it.
    frame[5] = (31 - 10) << 3
    with pytest.raises(OSError, match="too much memory"):
        pa.CompressedInputStream(pa.BufferReader(bytes(frame)), "zstd").read()
    assert_reads(write(tmp_path / "RC_2020-01.zst", bytes(frame)), VECTORS, IDS)


@pytest.mark.parametrize("name", ["data.gz", "cc.en.GZ", "part.0001.gzip"])
@pytest.mark.parametrize(
    "text",
    [
        jsonl_text(),
        "\ufeff\n" + jsonl_text(),
        ARRAY,
        csv_text(separator=", "),
        csv_text(separator="\t"),
    ],
    ids=range(5),
)
def test_a_name_with_no_format_is_told_by_its_content(tmp_path, name, text):
    assert_reads(packed(tmp_path / name, text), VECTORS, IDS)
    assert_reads(tmp_path, VECTORS, IDS)


@pytest.mark.parametrize("first", ["Hello, world", "[1] A note", "{braces} here", "Ünï, çödé"])
def test_prose_with_no_format_in_its_name_is_plain_lines(tmp_path, first):
    path = packed(tmp_path / "a.gz", f"{first}\nyes, no\n")
    assert table_of(path) == {"text": [first, "yes, no"]}
    assert looks_raw([str(path)])


def test_a_replaced_file_is_looked_at_again(tmp_path):
    assert table_of(packed(tmp_path / "a.gz", "url,body\nu,b\n")) == {"url": ["u"], "body": ["b"]}
    assert table_of(packed(tmp_path / "a.gz", '{"n": 1}\n')) == {"n": [1]}


def test_compressed_binary_data_is_of_no_known_format(tmp_path):
    assert_refused(packed(tmp_path / "a.gz", VECTORS.tobytes() + bytes(9)), "not of a known format")
    assert_refused(tmp_path, "holds no file of a known format")


@pytest.mark.parametrize(
    ("pattern", "read", "passed_over"),
    [
        ("", ["RC_1.gz", "RC_2.gz"], ["sums.txt", "info.json", "backup.tar.gz"]),
        ("", ["cc.de.gz", "cc.en.gz"], []),
        ("", ["a.jsonl"], ["log.gz", "a.gz"]),
        ("", ["part-1.jsonl.gz", "part-2.gz"], ["log.gz"]),
        ("", ["large.json"], ["log.gz"]),
        ("/*.gz", ["a.jsonl.gz", "b.gz"], []),
    ],
)
def test_a_folder_gives_such_files_only_if_they_are_its_data(tmp_path, pattern, read, passed_over):
    for name in read + passed_over:
        text = jsonl_text() * (9 if name == "large.json" else 1) if name[0] not in "si" else "{}"
        (packed if name.endswith(".gz") else write)(tmp_path / name, text)
    found = data_files(f"{tmp_path}{pattern}")
    assert [one.path.rpartition("/")[2] for one in found] == read


@pytest.mark.system
def test_records_with_no_format_in_their_names_are_exported(tmp_path, run):
    lines = jsonl_text().splitlines(keepends=True)
    packed(tmp_path / "in/cc.de.gz", "".join(lines[:8]))
    packed(tmp_path / "in/cc.en.gz", "".join(lines[6:]))
    kept = run(daskdedup.read(tmp_path / "in").dedup(eps=1e-4, keep="first")).select()
    kept.export(tmp_path / "clean.jsonl", dataset=True)
    assert (tmp_path / "clean.jsonl").read_text() == jsonl_text()
    kept.export(tmp_path / "clean.gz", dataset=True)
    assert gzip.decompress((tmp_path / "clean.gz").read_bytes()).decode() == jsonl_text()
    kept.export(tmp_path / "clean", dataset=True)
    assert gzip.decompress((tmp_path / "clean/cc.en.gz").read_bytes()).decode() == "".join(
        lines[8:]
    )


def whole_shard(tmp_path, name):
    kind, file = name.partition(".")[2], io.BytesIO()
    if kind == "arrow":
        return write_arrow(tmp_path / "whole", arrow_table()).read_bytes()
    if kind == "parquet":
        pq.write_table(arrow_table(), file)
    elif kind in ("npy", "npz"):
        (np.save if kind == "npy" else np.savez)(file, VECTORS)
    else:
        text = {"csv": csv_text(), "json": ARRAY}.get(kind, jsonl_text()).encode()
        file.write({"gz": gzip.compress, "jsonl.zst": zstd.compress}.get(kind, bytes)(text))
    return file.getvalue()


@pytest.mark.parametrize(
    "kind", ["jsonl", "json", "csv", "gz", "jsonl.zst", "parquet", "arrow", "npy", "npz"]
)
def test_a_shard_that_is_cut_short_is_named_with_the_remedy(tmp_path, kind):
    whole = whole_shard(tmp_path, f"a.{kind}")
    write(tmp_path / f"in/part-0.{kind}", whole)
    write(tmp_path / f"in/part-1.{kind}", whole[:-30])
    with pytest.raises(InputError, match=rf"part-1\.{kind}.*download it again, or leave it out"):
        assert_reads(tmp_path / "in")


def test_a_faulty_line_that_has_its_end_is_not_taken_for_a_cut(tmp_path):
    with pytest.raises(InputError, match=r"line 13 is not JSON .* one whole record a line$"):
        assert_reads(write(tmp_path / "a.jsonl", jsonl_text() + "{'id': 'x'}\n"))
