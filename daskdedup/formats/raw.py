"""Telling raw input from embeddings by a quick look, which imports no reader."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice

from daskdedup.errors import InputError
from daskdedup.formats import files, images
from daskdedup.formats.registry import ARRAY_SUFFIXES, format_of
from daskdedup.formats.text.decoding import read_lines
from daskdedup.paths import is_url

_VECTOR_SUFFIXES = (".npy", *ARRAY_SUFFIXES, ".parquet", ".pq", ".arrow")
_LOOKED_AT = 200


def _names(folder: str, depth: int = 8) -> Iterator[str]:
    """The files under a folder, in lower case; its own come first."""
    inner = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    inner.append(entry.path)
                else:
                    yield entry.name.lower()
    except OSError:
        return
    for path in sorted(inner) if depth else ():
        yield from _names(path, depth - 1)


def is_image_folder(path: str, unless_vectors: bool = False) -> bool:
    """Whether a folder starts with at least as many images as files of records.

    A caption or a JSON file beside each image does not count. With `unless_vectors`, one file that
    may hold embeddings makes it no image folder.
    """
    names = [] if is_url(path) else list(islice(_names(path), _LOOKED_AT))
    if unless_vectors and any(n.endswith((*_VECTOR_SUFFIXES, *files.ZARR_MARKERS)) for n in names):
        return False
    found = sum(name.endswith(images.SUFFIXES) for name in names)
    records = [n for n in names if format_of(n) and not n.endswith((".txt", ".json"))]
    return found > 0 and found >= max(len(records), len(names) / 4)


def _is_prose(path: str) -> bool:
    """Whether a file is plain lines, the first of which is not a list of numbers."""
    if format_of(path) != "text.plain":
        return False
    try:
        line = next((line for _, line in read_lines(path)), "")
    except InputError:
        return False
    words = line.translate(str.maketrans("[](){},;", " " * 8)).split()
    return 2 * sum(any(c.isdigit() for c in word) for word in words) < len(words)


def looks_raw(paths: Sequence[str]) -> bool:
    """Whether paths hold images or lines of prose, which can be nothing but items to embed."""
    return all(_is_prose(path) or is_image_folder(path, unless_vectors=True) for path in paths)
