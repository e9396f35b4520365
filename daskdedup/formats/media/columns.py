"""A table's column of images or clips: their bytes, Hugging Face's structs, or their paths."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import naming
from daskdedup.formats.media.encoded import Encoded
from daskdedup.formats.media_names import is_hidden, kind_of
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.parts import Over, TablePart
from daskdedup.formats.records import Media
from daskdedup.formats.tables import arrow
from daskdedup.formats.tars import KEY
from daskdedup.kernels.arrays import Array
from daskdedup.paths import is_url

#: The first rows, by which a column is judged.
SAMPLE_ROWS = 16


@dataclass(frozen=True)
class MediaColumn(Over):
    """One file's column, as items. Relative paths start from `base`."""

    column: str
    base: str

    def items(self, rows: Array) -> Iterator[list[Encoded | None]]:
        names = [self.column, *[KEY] * (KEY in self.part.schema.names)]
        for run in _runs(self.cuts, rows):
            at = int(run[0])
            for table in self.part.records(at, int(run[-1]) + 1, names):
                low, high = np.searchsorted(run, [at, at + len(table)])
                for row in run[low:high].tolist():
                    yield [self._encoded(row, *(cell[row - at].as_py() for cell in table.columns))]
                at += len(table)

    def _encoded(self, row: int, cell: Any, key: Any = None) -> Encoded | None:
        if not (content := _content(cell)):
            return None
        if isinstance(content, str):
            path = _located(content, self.base)
            return Encoded(f"{path} ({self._named(row, key)})", path)
        return Encoded(self._named(row, key), content, is_hidden(f"{key}"))

    def _named(self, row: int, key: Any) -> str:
        return super().where(row) if key is None else f"{self.name}: sample {key}"

    def where(self, row: int) -> str:
        keys = self.part.records(row, row + 1, [KEY]) if KEY in self.part.schema.names else ()
        return self._named(row, next((table[KEY][0].as_py() for table in keys), None))

    def paths(self) -> Iterator[str]:
        """The files outside the table that it names."""
        kind = self.part.schema.field(self.column).type
        if not _holds_bytes(kind) or pa.types.is_struct(kind):
            found = (item and item.content for (item,) in self.items(np.arange(self.rows)))
            yield from (content for content in found if isinstance(content, str))


def _runs(cuts: Sequence[int] | None, rows: Array) -> list[Array]:
    """Rows in runs that are each read straight through."""
    starts = rows if cuts is None else np.array(cuts)[np.searchsorted(cuts, rows, "right") - 1]
    return np.split(rows, np.flatnonzero(starts[1:] > rows[:-1] + 1) + 1)


def _content(cell: Any) -> bytes | str | None:
    content = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes | str) else None


def _located(path: str, base: str) -> str:
    path = os.path.expanduser(path.removeprefix("file://"))
    return path if is_url(path) else posixpath.join(base, path)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(one.name == "bytes" and _holds_bytes(one.type) for one in kind)
    return bool(arrow.plain_type(kind) == pa.large_binary())


def could_hold(kind: pa.DataType) -> bool:
    named = pa.types.is_struct(kind) and any(one.name == "path" for one in kind)
    return named or _holds_bytes(kind) or arrow.plain_type(kind) == pa.large_string()


def as_media(part: TablePart, media: Media) -> MediaColumn:
    assert media.column is not None
    part, name = with_column(part, media.column)
    if not could_hold(kind := part.schema.field(name).type) and kind != pa.null():
        raise InputError(
            f'{part.name}: column "{name}" holds {kind}, not {media.kind}s or their paths'
        )
    return MediaColumn(part, name, media.base or _folder_of(part))


def _folder_of(part: Any) -> str:
    while hasattr(part, "part"):
        part = part.part
    return str(posixpath.dirname(part.name))


def first_cells(part: TablePart, name: str) -> list[Any]:
    part, name = with_column(part, name)
    tables = part.records(0, min(part.rows, SAMPLE_ROWS), [name])
    return [cell for table in tables for cell in _values(table[0])]


def _values(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except UnicodeError:  # Parquet does not check that its strings are UTF-8.
        return []


def find_base(cells: Sequence[Any], file: str) -> str | None:
    """The current folder, if relative paths start from there and not from their table's folder."""
    paths, beside = [one for one in map(_content, cells) if isinstance(one, str)], _beside(file)
    if beside is None:
        return os.getcwd()
    theirs, here = (sum(_exists(path, base) for path in paths) for base in (beside, os.getcwd()))
    return os.getcwd() if here > theirs and not is_url(beside) else None


def _beside(file: str) -> str | None:
    return posixpath.dirname(file) if is_url(file) or os.path.isabs(file) else None


def _exists(path: str, base: str) -> bool:
    """A file in an object store is taken to be there. One on the web is never fetched unasked."""
    path = _located(path, base)
    return not path.startswith(("http:", "https:")) if is_url(path) else os.path.isfile(path)


def _kind(cell: Any, file: str) -> str | None:
    import filetype

    if isinstance(content := _content(cell), bytes):
        return "image" if filetype.is_image(content) else filetype.is_video(content) and "video"
    kind = content and kind_of(content)
    return kind if content and kind and _exists_near(content, file) else None


def _exists_near(path: str, file: str) -> bool:
    return any(_exists(path, base) for base in (_beside(file), os.getcwd()) if base)


def clear_column(sample: dict[str, list[Any]], file: str) -> Media | None:
    """The one column of images or clips among the first cells of a file's columns, if any."""
    found = {}
    for name, cells in sample.items():
        kinds = [_kind(cell, file) for cell in cells if _content(cell)]
        for kind in ("image", "video"):
            if 2 * kinds.count(kind) >= max(1, len(kinds)):
                found[name] = kind
    inside = [n for n in found if any(isinstance(_content(cell), bytes) for cell in sample[n])]
    names = inside or list(found)
    # One file may be named twice, as an id beside a path.
    if len(names) > 1 and all(sample[name] == sample[names[0]] for name in names):
        names = names[-1:]
    usual = [name for name in names if naming.folded(name) in ("image", "video", "path")]
    if len(names) > 1 and len(names := usual if len(usual) == 1 else names) > 1:
        raise InputError(
            f"{file} has several columns of images or clips, {naming.shown(names)}: "
            "choose one with image= or video= (--image, --video)"
        )
    return Media(found[names[0]], names[0]) if names else None
