"""Telling raw input from embeddings by a quick look, which imports no reader."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.media_names import is_entry, is_hidden_folder, kind_of
from daskdedup.formats.registry import ARRAY_SUFFIXES, format_by_name, format_of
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
                if entry.name.startswith(".") or is_hidden_folder(entry.name):
                    continue
                if entry.is_dir():
                    inner.append(entry.path)
                else:
                    yield entry.name.lower()
    except OSError:
        return
    for path in sorted(inner) if depth else ():
        yield from _names(path, depth - 1)


def folder_media(path: str, unless_vectors: bool = False) -> str | None:
    """Whether a folder is one of "image" or "video" files, judging by its first files.

    A caption or a JSON file beside each does not count against that. With `unless_vectors`, one
    file that may hold embeddings does.
    """
    names = [] if is_url(path) else list(islice(_names(path), _LOOKED_AT))
    if unless_vectors and any(n.endswith((*_VECTOR_SUFFIXES, *files.ZARR_MARKERS)) for n in names):
        return None
    kinds = list(map(kind_of, names))
    records = [n for n in names if format_by_name(n) and not n.endswith((".txt", ".json"))]
    least = max(1, len(records), len(names) / 4)
    return next((kind for kind in ("image", "video") if kinds.count(kind) >= least), None)


def _is_prose(path: str) -> bool:
    """Whether a file starts with a path and a label, or is plain lines that are not numbers."""
    if format_of(path) not in ("text.plain", "text.csv"):
        return False
    try:
        line = next((line for _, line in read_lines(path)), "")
    except InputError:
        return False
    if is_entry(line):
        return True
    if format_of(path) == "text.csv":
        return False
    words = line.translate(str.maketrans("[](){},;", " " * 8)).split()
    return 2 * sum(any(c.isdigit() for c in word) for word in words) < len(words)


def looks_raw(paths: Sequence[str]) -> bool:
    """Whether paths hold images, clips or lines of prose, which can only be embedded."""
    return all(_is_prose(path) or folder_media(path, unless_vectors=True) for path in paths)
