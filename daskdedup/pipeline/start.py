"""The public `read`, `records` and `embed`, which turn their arguments into a pipeline's input."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from daskdedup.arguments import column_names, require_choice
from daskdedup.errors import InputError
from daskdedup.ingest.input import ON_INVALID, Input, paths_or_array
from daskdedup.kernels.arrays import Array
from daskdedup.paths import Path, absolute
from daskdedup.pipeline.chain import Pipeline
from daskdedup.pipeline.inputs import items_input, raw_input
from daskdedup.pipeline.run import Run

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
    array. It can also be a finished run, whose last `dedup` a new one then replaces.

    `vectors` names the column that holds the embeddings, where that is not clear. `ids`
    names a column or gives the ids themselves; `ids_file` holds one a line, or is a .npy file.
    `dim` and `dtype` (float32 if left out) describe a memmap that has no header.
    Rows that are NaN, infinite, zero or null are an "error", or are never compared and
    `on_invalid` says whether to "drop" or "keep" them.
    """
    paths, data = paths_or_array(source.path if isinstance(source, Run) else source)
    file = _ids_file(ids, ids_file, on_invalid)
    return Pipeline(Input(paths, data, vectors, ids, file, on_invalid, dim, dtype))


def records(
    source: Any, *, ids: Ids = None, ids_file: Path | None = None, on_invalid: str = "error"
) -> Pipeline:
    """Start a pipeline from records that have no vectors yet. `Pipeline.embed` gives them some.

    `source` is files, folders or globs of Parquet, Arrow, JSON, CSV, plain lines or WebDataset
    tars; a folder of images or clips; a pandas, Dask, Polars or Arrow frame; a Hugging Face
    dataset; a list of texts or of dicts; or any map-style dataset. The keywords are those of
    `read`.
    """
    return Pipeline(_with_ids(raw_input(source), ids, ids_file, on_invalid))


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
    long: str | None = None,
    roles: str | Sequence[str] | None = None,
    image: str | None = None,
    video: str | None = None,
    frames: int | None = None,
) -> Pipeline:
    """Start a pipeline from texts, images or clips: a short form of `records(source).embed(model)`.

    A list or a Hugging Face dataset has no ids here, unless `ids` gives some.
    """
    # A function of the user's gets a dataset's own items, unless a column is named.
    features = (
        source.features if hasattr(source, "with_format") and not (text or callable(model)) else {}
    )
    media = bool(image or video) or any(hasattr(one, "decode") for one in (features or {}).values())
    named = column_names("text", text), ids if isinstance(ids, str) else None
    given = items_input(source, *named, media)
    return Pipeline(_with_ids(given, ids, ids_file, on_invalid)).embed(
        model,
        text=text,
        long=long,
        roles=roles,
        version=version,
        batch_size=batch_size,
        dim=dim,
        dtype=dtype,
        image=image,
        video=video,
        frames=frames,
    )


def _with_ids(given: Input, ids: Ids, ids_file: Path | None, on_invalid: str) -> Input:
    """Without any that are named, a dataset keeps its own."""
    file = _ids_file(ids, ids_file, on_invalid)
    own = given.ids if ids is None and file is None else ids
    return replace(given, ids=own, ids_file=file, on_invalid=on_invalid)


def _ids_file(ids: Ids, ids_file: Path | None, on_invalid: str) -> str | None:
    require_choice("on_invalid", on_invalid, ON_INVALID)
    if ids is not None and ids_file is not None:
        raise InputError("give ids or an ids file, not both")
    return None if ids_file is None else absolute(ids_file, "ids_file")
