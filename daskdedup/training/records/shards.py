"""One file of records, prepared so that any of them can be read at once.

A prepared file has three parts: a plain copy of the source if that is remote or compressed, an
Arrow stream with a row for each record, and a footer. For a tar or JSON, a row says where the
record's bytes lie. For any other table, it is the record.
"""

import bisect
import json
import os
import shutil
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, islice
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError
from daskdedup.export.originals import ONLY_DATES
from daskdedup.formats import changes, table_files, tars
from daskdedup.formats.compression import codec_of, decompressed
from daskdedup.formats.naming import folded
from daskdedup.formats.parts import reading
from daskdedup.formats.records import Stamped
from daskdedup.formats.registry import format_of
from daskdedup.formats.tars.samples import as_record
from daskdedup.formats.tars.webdataset import read_samples
from daskdedup.formats.text import jsonl
from daskdedup.formats.text.decoding import content
from daskdedup.formats.text.scanning import Opened
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.ids import positions
from daskdedup.paths import filesystem, forget_listings, is_url
from daskdedup.results.result import Result
from daskdedup.store.manifest import fingerprint
from daskdedup.version import __version__

_BATCH_SAMPLES = 4096
_COPY_BYTES = 1 << 20
# Arrow's buffers must be aligned, and the footer's length takes the last bytes.
_ALIGNMENT, _LENGTH_BYTES = 64, 8
# Python's own, since quicker parsers round large integers and refuse NaN.
_JSON = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Shard:
    """The file that gave the run its `rows` rows from `first` on."""

    number: int
    file: Stamped
    first: int
    rows: int
    #: The columns in the names of its folders.
    partition: dict[str, Any]
    #: The run, if the file has other records too, so that the rows must be found by their ids.
    by_id: Result | None

    @cached_property
    def name(self) -> str:
        """Equal for two shards only if they are prepared alike."""
        picked = self.by_id and (self.by_id.manifest.ids, self.first)
        return fingerprint(__version__, self.file.path, self.file.stamp, self.rows, picked)


class _Footer(msgspec.Struct):
    kind: Literal["tar", "json", "table"]
    #: Where the Arrow stream starts. With no copy before it, records are read from the source.
    start: int
    encoding: str = ""
    #: Each row's record, as int64, where that is not the one of its own number.
    places: bytes | None = None


def changed(path: str, by_dates: bool = False) -> InputError:
    return InputError(
        f"{path} has changed or gone since the run read it{ONLY_DATES * by_dates}: "
        "put it back, or run dedup again"
    )


def require_unchanged(file: Stamped) -> None:
    forget_listings([file.path])
    if changes.has_changed(file):
        raise changed(file.path, file.checksum is None and not is_url(file.path))


def prepare(shard: Shard, work: str) -> str:
    """Write the prepared file somewhere in an empty folder, and give its path."""
    remote = is_url(shard.file.path)
    try:
        if not remote:
            require_unchanged(shard.file)
        return _prepare(shard, _plain(shard.file.path, work), work)
    finally:
        # Also after a failure, of which a change is the likeliest cause.
        require_unchanged(shard.file)


def _plain(path: str, work: str) -> str:
    """A local file with that content, not compressed. A copy keeps the name, for its suffix."""
    copy, packed = f"{work}/copy-{path.rpartition('/')[2][-200:]}", f"{work}/packed"
    with reading(name := path, "file"):
        if is_url(name):
            system, inside = filesystem(name)
            system.get_file(inside, path := packed)
        with open(path, "rb") as file:
            if codec := codec_of(file):
                with open(copy, "wb") as out:
                    shutil.copyfileobj(decompressed(file, codec), out, _COPY_BYTES)
    if not codec and path == packed:
        os.replace(packed, copy)
    return copy if codec or path == packed else path


