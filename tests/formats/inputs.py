"""Writers of every input format, and a reader of whole sources."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup.errors import InputError
from daskdedup.formats.table_files import open_tables
from daskdedup.ingest.columns import _conformed, find_ids
from daskdedup.ingest.source import open_source

VECTORS = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
IDS = [f"{n:03}" for n in range(12)]


def opened(path, *arguments, **options):
    return open_source((str(path),), *arguments, **options)


def vectors_of(source, start=0, stop=None):
    stretches = source.chain.stretches(start, source.rows if stop is None else stop)
    batches = [batch for s in stretches for batch in s.part.vectors(s.start, s.stop)]
    wide = [np.broadcast_to(batch, (len(batch), source.width)) for batch in batches]
    # A damaged file may hold a signalling NaN, or spell a number beyond float32.
    with np.errstate(over="ignore", invalid="ignore"):
        return np.concatenate([np.empty((0, source.width)), *wide]).astype(source.dtype)


def ids_of(source):
    """The ids, of the type in which a run stores them; None if there are none."""
    if (wanted := find_ids(source)) is None:
        return None
    tables = _conformed(source.ids.chain.stretches(0, source.rows), wanted, required=True)
    return [one for table in tables for one in table.column(0).to_pylist()]


def table_of(*paths):
    parts = open_tables([str(path) for path in paths])[1].chain.parts
    tables = [t for part in parts for t in part.records(0, part.rows, part.schema.names)]
    return pa.concat_tables(tables).to_pydict()


def assert_reads(path, vectors=VECTORS, expected_ids=None, /, **options):
    source = opened(path, **options)
    np.testing.assert_array_equal(vectors_of(source), vectors)
    assert ids_of(source) == expected_ids
    return source


def assert_refused(path, cause, **options):
    """Opening or reading fails with a message that has the file's name and `cause`."""
    with pytest.raises(InputError, match=re.escape(cause)) as caught:  # noqa: PT012
        source = opened(path, **options)
        vectors_of(source)
        ids_of(source)
    assert str(options.get("ids_file") or path) in str(caught.value)


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def jsonl_text(vectors=VECTORS, ids=IDS):
    rows = zip(ids, vectors.tolist(), strict=True)
    return "".join(json.dumps({"id": key, "embedding": row}) + "\n" for key, row in rows)


def csv_text(vectors=VECTORS, ids=IDS, separator=","):
    header = ["id", *(f"dim_{n}" for n in range(vectors.shape[1]))]
    rows = [[key, *map(str, row)] for key, row in zip(ids, vectors, strict=True)]
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def arrow_table(vectors=VECTORS, kind=pa.list_, **columns):
    flat = pa.array(vectors.reshape(-1))
    fixed = pa.FixedSizeListArray.from_arrays(flat, vectors.shape[1])
    return pa.table({"embedding": fixed.cast(kind(flat.type)) if kind else fixed, **columns})


def write_arrow(path, table, writer=pa.ipc.new_stream, rows=5):
    path.parent.mkdir(parents=True, exist_ok=True)
    with writer(str(path), table.schema) as file:
        file.write_table(table, rows)
    return path


def write_records(path, records):
    """Dictionaries in the format that the suffix names. Returns the path as a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jsonl":
        write(path, "".join(json.dumps(record) + "\n" for record in records))
    elif path.suffix == ".json":
        write(path, json.dumps(records, indent=1))
    elif path.suffix == ".arrow":
        write_arrow(path, pa.Table.from_pylist(records))
    else:
        pq.write_table(pa.Table.from_pylist(records), path)
    return str(path)


def column_of(part, name):
    return [value for t in part.records(0, part.rows, [name]) for value in t[name].to_pylist()]
