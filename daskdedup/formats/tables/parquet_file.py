"""Opening a Parquet file, with its pages checked and a unit for its INT96 times."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.paths import is_url

#: The key under which Arrow stores its own schema in the footer.
ARROW_SCHEMA = b"ARROW:schema"
_BUFFER_BYTES = 1 << 20


class File(pq.ParquetFile):  # type: ignore[misc]
    """Reads INT96 times in microseconds, unless it is given another unit."""

    def __init__(self, source: Any, unit: str = "us", metadata: Any = None):
        self._source = source
        super().__init__(
            source,
            metadata=metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit=unit,
            page_checksum_verification=True,
        )

    def in_nanoseconds(self) -> "File":
        return File(self._source, "ns", self.metadata)

    def schema_with(self, nanoseconds: frozenset[str]) -> pa.Schema:
        """The schema if those columns are read in nanoseconds."""
        schema = self.schema_arrow
        for at, field in enumerate(self.in_nanoseconds().schema_arrow if nanoseconds else ()):
            schema = schema.set(at, field) if field.name in nanoseconds else schema
        return schema


@contextlib.contextmanager
def opened(path: str) -> Iterator[File]:
    with reading(path, "Parquet file"), open_file(path) if is_url(path) else pa.OSFile(path) as f:
        yield File(f)
