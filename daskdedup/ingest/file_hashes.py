"""The hash that a run keeps of each image or clip that it decoded."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from daskdedup.formats.media.encoded import FILE_HASH
from daskdedup.formats.parts import Chain, Over
from daskdedup.ingest.stored_columns import stored_names, with_all_stored
from daskdedup.store.folder import Folder
from daskdedup.store.records import TableEntry


@dataclass(frozen=True)
class Hashes(Over):
    def between(self, start: int, stop: int) -> pa.ChunkedArray:
        """Those rows' hashes, which are null where no file was decoded."""
        return pa.concat_tables(self.part.records(start, stop, [FILE_HASH]))[FILE_HASH]


def kept_hashes(root: Folder, entries: Sequence[TableEntry]) -> Chain[Hashes] | None:
    """Those of a finished run's last model. Release 0.1.0 kept none."""
    table = with_all_stored(None, root, [e for e in entries if FILE_HASH in stored_names(e)][-1:])
    return Chain(tuple(map(Hashes, table.chain.parts))) if table else None
