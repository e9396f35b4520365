"""Arrow IPC files and streams, which Feather and Hugging Face's `save_to_disk` write."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import IO, Any

import pyarrow as pa

from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.formats.tables.columnar import ColumnarFormat, ColumnarPart, described
from daskdedup.formats.tables.nesting import Keys
from daskdedup.paths import is_url

_FILE_MAGIC = b"ARROW1"


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    with (
        reading(path, "Arrow file"),
        open_file(path) if is_url(path) else pa.memory_map(path) as f,
    ):
        indexed = f.read(len(_FILE_MAGIC)) == _FILE_MAGIC
        f.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        yield (pa.ipc.open_file if indexed else pa.ipc.open_stream)(f, options=options)


def _stored(reader: Any, first: int = 0) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(first, reader.num_record_batches))
    return islice(reader, first, None)


def _batches(path: str, groups: range, keys: Sequence[Keys], size: int) -> Iterator[pa.RecordBatch]:
    with _opened(path) as reader:
        for stored in _stored(reader, groups.start):
            batch = stored.select(list(dict.fromkeys(one[0] for one in keys)))
            batch.validate()
            for piece in map(partial(batch.slice, length=size), range(0, len(batch), size)):
                # Offsets come straight from the file, and a damaged one would point anywhere.
                piece.validate(full=True)
                yield piece


def _open_part(path: str) -> ColumnarPart:
    with _opened(path) as reader:
        cuts = (0, *accumulate(len(batch) for batch in _stored(reader)))
        # Passing over a stream's batches is cheap only where it is mapped.
        seekable = not is_url(path) or isinstance(reader, pa.ipc.RecordBatchFileReader)
        return described(path, cuts[-1], cuts[:-1] if seekable else (0,), reader.schema, _batches)


def _whole(path: str) -> Iterator[tuple[pa.RecordBatch, bool]]:
    with _opened(path) as reader:
        yield from ((batch, True) for batch in _stored(reader))


def _writer(path: str, out: IO[bytes], added: Sequence[pa.Field]) -> tuple[Any, pa.Schema]:
    with _opened(path) as reader:
        schema = pa.schema([*reader.schema, *added], reader.schema.metadata)
    indexed = isinstance(reader, pa.ipc.RecordBatchFileReader)
    return (pa.ipc.new_file if indexed else pa.ipc.new_stream)(out, schema), schema


FORMAT = ColumnarFormat(_open_part, _whole, _writer)
