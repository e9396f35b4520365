"""The records of a run over a folder of images or clips."""

import io
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from daskdedup.export.image_changes import image_hashes, modified_since
from daskdedup.export.originals import image_folder, image_places
from daskdedup.formats.media.encoded import fingerprint
from daskdedup.formats.media.folder import FolderPart
from daskdedup.formats.parts import reading
from daskdedup.formats.records import Media
from daskdedup.results.result import Result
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
        self._hashes = pa.chunked_array(list(image_hashes(result)), pa.int64()).combine_chunks()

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
