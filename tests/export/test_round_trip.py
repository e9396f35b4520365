"""Whatever the source, the verbs and the export, no record is lost, repeated or changed."""

import csv
import gzip
import io
import json
from datetime import datetime
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskdedup
from daskdedup.formats.files import natural

TOPICS = np.random.default_rng(0).normal(size=(8, 16))
TEXT = st.text(st.sampled_from("a é😀\u2028,;\"'\\=\t\n"), max_size=6)
INTEGER = st.integers(-(2**63), 2**63 - 1)
JSON_COLUMNS = {
    "note": TEXT,
    "score": st.floats(allow_nan=False, allow_infinity=False),
    "row": INTEGER,
    "meta": st.fixed_dictionaries(
        {"lang": st.none() | TEXT, "tags": st.lists(INTEGER, max_size=2)}
    ),
}
ARROW_COLUMNS = JSON_COLUMNS | {
    "blob": st.binary(max_size=4),
    "until": st.datetimes() | st.just(datetime.max),
}


def write_arrow(write, path, records):
    """Each shard gets the types that its own values suggest, as when shards are written apart."""
    write(pa.Table.from_pylist(records), path)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 3)


def read_parquet(path):
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read().to_pylist()


def json_lines(records):
    return "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records).encode()


def write_csv(path, records):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["id", "text", "note"])
        writer.writeheader()
        writer.writerows(records)


#: By name: the suffix, the columns that it can hold, and a writer and a reader that are not ours.
FORMATS = {
    "parquet": (
        "parquet",
        ARROW_COLUMNS,
        partial(write_arrow, partial(pq.write_table, row_group_size=4)),
        read_parquet,
    ),
    "spark": (
        "parquet",
        ARROW_COLUMNS,
        partial(write_arrow, partial(pq.write_table, flavor="spark", store_schema=False)),
        read_parquet,
    ),
    "feather": (
        "feather",
        ARROW_COLUMNS,
        partial(write_arrow, feather.write_feather),
        lambda path: feather.read_table(path).to_pylist(),
    ),
    "stream": (
        "arrow",
        ARROW_COLUMNS,
        partial(write_arrow, write_stream),
        lambda path: pa.ipc.open_stream(path).read_all().to_pylist(),
    ),
    "lines": (
        "jsonl.gz",
        JSON_COLUMNS,
        lambda path, records: path.write_bytes(gzip.compress(json_lines(records))),
        lambda path: list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines())),
    ),
    "array": (
        "json",
        JSON_COLUMNS,
        lambda path, records: path.write_text(json.dumps(records, indent=1)),
        lambda path: json.loads(path.read_bytes()),
    ),
    "csv": (
        "csv",
        None,
        write_csv,
        lambda path: list(csv.DictReader(io.StringIO(path.read_bytes().decode(), ""))),
    ),
}


def model(texts):
    return TOPICS[[int(text.split()[-1]) for text in texts]]


def records_of(columns):
    own = {"note": TEXT} if columns is None else {n: st.none() | one for n, one in columns.items()}
    texts = st.integers(0, len(TOPICS) - 1).map("topic {}".format)
    records = st.lists(st.fixed_dictionaries({"text": texts, **own}), min_size=4, max_size=14)
    return records.map(lambda some: [{"id": f"r{n}", **one} for n, one in enumerate(some)])


def cuts_of(rows):
    """Where shards start and end. Some have no rows."""
    return st.lists(st.integers(0, rows), max_size=3).map(lambda some: [0, *sorted(some), rows])


@pytest.mark.system
@pytest.mark.filterwarnings("ignore:.*Feather")
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=5)
@given(data=st.data())
def test_kept_and_removed_records_together_are_the_input(tmp_path_factory, run, client, name, data):
    suffix, columns, write, read = FORMATS[name]
    folder, records = tmp_path_factory.mktemp(name), data.draw(records_of(columns), label="records")
    verbs = data.draw(st.sets(st.sampled_from(["filter", "against"])), label="verbs")
    verbs.add(data.draw(st.sampled_from(["dedup", "prune", "extend"]), label="last verb"))

    def source(place, some):
        (folder / place).mkdir()
        for n, (start, stop) in enumerate(pairwise(data.draw(cuts_of(len(some)), label=place))):
            write(folder / place / f"part-{5 * n}.{suffix}", some[start:stop])
        pipeline = daskdedup.records(folder / place)
        if "filter" in verbs:
            pipeline = pipeline.filter(lambda table: table["id"] != "r1")
        pipeline = pipeline.embed(model, text="text", version="1")
        return pipeline.against(TOPICS[:1], 0.01) if "against" in verbs else pipeline

    # An extension's input may repeat some records of the run that it extends.
    half = len(records) // 2 if "extend" in verbs else len(records)
    options = {"eps": 0.01, "keep": data.draw(st.sampled_from(["first", "random"]), label="keep")}
    pipeline = source("may", records[:half]).dedup(**options)
    if "extend" in verbs:
        again = data.draw(st.integers(0, 2), label="repeated")
        pipeline = source("new", records[half - again :]).extend(run(pipeline))
    selection = run(pipeline.prune(0.6) if "prune" in verbs else pipeline).select()

    def exported(rows):
        out = folder / (f"{rows}.{suffix}" if data.draw(st.booleans(), label="one file") else rows)
        selection.export(out, rows=rows, dataset=True, client=client, progress=False)
        paths = sorted(out.rglob(f"*.{suffix}"), key=lambda path: natural(str(path))) or [out]
        return [record for path in paths for record in read(path)]

    kept = set(selection.stream())
    assert exported("kept") == [one for row, one in enumerate(records) if row in kept]
    rows = data.draw(st.sampled_from(["removed", "all"]), label="rows")
    found = exported(rows)
    expected = [one for row, one in enumerate(records) if rows == "all" or row not in kept]
    assert [{name: one[name] for name in records[0]} for one in found] == expected
    reasons = {one["id"]: one["reason"] for one in found if one["reason"]}
    assert set(reasons) == {one["id"] for row, one in enumerate(records) if row not in kept}
    assert (reasons.get("r1") == "filter") == ("filter" in verbs)
