"""Arrow IPC files and streams, which Feather and Hugging Face's `save_to_disk` write."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import IO, Any

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.formats.tables.columnar import ColumnarFormat, ColumnarPart, described
from daskdedup.formats.tables.copying import Metadata, Sink, Whole
from daskdedup.formats.tables.nesting import Keys
from daskdedup.formats.tables.picks import Loss
from daskdedup.paths import is_url

_FILE_MAGIC = b"ARROW1"
_NO_FOOTER = "a stream cannot hold the metadata in the other files' footers: export to a folder"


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


def _checked(path: str) -> Iterator[tuple[pa.RecordBatch, bool]]:
    with _opened(path) as reader:
        for batch in _stored(reader):
            batch.validate(full=True)
            yield batch, True


def _whole(path: str) -> Whole:
    with _opened(path) as reader:
        rows, footer = sum(map(len, _stored(reader))), getattr(reader, "metadata", None)
        return Whole(path, rows, reader.schema, partial(_checked, path), footer or {})


@contextlib.contextmanager
def _writer(
    paths: Sequence[str], out: IO[bytes], schema: pa.Schema, footer: Metadata
) -> Iterator[Sink]:
    with _opened(paths[0]) as reader:
        indexed = isinstance(reader, pa.ipc.RecordBatchFileReader)
    if not indexed:
        with pa.ipc.new_stream(out, schema) as writer:
            losses = [Loss(paths[0], _NO_FOOTER)] if footer else []
            yield Sink(writer.write_table, losses)
        return
    options, before = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True), list[pa.Table]()

    def write(table: pa.Table) -> None:
        """In a file, each batch's dictionaries must go on from those of the batch before."""
        if len(paths) > 1:
            # Some dictionaries cannot be unified, and need not be if they are equal.
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                start = before or [_with_dictionaries(table.slice(0, 0), paths)]
                table = pa.concat_tables([*start, table]).unify_dictionaries()
            before[:] = [table.slice(len(table) - 1, 0)]
        try:
            writer.write_table(table)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{paths[0]} and the other files cannot be one file ({error}): export to a folder"
            ) from None

    with pa.ipc.new_file(out, schema, options=options, metadata=footer or None) as writer:
        yield Sink(write)


def _with_dictionaries(empty: pa.Table, paths: Sequence[str]) -> pa.Table:
    """A table with no rows, given the first dictionaries: Arrow cannot add to an empty one."""
    for at, field in enumerate(empty.schema):
        if not pa.types.is_dictionary(field.type):
            continue
        columns = (batch[field.name] for path in paths for batch, _ in _checked(path) if batch)
        filled = (one[:0] for one in columns if one.type == field.type and len(one.dictionary))
        empty = empty.set_column(at, field, next(filled, empty.column(at)))
    return empty


FORMAT = ColumnarFormat(_open_part, lambda paths: list(map(_whole, paths)), _writer)
