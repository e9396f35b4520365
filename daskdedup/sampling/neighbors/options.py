"""What a plan of neighbour batches is made from: checked options, vectors and sets of rows."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskdedup.arguments import require_choice, to_numpy
from daskdedup.errors import InputError
from daskdedup.streams.checks import seed_number, vector, whole

MODES = ("cover", "anchors")


@dataclass(frozen=True)
class PlanOptions:
    """All that decides a plan, besides the vectors and the epoch. Stored plans hold these fields.

    `duplicates` is a digest of the sets that are kept apart.
    """

    rows: int
    batch_size: int
    candidates: int
    mode: str
    seed: int
    duplicates: str | None = None

    @property
    def batches(self) -> int:
        full, rest = divmod(self.rows, self.batch_size)
        return full + (rest > 0 and self.mode == "cover")


def plan_options(rows: Any, batch_size: Any, candidates: Any, mode: Any, seed: Any) -> PlanOptions:
    """Check the user's options for a plan, and fill in the defaults."""
    rows, batch_size = whole("the number of rows", rows, 1), whole("batch_size", batch_size, 1)
    candidates = whole("candidates", 2 * batch_size if candidates is None else candidates, 1)
    if candidates < batch_size:
        raise InputError(
            f"candidates is {candidates}, and a batch of {batch_size} is drawn from them: "
            f"give at least {batch_size}"
        )
    if require_choice("mode", mode, MODES, quoted=True) == "anchors" and rows < batch_size:
        raise InputError(
            f'{rows} rows give no batch of {batch_size}: lower batch_size, or use mode="cover"'
        )
    return PlanOptions(rows, batch_size, candidates, mode, seed_number(seed))


def as_vectors(given: Any) -> NDArray[Any]:
    """An array, tensor, Zarr or Dask array as a matrix. A .npy file is mapped, not read."""
    if isinstance(given, str | os.PathLike):
        try:
            given = np.lib.format.open_memmap(os.path.abspath(given), mode="r")
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot map {given} ({error}): give a .npy file or an array"
            ) from None
    given = to_numpy(given, "float" if "bfloat" in str(getattr(given, "dtype", "")) else None)
    try:
        array = given if isinstance(given, np.memmap) else np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"vectors do not form an array ({error}): give (rows, width)") from None
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
        raise InputError(
            f"vectors have shape {array.shape} and type {array.dtype}: "
            "give numbers of shape (rows, width)"
        )
    searchable = array.dtype.isnative and array.dtype.name in ("float16", "float32", "float64")
    if searchable and array.flags.c_contiguous:
        return array
    return np.ascontiguousarray(array, np.float32)


def as_sets(labels: Any) -> NDArray[np.int64]:
    """For each row, the first row with its label. A negative label puts a row in no set."""
    labels = vector("duplicates", labels)
    if labels.dtype.kind not in "iuUST":
        raise InputError(
            f"duplicates have type {labels.dtype}: give a run, or an integer or a string for each "
            "row, equal for rows to keep apart"
        )
    _, firsts, which = np.unique(labels, return_index=True, return_inverse=True)
    alone = labels < 0 if labels.dtype.kind == "i" else False
    return np.where(alone, np.arange(len(labels)), firsts[which]).astype(np.int64)


def linked_sets(duplicate_of: NDArray[np.int64]) -> NDArray[np.int64]:
    """The sets of rows that `duplicate_of` links, directly or through others; -1 is no link."""
    roots = np.where(duplicate_of < 0, np.arange(len(duplicate_of)), duplicate_of)
    for _ in range(len(roots).bit_length()):
        roots, before = roots[roots], roots
        if np.array_equal(roots, before):
            break
    return as_sets(roots)