def _prepare(shard: Shard, plain: str, work: str) -> str:
    footer, opened = _Footer("table", 0), None
    if tars.is_tar(plain):
        footer.kind, batches = "tar", _samples(plain)
    elif format_of(plain) == "text.jsonl":
        footer.kind, batches = "json", _extents(opened := jsonl.FORMAT.open(plain))
    else:
        part = table_files.open_table(plain)
        tables = part.records(0, part.rows, part.schema.names)
        batches = (batch for table in tables for batch in table.to_batches())
    index, count = f"{work}/index", 0
    with pa.OSFile(index, "wb") as out, pa.ipc.new_stream(out, (one := next(batches)).schema) as to:
        for batch in chain([one], batches):
            to.write_batch(batch)
            count += len(batch)
    if shard.by_id is not None:
        footer.places = _places(shard, shard.by_id, plain).tobytes()
    elif count != shard.rows:
        raise InputError(
            f"{shard.file.path} has {count:,} records, and gave the run {shard.rows:,} rows: "
            "run dedup again"
        )
    if opened is not None:
        footer.encoding = opened.text.wide or opened.text.legacy_encoding or "utf-8"
    copied = footer.kind != "table" and plain != shard.file.path
    with open(prepared := plain if copied else index, "ab") as file:
        if copied:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            footer.start = file.tell()
            with open(index, "rb") as stream:
                shutil.copyfileobj(stream, file, _COPY_BYTES)
        end = msgspec.msgpack.encode(footer)
        file.write(end + len(end).to_bytes(_LENGTH_BYTES))
    return prepared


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


class OpenShard:
    """A prepared file, open. Nothing in it has a position, so a forked process can share it."""

    def __init__(self, shard: Shard, prepared: str) -> None:
        self._shard = shard
        with pa.memory_map(prepared) as file:
            whole = file.read_buffer()
            size = int.from_bytes(whole[-_LENGTH_BYTES:].to_pybytes()) + _LENGTH_BYTES
            self._footer = footer = msgspec.msgpack.decode(
                whole[-size:-_LENGTH_BYTES], type=_Footer
            )
            #: The bytes of a tar or of JSON: the copy, or else the source itself.
            self._descriptor = -1
            if footer.kind != "table":
                with reading(shard.file.path, "file"):
                    self._descriptor = (
                        os.dup(file.fileno())
                        if footer.start
                        else os.open(shard.file.path, os.O_RDONLY)
                    )
                weakref.finalize(self, os.close, self._descriptor)
        reader = pa.ipc.open_stream(whole[footer.start :])
        batches = list(reader)
        self._names, self._batches = reader.schema.names, [batch.columns for batch in batches]
        self._starts = list(accumulate(map(len, batches), initial=0))
        self._places = np.frombuffer(footer.places, np.int64) if footer.places else None

    def read(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """The records of some of the run's rows."""
        shard = self._shard
        at = [row - shard.first for row in rows]
        try:
            with reading(shard.file.path, "file"):
                records = list(map(self._record, at if self._places is None else self._places[at]))
        finally:
            if not is_url(shard.file.path):
                require_unchanged(shard.file)
        for record in records if shard.partition else ():
            own = set(map(folded, record))
            record |= {name: v for name, v in shard.partition.items() if folded(name) not in own}
        return records

    def _record(self, place: int) -> dict[str, Any]:
        batch = bisect.bisect_right(self._starts, place) - 1
        cells = [column[place - self._starts[batch]].as_py() for column in self._batches[batch]]
        if self._footer.kind == "table":
            return dict(zip(self._names, cells, strict=True))
        if self._footer.kind == "json":
            value = _JSON.decode(content(self._bytes(*cells).decode(self._footer.encoding)))
            return value if isinstance(value, dict) else {"embedding": value}
        key, held = msgspec.msgpack.decode(cells[0])
        found = {e: one if isinstance(one, bytes) else self._bytes(*one) for e, one in held.items()}
        return as_record(self._shard.file.path, key, found)

    def _bytes(self, start: int, size: int) -> bytes:
        found = os.pread(self._descriptor, size, start)
        if 0 < len(found) < size:  # One call reads at most 2 GB.
            found += self._bytes(start + len(found), size - len(found))
        return found
