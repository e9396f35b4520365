"""The hashes of images' and clips' bytes, as items that an extension can compare."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT

from daskdedup.embedding.items import ItemPart, Row, Unreadable
from daskdedup.embedding.media.decoding import ahead
from daskdedup.formats.media.encoded import Encoded, UnreadableError, fingerprint
from daskdedup.formats.parts import Chain, Over
from daskdedup.ingest.file_hashes import kept_hashes
from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result

_NONE = Unreadable("it was not decoded")


@dataclass(frozen=True)
class _Read(Over):
    def items(self, rows: Array) -> Iterator[Row]:
        return ahead(_hash, (item for (item,) in self.part.items(rows)), CPU_COUNT)


def _hash(item: Encoded | None) -> Row:
    if item is None or item.hidden:
        return _NONE
    try:
        with item.opened("a file") as file:
            return [fingerprint(file)[0]]
    except UnreadableError:
        return _NONE


@dataclass(frozen=True)
class _Stored(Over):
    def items(self, rows: Array) -> Iterator[Row]:
        hashes = self.part.between(int(rows[0]), int(rows[-1]) + 1).to_pylist()
        return (_NONE if hashes[at] is None else [hashes[at]] for at in rows - rows[0])


def file_hashes(items: Chain[Any]) -> Chain[ItemPart]:
    return Chain(tuple(map(_Read, items.parts)))


def stored_hashes(result: Result) -> Chain[ItemPart] | None:
    kept = kept_hashes(result.root, result.manifest.columns)
    return Chain(tuple(map(_Stored, kept.parts))) if kept else None
