"""`read`, where a pipeline starts."""

from collections.abc import Sequence
from typing import Any

from daskdedup.errors import InputError
from daskdedup.formats.files import resolve
from daskdedup.formats.source import is_path
from daskdedup.kernels.arrays import Array
from daskdedup.pipeline.opening import ON_INVALID, Input
from daskdedup.pipeline.verbs import Path, Pipeline
from daskdedup.stages.options import require_choice


def read(
    source: Any,
    *,
    vectors: str | None = None,
    ids: str | Sequence[int] | Sequence[str] | Array | None = None,
    ids_file: Path | None = None,
    on_invalid: str = "error",
) -> Pipeline:
    """Start a pipeline from embeddings. Nothing is opened until it runs.

    `source` is a file, folder, glob or fsspec URL, a list of them, or a NumPy, Dask or Zarr
    array. `vectors` names the column that holds the embeddings, where that is not clear. `ids`
    names a column or gives the ids themselves; `ids_file` holds one a line, or is a .npy file.
    Rows that are NaN, infinite, zero or null are an "error", or are never compared and
    `on_invalid` says whether to "drop" or "keep" them.
    """
    require_choice("on_invalid", on_invalid, ON_INVALID)
    if ids is not None and ids_file is not None:
        raise InputError("give ids or an ids file, not both")
    if is_path(source):
        source = [source]
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("the list of inputs is empty")
        source = tuple(map(resolve, source)) if all(map(is_path, source)) else list(source)
    file = None if ids_file is None else resolve(ids_file)
    return Pipeline(Input(source, vectors, ids, file, on_invalid))
