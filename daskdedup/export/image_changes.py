"""Whether a folder's images are still the ones that a run read."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import pyarrow as pa

from daskdedup.embedding.store import Store, attributes
from daskdedup.formats.changes import has_changed
from daskdedup.formats.media.encoded import FILE_HASH, Encoded, fingerprint
from daskdedup.ingest.file_hashes import kept_hashes
from daskdedup.results.result import Result
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import MANIFEST


def first_edited(result: Result, paths: Iterable[str]) -> str | None:
    """Of each row's file, the first that was written after the run and has other bytes now."""
    hashes = (one for some in image_hashes(result) for one in some.to_pylist())
    for path, then in zip(paths, chain(hashes, repeat(None)), strict=False):
        if modified_since(result, [path]) and then != _hash(path):
            return path
    return None


def image_hashes(result: Result) -> Iterator[pa.Array]:
    """The hashes of the rows' files, some at a time; none unless the run or its store has them."""
    if kept := kept_hashes(result.root, result.manifest.columns):
        for part in kept.parts:
            yield from part.between(0, part.rows).chunks
    else:
        yield from _store_hashes(result)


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


def _hash(path: str) -> int:
    with Encoded(path, path).opened("an image") as file:
        return fingerprint(file)[0]


def modified_since(result: Result, paths: Iterable[str]) -> str | None:
    """The first local file written after the run finished: for files that it has no stamp of."""
    if not result.root.local:
        return None
    finished = os.stat(result.root.locate(MANIFEST)).st_mtime_ns
    for path in paths:
        with contextlib.suppress(OSError):
            if os.stat(path).st_mtime_ns > finished:
                return path
    return None
