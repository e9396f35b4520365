"""The public `read` and `embed`, which turn their arguments into a pipeline's input."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from daskdedup.arguments import column_names, require_choice, require_whole
from daskdedup.embedding.job import DTYPES
from daskdedup.errors import InputError
from daskdedup.formats.parts import WIDEST
from daskdedup.formats.registry import format_of
from daskdedup.ingest.input import ON_INVALID, Input, paths_or_array
from daskdedup.kernels.arrays import Array
from daskdedup.paths import Path, absolute, is_path, is_url
from daskdedup.pipeline.chain import Pipeline

Ids = str | Sequence[int] | Sequence[str] | Array | None


def read(
    source: Any,
    *,
    vectors: str | None = None,
    ids: Ids = None,
    ids_file: Path | None = None,
    dim: int | None = None,
    dtype: Any = None,
    on_invalid: str = "error",
) -> Pipeline:
    """Start a pipeline from embeddings. Nothing is opened until it runs.

    `source` is a file, folder, glob or fsspec URL, a list of them, or a NumPy, Dask or Zarr
    array. `vectors` names the column that holds the embeddings, where that is not clear. `ids`
    names a column or gives the ids themselves; `ids_file` holds one a line, or is a .npy file.
    `dim` and `dtype` (float32 if left out) describe a memmap that has no header.
    Rows that are NaN, infinite, zero or null are an "error", or are never compared and
    `on_invalid` says whether to "drop" or "keep" them.
    """
    paths, data = paths_or_array(source)
    file = _ids_file(ids, ids_file, on_invalid)
    return Pipeline(Input(paths, data, vectors, ids, file, on_invalid, dim, dtype))


def embed(
    source: Any,
    model: Path | Callable[..., Any] | None = None,
    *,
    text: str | Sequence[str] | None = None,
    ids: Ids = None,
    ids_file: Path | None = None,
    version: str | None = None,
    batch_size: int | None = None,
    dim: int | None = None,
    dtype: Any = None,
    on_invalid: str = "error",
) -> Pipeline:
    """Start a pipeline from texts or images, which the workers embed when it runs.

    `source` is an image folder; files, folders or globs of Parquet, JSON Lines, CSV or plain
    lines; or a map-style dataset, such as a list of texts. `text` names the columns to embed.
    Several are embedded apart, made unit length and joined.

    `model` is the name or folder of a sentence-transformers or transformers model; texts and
    images each have a default. It can also be a callable that turns a list of items into a 2-D
    array, a torch module, or a class whose instance is either, which each worker makes once.
    A callable or a dataset is embedded again on every run, unless `version` says that it has not
    changed.

    The model is tried on one item in this process to learn its width, unless `dim` gives that.
    `dtype` is "float32" or "float16". An unreadable image and a null text are invalid rows. The
    other keywords are those of `read`.
    """
    paths = _paths(source)
    if not paths:
        if isinstance(source, Mapping) or not all(
            hasattr(source, name) for name in ("__len__", "__getitem__")
        ):
            raise InputError(
                f"the source is a {type(source).__name__}: "
                "give paths, or a dataset with a length and items by number"
            )
        if ids is None and ids_file is None:
            ids = getattr(source, "ids", None)
    if not (model is None or is_path(model) or callable(model)):
        raise InputError(f"model is {model!r:.80}: give a name, a folder or a callable")
    if batch_size is not None:
        batch_size = require_whole("batch_size", batch_size, 1, 1 << 20, bools=True)
    dim = None if dim is None else require_whole("dim", dim, 1, WIDEST, bools=True)
    dtype = DTYPES[0] if dtype is None else getattr(dtype, "__name__", str(dtype))
    require_choice("dtype", dtype, DTYPES)
    given = Input(
        paths,
        text=tuple(column_names("text", text)),
        data=None if paths else _dataset(source),
        ids=ids,
        ids_file=_ids_file(ids, ids_file, on_invalid),
        on_invalid=on_invalid,
        dim=dim,
        dtype=dtype,
        raw=True,
        model=model,
        version=version,
        batch_size=batch_size,
    )
    return Pipeline(given)


def _dataset(source: Any) -> Any:
    """The source with plain items by position, which a pandas or Arrow column does not give."""
    pandas, arrow = hasattr(source, "iloc"), hasattr(source, "to_pylist")
    if (pandas or arrow) and hasattr(source, "columns"):
        raise InputError(
            f"the source is a {type(source).__name__}: give its column of texts, or write it to "
            "Parquet and give that file, whose other columns can then be used too"
        )
    if pandas:
        return [None if null else item for item, null in zip(source, source.isna(), strict=True)]
    return source.to_pylist() if arrow else source


def _ids_file(ids: Ids, ids_file: Path | None, on_invalid: str) -> str | None:
    require_choice("on_invalid", on_invalid, ON_INVALID)
    if ids is not None and ids_file is not None:
        raise InputError("give ids or an ids file, not both")
    return None if ids_file is None else absolute(ids_file, "ids_file")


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
    return format_of(value) is not None or remote or ("/" in value and glob.escape(value) != value)
