"""Files of records, opened by suffix: Parquet, Arrow, JSON Lines, CSV, TSV and plain lines."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from daskdedup.errors import InputError
from daskdedup.formats import compression, files, text
from daskdedup.formats.files import Found
from daskdedup.formats.parts import Chain, Columns, TablePart, reading

if TYPE_CHECKING:
    from daskdedup.formats.tables.columnar import ColumnarPart
    from daskdedup.formats.tables.textual import Opened, TextPart

_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".txt", ".text"), "lines"),
}
# Parquet compresses itself, but pandas' manual names such a file `.parquet.gzip`.
SUFFIXES = tuple(
    suffix + packed
    for suffix, kind in _FORMATS.items()
    for packed in ("", *compression.SUFFIXES)
    if not packed or kind != "arrow"
)
# In a folder these are usually notes or settings, so each counts only if nothing before it does.
_LAST_RESORTS = ((".json",), (".txt", ".text"))
_NOTES = ("readme", "license", "licence", "notice", "changelog")
_DIGITS = re.compile(r"[0-9]+")
_LONGEST_STATE = 1 << 26


def format_of(path: str) -> str | None:
    """One of "parquet", "arrow", "jsonl", "csv" and "lines", by the file's suffix; or None."""
    return _FORMATS.get(text.suffix(path))


def data_files(path: str, suffixes: Sequence[str], without: str | None = None) -> list[Found]:
    """A file itself, or the files of a folder or glob that hold records, but for one."""
    found = files.expand(path, suffixes)
    if [one.path for one in found] == [path]:
        return found
    found = _as_saved([one for one in found if one.path != without] or found)

    def rank(one: Found) -> int:
        name = one.path.rpartition("/")[2].lower()
        if name.partition(".")[0] in _NOTES and text.suffix(name) in sum(_LAST_RESORTS, ()):
            return len(_LAST_RESORTS) + 1
        return next((n for n, last in enumerate(_LAST_RESORTS, 1) if name.endswith(last)), 0)

    if (best := min(map(rank, found), default=math.inf)) > len(_LAST_RESORTS):
        raise InputError(f"{path} holds notes, but no file of data")
    # `part-0.json` beside `part-1.json.gz` is a shard, unless it is `part-0.json.gz` unpacked.
    stems = {_stem(one.path) for one in found if rank(one) == best}
    series = {(_DIGITS.sub("0", stem), kind) for stem, kind in stems}

    def is_shard(one: Found) -> bool:
        stem, kind = _stem(one.path)
        return (stem, kind) not in stems and (_DIGITS.sub("0", stem), kind) in series

    return [one for one in found if rank(one) == best or is_shard(one)]


def _stem(path: str) -> tuple[str, str | None]:
    """A path without its suffixes, and its format."""
    return path[: path.lower().rindex(text.suffix(path))], format_of(path)


def _as_saved(found: list[Found]) -> list[Found]:
    """Of a Hugging Face dataset's folder, only the files that its state lists: no caches."""
    paths = {one.path for one in found}
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        if name == "dataset_dict.json" and len(splits := _listed(path, "splits")) > 1:
            raise InputError(
                f"{folder} has the splits {splits}: name one or more, as in {folder}/{splits[0]}"
            )
        if name == "state.json" and f"{folder}/dataset_info.json" in paths:
            with reading(path, "Hugging Face state file"):
                saved = [Found(f"{folder}/{e['filename']}") for e in _listed(path, "_data_files")]
            if missing := [one.path for one in saved if one.path not in paths]:
                raise InputError(f"{missing[0]} is missing, and {path} lists it")
            inside = [one.path.startswith(f"{folder}/") for one in found]
            others = [one for one, own in zip(found, inside, strict=True) if not own]
            at = inside.index(True)
            found = others[:at] + saved + others[at:]
    return found


def _listed(path: str, key: str) -> list[Any]:
    with reading(path, "Hugging Face state file"), files.open_file(path) as file:
        return list(json.loads(file.read(_LONGEST_STATE))[key])


def open_tables(paths: Sequence[str]) -> tuple[tuple[Found, ...], Columns]:
    """Open absolute paths, folders and globs as one table, with no need of vectors.

    The chain leaves out files with no rows. Plain lines are one column, `text`.
    """
    from daskdedup.formats.tables.textual import harmonised

    found = tuple(one for path in paths for one in data_files(path, SUFFIXES))
    identity = {"stamps": files.each(files.digest, found)}
    filled = [one.path for one in found if len(found) == 1 or not files.is_empty(one)]
    parts = [part for part in files.each(open_table, filled) if part.rows]
    return found, Columns(Chain(harmonised(parts)), identity)


def open_table(path: str) -> TablePart:
    from daskdedup.formats.tables.textual import scan

    return _columnar(path) or _scanned(path, scan)


def open_vectors(path: str, wanted: str | None) -> "ColumnarPart | TextPart":
    """A table with its vectors found."""
    from daskdedup.formats.tables.columnar import with_vectors

    if (part := _columnar(path)) is not None:
        return with_vectors(part, wanted)
    from daskdedup.formats.tables.textual import scan_vectors

    # Plain lines have one column, so there is nothing to choose.
    column = "text" if format_of(path) == "lines" else wanted
    return _scanned(path, lambda opened: scan_vectors(opened, column))


def _columnar(path: str) -> "ColumnarPart | None":
    if format_of(path) == "parquet":
        from daskdedup.formats.tables import parquet

        return parquet.open_table(path)
    from daskdedup.formats.tables import ipc

    return ipc.open_table(path) if format_of(path) == "arrow" else None


def _scanned(path: str, scan: "Callable[[Opened], TextPart]") -> "TextPart":
    from daskdedup.formats.tables import delimited, dialect, jsonl, plain

    kind = format_of(path)
    if kind is None:
        raise InputError(f"{path} is not of a known format ({', '.join(_FORMATS)})")
    if kind != "csv":
        return scan((jsonl if kind == "jsonl" else plain).open_records(path))
    try:
        return scan(dialect.open_records(path))
    except delimited.QuoteError:
        # Many TSV files quote nothing, and their quotes are part of the text.
        return scan(dialect.open_records(path, quoted=False))
