"""Build a weight table on disk with Dask, for weights that do not fit in memory."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask import compute, delayed
from distributed import Client, get_client

from daskdedup.atomic import building
from daskdedup.errors import InputError
from daskdedup.formats.arrays.remote_zarr import readable_store
from daskdedup.paths import absolute, is_url
from daskdedup.store import tables
from daskdedup.store.folder import tidy_parents, writing
from daskdedup.streams.checks import amounts, vector
from daskdedup.streams.weights import (
    BLOCK,
    Floats,
    Survey,
    WeightTable,
    combine,
    running_sum,
    survey_block,
    tabulate,
)

UNIT_BLOCKS = 64  # 32 MiB of float64 a task


def weight_table(
    weights: Any, folder: str | os.PathLike[str], *, client: Client | None = None
) -> WeightTable:
    """Write the table behind `streams.weighted` to `folder`, and return it, mapped.

    `weights` is a Zarr, Dask or NumPy array, a list, a tensor, or the path of a Zarr array or a
    .npy file. The work runs on `client`, else the current client, else Dask's threads; workers
    must see `folder`. A table of the same weights there is reused, and any other is refused.
    Draws and checkpoints are the same as from those weights in memory.
    """
    if is_url(path := absolute(folder, "folder")):
        raise InputError(f"{path} cannot be memory-mapped: give a folder on a file system")
    if not isinstance(client, Client | None):
        raise InputError(f"client is {client!r:.80}: give a dask.distributed Client")
    target = Path(path).resolve()
    existing = _existing(target)
    units, scheduler = _units(weights), client or _current_scheduler()

    def each(function: Callable[..., Any], *by_unit: Iterable[Any], **shared: Any) -> Any:
        task = partial(delayed(function, pure=False), **shared)
        starts = itertools.count(0, UNIT_BLOCKS * BLOCK)
        return compute(*map(task, units, starts, *by_unit), scheduler=scheduler)

    surveys = each(_survey)
    survey = combine([block for unit in surveys for block in unit])
    if existing is not None:
        return _matching(existing, survey, target)

    totals = each(_totals, exponent=survey.exponent)
    befores = list(itertools.accumulate(itertools.chain(*totals), initial=0.0))[::UNIT_BLOCKS]
    with (
        tidy_parents(str(target)),
        building(target, already_built=lambda: _existing(target) is not None) as path,
    ):
        new = Path(path)
        with writing(str(target)):
            new.mkdir(parents=True)
        tables.allocate_weight_table(new, survey.rows)
        each(_write, befores, map(_digests, surveys), folder=new, exponent=survey.exponent)
        tables.seal_weight_table(new, survey)
    return _matching(tables.open_weight_table(target), survey, target)


def _existing(target: Path) -> WeightTable | None:
    if (target / tables.WEIGHT_MANIFEST).exists():
        return tables.open_weight_table(target)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not a weight table: give a new or empty folder")
    return None


def _matching(table: WeightTable, survey: Survey, target: Path) -> WeightTable:
    if tabulate(table).survey != survey:
        raise InputError(f"{target} holds a table of other weights: remove it or give a new folder")
    return table


def _current_scheduler() -> Client | str:
    try:
        return get_client()
    except ValueError:
        return "threads"


def _units(weights: Any) -> list[Any]:
    """One delayed array for each unit of rows."""
    unit_rows = UNIT_BLOCKS * BLOCK
    if isinstance(weights, str | os.PathLike):
        location = os.fspath(weights)
        weights = _open(location)
        if isinstance(weights, np.ndarray) and weights.ndim == 1:
            read, location = delayed(_read_npy), os.path.abspath(location)
            return [read(location, at, at + unit_rows) for at in range(0, len(weights), unit_rows)]
    if not isinstance(weights, da.Array | zarr.Array):
        weights = vector("weights", weights)
    if weights.ndim != 1:
        raise InputError(f"weights have shape {weights.shape}: give one value a row")
    if isinstance(weights, np.ndarray):
        # Views: `da.from_array` would copy all of a mapped file.
        parts = (weights[at : at + unit_rows] for at in range(0, len(weights), unit_rows))
        return [delayed(part, name=f"weights-{uuid.uuid4().hex}") for part in parts]
    if isinstance(weights, zarr.Array):
        weights = da.from_array(weights, chunks=unit_rows, name=False, inline_array=True)
    if np.isnan(weights.size):
        raise InputError("weights have unknown chunk sizes: call compute_chunk_sizes() on them")
    return list(weights.rechunk(unit_rows).to_delayed()) if weights.size else []


def _open(location: str) -> Any:
    try:
        if location.endswith(".npy"):
            return np.lib.format.open_memmap(location, mode="r")
        store = readable_store(location) if is_url(location) else Path(location).resolve()
        return zarr.open_array(store, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read weights from {location} ({error}): give a Zarr array or a .npy file"
        ) from None


def _read_npy(location: str, start: int, stop: int) -> Any:
    return np.lib.format.open_memmap(location, mode="r")[start:stop]


def _blocks(unit: Any, start: int) -> Iterator[Floats]:
    for at in range(0, len(unit), BLOCK):
        yield amounts("weights", unit[at : at + BLOCK], start + at)


def _digests(surveys: Sequence[Survey]) -> str:
    return "".join(survey.fingerprint for survey in surveys)


def _survey(unit: Any, start: int) -> list[Survey]:
    return [survey_block(block) for block in _blocks(unit, start)]


def _totals(unit: Any, start: int, exponent: int) -> list[float]:
    return [float(running_sum(block, exponent)[-1]) for block in _blocks(unit, start)]


def _write(unit: Any, start: int, before: float, seen: str, folder: Path, exponent: int) -> None:
    if _digests(_survey(unit, start)) != seen:
        raise InputError(
            f"weights from row {start:,} on changed while the table was built: "
            "store them first, then build it again"
        )
    weights = amounts("weights", unit, start)
    tables.write_weights(folder, start, weights, running_sum(weights, exponent, before))
