"""Arrow IPC files and streams, which Feather and Hugging Face's `save_to_disk` write."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa

from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.formats.tables.columnar import ColumnarPart, described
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


def _batches(path: str, groups: range, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
    with _opened(path) as reader:
        for stored in _stored(reader, groups.start):
            batch = stored.select(list(names))
            batch.validate()
            for piece in map(partial(batch.slice, length=size), range(0, len(batch), size)):
                # Offsets come straight from the file, and a damaged one would point anywhere.
                piece.validate(full=True)
                yield piece


def open_table(path: str) -> ColumnarPart:
    with _opened(path) as reader:
        cuts = (0, *accumulate(len(batch) for batch in _stored(reader)))
        # Passing over a stream's batches is cheap only where it is mapped.
        seekable = not is_url(path) or isinstance(reader, pa.ipc.RecordBatchFileReader)
        return described(path, cuts[-1], cuts[:-1] if seekable else (0,), reader.schema, _batches)
