"""Writing a shard's prepared file, which `shards` describes."""

import shutil
from collections.abc import Iterator
from itertools import chain, islice

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError
from daskdedup.formats import table_files, tars
from daskdedup.formats.compression import codec_of, decompressed
from daskdedup.formats.parts import reading
from daskdedup.formats.registry import format_of
from daskdedup.formats.tars.webdataset import read_samples
from daskdedup.formats.text import jsonl
from daskdedup.formats.text.scanning import Opened
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.ids import positions
from daskdedup.paths import filesystem, is_url
from daskdedup.results.result import Result
from daskdedup.training.records.shards import LENGTH_BYTES, Footer, Shard, require_unchanged

_BATCH_SAMPLES = 4096
_COPY_BYTES = 1 << 20
# Of Arrow's buffers.
_ALIGNMENT = 64


def prepare(shard: Shard, work: str) -> str:
    """Write the prepared file somewhere in an empty folder, and give its path."""
    if not is_url(shard.file.path):
        require_unchanged(shard.file)
    try:
        with reading(shard.file.path, "file"):
            copy = _plain_copy(shard.file.path, work)
        footer = _write_index(shard, copy or shard.file.path, index := f"{work}/index")
    finally:
        # Also after a failure, of which a change is the likeliest cause.
        require_unchanged(shard.file)
    with open(prepared := copy if copy and footer.kind != "table" else index, "ab") as file:
        if prepared == copy:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            footer.start = file.tell()
            with open(index, "rb") as stream:
                shutil.copyfileobj(stream, file, _COPY_BYTES)
        end = msgspec.msgpack.encode(footer)
        file.write(end + len(end).to_bytes(LENGTH_BYTES))
    return prepared


def _plain_copy(path: str, work: str) -> str | None:
    """A local copy that is not compressed, unless the file itself is such. It keeps the suffix."""
    name, copy = path.rpartition("/")[2][-60:], None
    if is_url(path):
        system, inside = filesystem(path)
        system.get_file(inside, copy := f"{work}/fetched-{name}")
    with open(copy or path, "rb") as file:
        if codec := codec_of(file):
            with open(copy := f"{work}/plain-{name}", "wb") as out:
                shutil.copyfileobj(decompressed(file, codec), out, _COPY_BYTES)
    return copy


def _write_index(shard: Shard, plain: str, index: str) -> Footer:
    footer, text, count = Footer("table"), None, 0
    if tars.is_tar(plain):
        footer.kind, batches = "tar", _samples(plain)
    elif format_of(plain) == "text.jsonl":
        opened = jsonl.FORMAT.open(plain)
        footer.kind, batches, text = "json", _extents(opened), opened.text
    else:
        part = table_files.open_table(plain)
        tables = part.records(0, part.rows, part.schema.names)
        batches = (batch for table in tables for batch in table.to_batches())
    first = next(batches)
    with pa.OSFile(index, "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
            count += len(batch)
    if text is not None:  # Only the pass has shown it.
        footer.encoding = text.wide or text.legacy_encoding or "utf-8"
    if shard.by_id is not None:
        footer.places = _places(shard, shard.by_id, plain).tobytes()
    elif count != shard.rows:
        raise InputError(
            f"{shard.file.path} has {count:,} records, and gave the run {shard.rows:,} rows: "
            "run dedup again"
        )
    return footer


def _samples(path: str) -> Iterator[pa.RecordBatch]:
    """Each sample's key, and by extension its files' places or else their bytes."""
    packed = (msgspec.msgpack.encode((s.key, s.files | s.places)) for s in read_samples(path))
    while batch := list(islice(packed, _BATCH_SAMPLES)):
        yield pa.record_batch({"sample": pa.array(batch, pa.large_binary())})


def _extents(opened: Opened) -> Iterator[pa.RecordBatch]:
    for batch in opened.batches():
        sizes = [len(opened.text.encode(record[2])) for record in batch]
        yield pa.record_batch({"start": [record[1] for record in batch], "size": sizes})


def _places(shard: Shard, result: Result, plain: str) -> Array:
    """As in an export, the nth row with an id has the nth record with it."""
    text, block = pa.large_string(), result.layout.block
    span = range(shard.first // block, (shard.first + shard.rows - 1) // block + 1)
    with result.reading():
        ours = result.ids.read(text, span).slice(shard.first % block, shard.rows)
    tables = table_files.census(plain, result.manifest.source.ids, named=False).ids or ()
    theirs = pa.chunked_array([c for one in tables for c in one[0].cast(text).chunks], text)
    found = np.flatnonzero(positions(theirs, ours) >= 0)
    found = found[pc.sort_indices(theirs.take(found)).to_numpy()]
    order = pc.sort_indices(ours).to_numpy()
    if not theirs.take(found).equals(ours.take(order)):
        raise InputError(
            f"the ids in {shard.file.path} do not tell which of its records are rows of the "
            f"extended run in {result.root.path}: run dedup again on all of the files"
        )
    return np.asarray(found[np.argsort(order)], np.int64)
