"""Writing a Parquet file that is like the ones that it is copied from."""

import base64
import contextlib
import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.errors import InputError
from daskdedup.formats.tables.copying import Metadata, Sink
from daskdedup.formats.tables.logical_types import (
    Logical,
    is_shape,
    logical_types,
    spelled,
    with_shapes,
)
from daskdedup.formats.tables.nesting import Keys
from daskdedup.formats.tables.parquet_file import ARROW_SCHEMA, File, opened
from daskdedup.formats.tables.picks import Loss

_WRITTEN_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZO": "SNAPPY", "UNKNOWN": "SNAPPY"}


@contextlib.contextmanager
def parquet_writer(
    paths: Sequence[str], out: IO[bytes], schema: pa.Schema, footer: Metadata
) -> Iterator[Sink]:
    """A writer with the files' compression, metadata and logical types."""
    each, stores_schema = {}, False
    for path in paths:
        with opened(path) as file:
            each[path] = logical_types(file)
            stores_schema |= ARROW_SCHEMA in (file.metadata.metadata or {})
    kinds = _common_types(each)
    times = [kind["isAdjustedToUTC"] for kind in kinds.values() if kind["Type"] == "Time"]
    stamps = {kind["Type"] for own in each.values() for kind in own.values()}
    stamps &= {"INT96", "Timestamp"}
    marked = with_shapes(schema, kinds)
    new = partial(
        pq.ParquetWriter,
        schema=marked,
        compression=_codec(paths[0]),
        # Arrow takes these two for all columns or for none.
        use_deprecated_int96_timestamps=stamps == {"INT96"},
        write_time_adjusted_to_utc=bool(times) and all(times),
        write_page_checksum=True,
        # Arrow would store the marked schema, and even where the files have none.
        store_schema=False,
    )
    metadata = {**(schema.metadata or {}), **footer}
    if notes := (schema.metadata or {}).get(b"pandas"):
        metadata[b"pandas"] = notes
    if stores_schema:
        metadata[ARROW_SCHEMA] = base64.b64encode(schema.serialize())
    new(trial := io.BytesIO()).close()
    losses = list(_changed(each, logical_types(File(trial))))
    with new(out) as writer:
        if metadata:
            writer.add_key_value_metadata(metadata)
        shaped = any(map(is_shape, kinds.values()))
        yield Sink(
            lambda table: writer.write_table(table.cast(marked) if shaped else table), losses
        )


def _common_types(each: dict[str, dict[Keys, Logical]]) -> dict[Keys, Logical]:
    """Each leaf's type in the first file that gives it one. Shapes must agree on their meaning."""
    found: dict[Keys, Logical] = {}
    for path, kinds in each.items():
        for keys, kind in kinds.items():
            if kind["Type"] == "None":
                continue
            if (first := found.setdefault(keys, kind)) != kind and is_shape(kind):
                raise InputError(
                    f'{path}: column "{".".join(keys)}" is {spelled(kind)}, and {spelled(first)} '
                    "in other files, so they cannot be one file: export to a folder"
                )
    return found


def _changed(each: dict[str, dict[Keys, Logical]], written: dict[Keys, Logical]) -> Iterator[Loss]:
    for path, kinds in each.items():
        for keys, kind in kinds.items():
            if kind["Type"] != "None" and (now := written.get(keys, {"Type": "None"})) != kind:
                yield Loss(
                    path,
                    f'column "{".".join(keys)}" keeps its values but not its Parquet type: '
                    f"{spelled(kind)} is written as {spelled(now)}",
                )


def _codec(path: str) -> str:
    """That of a file's largest column."""
    with opened(path) as file:
        if not file.num_row_groups or not file.metadata.num_columns:
            return "SNAPPY"
        first = file.metadata.row_group(0)
        chunks = map(first.column, range(first.num_columns))
        codec: str = max(chunks, key=lambda chunk: chunk.total_uncompressed_size).compression
    return _WRITTEN_CODECS.get(codec, codec)
