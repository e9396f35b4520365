"""Telling whether an input holds images or clips, and where."""

import contextlib
import os
from collections.abc import Sequence

from daskdedup.errors import InputError
from daskdedup.formats import files, lists, tars
from daskdedup.formats.folders import data_files
from daskdedup.formats.media import columns
from daskdedup.formats.media_names import kind_of
from daskdedup.formats.parts import TablePart
from daskdedup.formats.raw import folder_media
from daskdedup.formats.records import Media
from daskdedup.formats.registry import SUFFIXES, format_of, table_format
from daskdedup.formats.table_files import is_list, open_table
from daskdedup.formats.tars.webdataset import expand_ranges, read_samples
from daskdedup.formats.text.format import TextFormat
from daskdedup.paths import is_url

_NOTES = (".json", ".txt")


def tars_in(paths: Sequence[str]) -> list[str]:
    """The tars that paths name, if they hold no other data than what img2dataset leaves beside."""
    ranged = (p for one in paths for p in ([one] if os.path.exists(one) else expand_ranges(one)))
    found = []
    with contextlib.suppress(InputError):
        found = [one.path for p in ranged for one in files.expand(p, (*tars.SUFFIXES, *SUFFIXES))]
    shards = list(filter(tars.is_tar, found))
    beside = {f"{files.stem(shard)}.parquet" for shard in shards}
    others = (path for path in found if not tars.is_tar(path) and path not in beside)
    return shards if all(path.endswith(_NOTES) for path in others) else []


def media_of(part: TablePart) -> Media | None:
    """A table's one clear column of images or clips."""
    names = part.schema.names
    if tars.KEY in names and (kinds := [kind for kind in ("video", "image") if kind in names]):
        return Media(kinds[0], kinds[0])
    fields = [part.schema.field(lists.PATH)] if lists.is_listed(part) else part.schema
    possible = [f.name for f in fields if columns.could_hold(f.type) and names.count(f.name) < 2]
    sample = {name: columns.first_cells(part, name) for name in possible}
    if (found := columns.clear_column(sample, part.name)) is None and lists.names_files(part):
        raise _not_found(part.name, sample[lists.PATH][0])
    return found


def _not_found(file: str, path: str) -> InputError:
    kind = kind_of(path)
    advice = (
        f'which are fetched only if you give {kind}="{lists.PATH}" (--{kind} {lists.PATH})'
        if is_url(path)
        else "which are neither in its folder nor in the current one: start from the folder "
        "where its paths do"
    )
    return InputError(
        f"{file} lists files such as {path!r:.200}, {advice}. To compare the lines themselves, "
        "name their column with text= (--text)"
    )


def media_in(paths: Sequence[str]) -> Media | None:
    """The images or clips in an input, by a look at its first records."""
    if kind := folder_media(paths[0]):
        return Media(kind)
    if shards := tars_in(paths):
        with contextlib.closing(read_samples(shards[0])) as samples:
            first = (sample for sample, _ in zip(samples, range(columns.SAMPLE_ROWS), strict=False))
            kinds = {kind_of(f".{extension}") for sample in first for extension in sample.files}
        return next((Media(kind, kind) for kind in ("video", "image") if kind in kinds), None)
    try:
        path = next(one.path for one in data_files(paths[0]) if not files.is_empty(one))
        if not format_of(path):
            return None
        if not isinstance(form := table_format(path), TextFormat) or is_list(path):
            part, sample = open_table(path), None
        else:
            sample = form.first_cells(path, columns.SAMPLE_ROWS)
    except (InputError, StopIteration):  # Whatever reads the input will say what is wrong.
        return None
    if sample is not None:
        return columns.clear_column(sample, path)
    return media_of(part) if part.rows else None
