"""One file of records, prepared so that any of them can be read at once.

A prepared file has three parts: a plain copy of the source if that is remote or compressed, an
Arrow stream with a row for each record, and a footer. For a tar or JSON, a row says where the
record's bytes lie. For any other table, it is the record.
"""

import bisect
import contextlib
import json
import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.export.originals import ONLY_DATES
from daskdedup.formats import changes
from daskdedup.formats.naming import folded
from daskdedup.formats.parts import reading
from daskdedup.formats.records import Stamped
from daskdedup.formats.tars.samples import as_record
from daskdedup.formats.text.decoding import content
from daskdedup.paths import forget_listings, is_url
from daskdedup.results.result import Result
from daskdedup.store.manifest import fingerprint
from daskdedup.version import __version__

#: The footer's length takes the file's last bytes.
LENGTH_BYTES = 8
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


class Footer(msgspec.Struct):
    kind: Literal["tar", "json", "table"]
    #: Where the Arrow stream starts. With no copy before it, records are read from the source.
    start: int = 0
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


class OpenShard:
    """A prepared file, open. Nothing in it has a position, so a forked process can share it."""

    def __init__(self, shard: Shard, prepared: str) -> None:
        with pa.memory_map(prepared) as file:
            whole = file.read_buffer()
            size = int.from_bytes(whole[-LENGTH_BYTES:].to_pybytes()) + LENGTH_BYTES
            footer = msgspec.msgpack.decode(whole[-size:-LENGTH_BYTES], type=Footer)
            #: The descriptor of the copy of a tar or of JSON, if there is one.
            self._copy = os.dup(file.fileno()) if footer.start else -1
        if footer.start:
            weakref.finalize(self, os.close, self._copy)
        self._shard, self._footer = shard, footer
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
            with reading(shard.file.path, "file"), self._descriptor() as descriptor:
                places = at if self._places is None else self._places[at]
                records = [self._record(descriptor, place) for place in places]
        finally:
            if not is_url(shard.file.path):
                require_unchanged(shard.file)
        for record in records if shard.partition else ():
            own = set(map(folded, record))
            record |= {name: v for name, v in shard.partition.items() if folded(name) not in own}
        return records

    @contextlib.contextmanager
    def _descriptor(self) -> Iterator[int]:
        """A source is opened for each read, since only the file now at its path is checked."""
        if self._footer.start or self._footer.kind == "table":
            yield self._copy
        else:
            with open(self._shard.file.path, "rb", buffering=0) as file:
                yield file.fileno()

    def _record(self, descriptor: int, place: int) -> dict[str, Any]:
        batch = bisect.bisect_right(self._starts, place) - 1
        cells = [column[place - self._starts[batch]].as_py() for column in self._batches[batch]]
        if self._footer.kind == "table":
            return dict(zip(self._names, cells, strict=True))
        if self._footer.kind == "json":
            value = _JSON.decode(content(_bytes(descriptor, *cells).decode(self._footer.encoding)))
            return value if isinstance(value, dict) else {"embedding": value}
        key, held = msgspec.msgpack.decode(cells[0])
        found = {e: v if isinstance(v, bytes) else _bytes(descriptor, *v) for e, v in held.items()}
        return as_record(self._shard.file.path, key, found)


def _bytes(descriptor: int, start: int, size: int) -> bytes:
    found = os.pread(descriptor, size, start)
    if 0 < len(found) < size:  # One call reads at most 2 GB.
        found += _bytes(descriptor, start + len(found), size - len(found))
    return found
