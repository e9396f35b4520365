"""Telling raw input from embeddings by a quick look, which imports no reader."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.media_names import TORCHVISION, is_entry, is_hidden_folder, kind_of
from daskdedup.formats.registry import ARRAY_SUFFIXES, format_by_name, format_of
from daskdedup.formats.text.decoding import read_lines
from daskdedup.paths import is_url

_VECTOR_SUFFIXES = (".npy", *ARRAY_SUFFIXES, ".parquet", ".pq", ".arrow")
_LOOKED_AT = 200
# More numbers in a row than a table of labels, times and sizes has.
_VECTOR = re.compile(r"(?:[\s,;\[]+-?[0-9][0-9.eE+-]*){8}")


def _paths(folder: str, depth: int = 8) -> Iterator[str]:
    """The files under a folder; its own come first."""
    inner = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or is_hidden_folder(entry.name):
                    continue
                if entry.is_dir():
                    inner.append(entry.path)
                else:
                    yield entry.path
    except OSError:
        return
    for path in sorted(inner) if depth else ():
        yield from _paths(path, depth - 1)


def folder_media(path: str, unless_vectors: bool = False) -> str | None:
    """Whether a folder is one of "image" or "video" files, judging by its first files.

    A caption or a JSON file beside each does not count against that. With `unless_vectors`, one
    file that may hold embeddings does.
    """
    paths = [] if is_url(path) else list(islice(_paths(path), _LOOKED_AT))
    names = [os.path.basename(one).lower() for one in paths]
    if unless_vectors and any(n.endswith((*_VECTOR_SUFFIXES, *files.ZARR_MARKERS)) for n in names):
        return None
    records = [p for p in paths if format_by_name(p) and not p.lower().endswith((".txt", ".json"))]
    kinds, least = list(map(kind_of, names)), max(1, len(records), len(names) / 4)
    kind = next((kind for kind in ("image", "video") if kinds.count(kind) >= least), None)
    # Release 0.1.0 read the vectors in such a folder, as it knew only torchvision's images.
    if kind and unless_vectors and sum(name.endswith(TORCHVISION) for name in names) < least:
        return None if any(_VECTOR.search(line) for p in records for line in _lines(p, 2)) else kind
    return kind


def _lines(path: str, count: int) -> list[str]:
    try:
        return [line for _, line in islice(read_lines(path), count)]
    except InputError:
        return []


def _is_prose(path: str) -> bool:
    """Whether a file starts with a path and a label, or is plain lines that are not numbers."""
    if format_of(path) not in ("text.plain", "text.csv"):
        return False
    if is_entry(line := "".join(_lines(path, 1))):
        return True
    if format_of(path) == "text.csv":
        return False
    words = line.translate(str.maketrans("[](){},;", " " * 8)).split()
    return 2 * sum(any(c.isdigit() for c in word) for word in words) < len(words)


def looks_raw(paths: Sequence[str]) -> bool:
    """Whether paths hold images, clips or lines of prose, which can only be embedded."""
    return all(_is_prose(path) or folder_media(path, unless_vectors=True) for path in paths)
