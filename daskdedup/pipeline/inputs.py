"""What users give as a source and as the options of `embed`, checked and turned into values."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskdedup.arguments import column_names, listed, require_choice, require_whole
from daskdedup.embedding.models import IMAGE_COPIES
from daskdedup.errors import InputError
from daskdedup.formats.parts import WIDEST
from daskdedup.formats.records import Media
from daskdedup.formats.registry import format_by_name
from daskdedup.ingest.input import Input, Recipe, paths_or_array
from daskdedup.paths import Path, absolute, is_path, is_url
from daskdedup.pipeline.run import Run

# The precisions in which a model's vectors can be stored, and the ways to read a long text.
_DTYPES = ("float32", "float16")
_LONG = ("whole", "head")
_MOST_FRAMES = 256


def recipe(
    model: Any,
    text: str | Sequence[str] | None,
    long: str | None,
    roles: str | Sequence[str] | None,
    version: str | None,
    batch_size: int | None,
    dim: int | None,
    dtype: Any,
    image: str | None = None,
    video: str | None = None,
    frames: int | None = None,
) -> Recipe:
    named = {kind: name for kind, name in (("image", image), ("video", video)) if name is not None}
    if len(named) + bool(column_names("text", text)) > 1:
        raise InputError("give one of text, image and video: to use several, embed each in turn")
    for kind, name in named.items():
        if not isinstance(name, str):
            raise InputError(f"{kind} is {name!r:.80}: give the name of a column")
    if not (model is None or is_path(model) or callable(model)):
        raise InputError(f"model is {model!r:.80}: give a name, a folder or a callable")
    if batch_size is not None:
        batch_size = require_whole("batch_size", batch_size, 1, 1 << 20, bools=True)
    dtype = _DTYPES[0] if dtype is None else getattr(dtype, "__name__", str(dtype))
    return Recipe(
        model,
        tuple(column_names("text", text)),
        version,
        batch_size,
        dim=None if dim is None else require_whole("dim", dim, 1, WIDEST, bools=True),
        dtype=require_choice("dtype", dtype, _DTYPES),
        long=None if long is None else require_choice("long", long, _LONG),
        roles=None if roles is None else _roles(roles),
        media=next((Media(*pair) for pair in named.items()), None),
        frames=None if frames is None else require_whole("frames", frames, 1, _MOST_FRAMES),
        every=isinstance(model, str) and model == IMAGE_COPIES,
    )


def _roles(given: Any) -> tuple[str, ...]:
    named = listed(given)
    if all(isinstance(one, str) for one in named):
        roles = {role.strip().lower() for one in named for role in one.split(",")}
        if roles and all(roles):
            return tuple(sorted(roles))
    raise InputError(f'roles is {given!r:.80}: name the turns that count, as in "user,assistant"')


def raw_input(source: Any, as_items: bool = False) -> Input:
    """Records. With `as_items`, a list or a Hugging Face dataset is read an item at a time."""
    if paths := _paths(source.path if isinstance(source, Run) else source):
        return Input(paths, raw=True)
    hub = hasattr(source, "with_format") and hasattr(source, "num_rows")
    if hub and not isinstance(source, Mapping):
        # A transform makes other items than the columns hold.
        if not as_items and source.format["type"] != "custom":
            return Input((), source, raw=True, frame=True)
    elif is_frame(source):
        return Input((), source, raw=True, frame=True)
    elif hasattr(source, "npartitions") and hasattr(source, "to_frame"):
        return Input((), source.to_frame("text"), raw=True, frame=True)
    if isinstance(source, Mapping) or not all(
        hasattr(source, name) for name in ("__len__", "__getitem__")
    ):
        raise InputError(
            f"the source is a {type(source).__name__}: "
            "give paths, a data frame, or a dataset with a length and items by number"
        )
    ids, items = getattr(source, "ids", None), _items(source)
    table = None if as_items or not isinstance(items, list | tuple) else _table(items)
    return Input((), items if table is None else table, ids=ids, raw=True, frame=table is not None)


def items_input(source: Any, text: Sequence[str], ids: str | None, media: bool) -> Input:
    """Records as the function `embed` reads them, which numbers the items of a list or a dataset.

    Those are read as a table only where `text`, `ids` or `media` needs its columns.
    """
    first = source[0] if isinstance(source, list | tuple) and source else None
    # Chats and dotted paths are known only in tables.
    nested = isinstance(first, dict) and any(
        isinstance(first.get(name.partition(".")[0]), list | dict) for name in text
    )
    tabular = bool(text) and (hasattr(source, "with_format") or ids is not None or nested)
    given = raw_input(source, as_items=not tabular and not media)
    if given.paths or is_frame(source):
        return given
    if given.frame and hasattr(source, "with_format"):
        # A filter's `row` and `id` are the run's, whatever columns the dataset has.
        hidden = {"row", "id"}.intersection(source.column_names).difference([*text, ids])
        given = replace(given, data=source.remove_columns(list(hidden)))
    return replace(given, numbered=True)


def reference_of(given: Any, by_text: bool, on_invalid: str) -> Any:
    """A reference that is no run: its paths, its array, or the records that it holds in memory."""
    if by_text or _has_texts(given):
        records = raw_input(given)
        return records.paths or replace(records, ids=None, numbered=True, on_invalid=on_invalid)
    paths, data = paths_or_array(given)
    return paths or data


def _has_texts(given: Any) -> bool:
    """Whether it is a frame or a Hugging Face dataset that cannot pass for an array of numbers."""
    if hasattr(given, "select_dtypes") and is_frame(given):
        return len(given.select_dtypes(["number", "bool"]).columns) < len(given.columns)
    return hasattr(given, "with_format") and hasattr(given, "num_rows")


def is_frame(source: Any) -> bool:
    """Whether it is a frame of pandas, Dask, Polars or Arrow."""
    marks = ("iloc", "to_pylist", "to_arrow")
    return hasattr(source, "columns") and any(hasattr(type(source), name) for name in marks)


def _items(source: Any) -> Any:
    """The source with plain items by position, which a pandas or Arrow column does not give."""
    if hasattr(source, "iloc"):
        return [None if null else item for item, null in zip(source, source.isna(), strict=True)]
    return source.to_pylist() if hasattr(source, "to_pylist") else source


def _table(items: Sequence[Any]) -> Any:
    """Texts or dicts as an Arrow table; None for other items, or values that it cannot hold."""
    import pyarrow as pa

    try:
        if all(isinstance(item, str | None) for item in items):
            return pa.table({"text": pa.array(items, pa.large_string())})
        if all(isinstance(item, dict) for item in items):
            return pa.Table.from_struct_array(pa.array(items))
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    return None


def _paths(source: Any) -> tuple[str, ...]:
    """The source's paths; none if it is a dataset. A list of strings is what most of them are."""
    if is_path(source):
        return (absolute(source),)
    if not isinstance(source, list | tuple) or not all(map(is_path, source)):
        return ()
    head = source[:100]
    return tuple(map(absolute, source)) if 2 * sum(map(_names_files, head)) > len(head) else ()


def _names_files(value: Path) -> bool:
    if not isinstance(value, str) or os.path.exists(value):
        return True
    if value.split() != [value]:
        return False
    remote = is_url(value) and not value.startswith("http")
    return bool(format_by_name(value)) or remote or ("/" in value and glob.escape(value) != value)
