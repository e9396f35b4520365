"""The records of a run over a folder of images or clips."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from daskdedup.embedding.store import Store, attributes
from daskdedup.export.originals import image_folder, image_hashes, image_places, modified_since
from daskdedup.formats.changes import has_changed
from daskdedup.formats.media.encoded import FILE_HASH, fingerprint
from daskdedup.formats.media.folder import FolderPart
from daskdedup.formats.parts import reading
from daskdedup.formats.records import Media
from daskdedup.results.result import Result
from daskdedup.store.folder import Folder
from daskdedup.training.records.shards import changed


class FolderRecords:
    """Each file's columns and bytes. Those are held against the hash that the run took of them."""

    def __init__(self, result: Result, root: str, media: Media | None) -> None:
        listing = image_folder(root, media).listing
        assert listing is not None
        self._result, self._listing = result, listing
        self._kind = media.kind if media else "image"
        self._places = image_places(result, listing)
        part = FolderPart(listing)
        (self._columns,) = part.records(0, part.rows, part.schema.names)
        hashes = list(image_hashes(result)) or list(_store_hashes(result))
        self._hashes = pa.chunked_array(hashes, pa.int64()).combine_chunks()

    def read(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        places = rows if self._places is None else self._places[rows].tolist()
        records = self._columns.take(pa.array(places, pa.int64())).to_pylist()
        return [
            record | {self._kind: self._content(row, self._listing.path(place))}
            for record, row, place in zip(records, rows, places, strict=True)
        ]

    def _content(self, row: int, path: str) -> bytes:
        with reading(path, "file"), open(path, "rb") as file:
            content = file.read()
        then = self._hashes[row].as_py() if row < len(self._hashes) else None
        if then is None:
            same = not modified_since(self._result, [path])
        else:
            same = then == fingerprint(io.BytesIO(content))[0]
        if not same:
            raise changed(path)
        return content


def _store_hashes(result: Result) -> Iterator[pa.Array]:
    """Those in the embedding store that the run read, if it read one that is still as it was."""
    read = result.manifest.source.files
    if len(read) != 1 or not (facts := attributes(root := Folder(read[0].path))):
        return
    if has_changed(read[0], zarr=True, by_stamp=True):
        return
    store = Store(root, **facts["arrays"])
    if FILE_HASH in store.columns and store.rows == result.layout.rows:
        for hashes in store.array(FILE_HASH).rows(0, store.rows):
            yield pa.array(hashes, mask=hashes == 0)
