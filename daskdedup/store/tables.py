"""Tables behind streams: one-dimensional .npy files, mapped on first use."""

import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskdedup.errors import DamageError, InputError, newer_format
from daskdedup.paths import require_path
from daskdedup.streams.weights import Survey, Tabulated, WeightTable

WEIGHT_FORMAT = 1
WEIGHT_MANIFEST = "weight-table.json"
WEIGHT_FILES = ("weights.npy", "cumulative.npy")
_STORED = np.dtype("<f8")


@dataclass(frozen=True)
class MappedTable:
    """A one-dimensional .npy file that pickles as its path and is mapped when first read.

    `fingerprint` stands for the content: a stream over the table never reads it to hash it.
    """

    path: str
    fingerprint: str

    def __post_init__(self) -> None:
        # A loader worker or a later `chdir` must find the same file.
        object.__setattr__(self, "path", os.path.abspath(self.path))

    @cached_property
    def values(self) -> NDArray[Any]:
        """The file as a read-only array."""
        try:
            mapped = np.lib.format.open_memmap(self.path, mode="r")
        except FileNotFoundError:
            raise DamageError(f"{self.path} is missing: build the table again") from None
        except ValueError as error:
            raise DamageError(
                f"{self.path} is not a whole .npy file ({error}): remove it and build it again"
            ) from None
        if mapped.ndim != 1:
            raise DamageError(f"{self.path} has shape {mapped.shape}, a table has one dimension")
        # A plain view: indexing the memmap subclass costs a Python call each time.
        return np.asarray(mapped)

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.fingerprint)


def allocate_weight_table(folder: Path, rows: int) -> None:
    """Create a weight table's files at their full size, for `write_weights` to fill."""
    for name in WEIGHT_FILES:
        with open(folder / name, "wb") as file:
            header = {"descr": _STORED.str, "fortran_order": False, "shape": (rows,)}
            np.lib.format.write_array_header_1_0(file, header)
            file.truncate(file.tell() + rows * _STORED.itemsize)


def write_weights(folder: Path, start: int, weights: NDArray[Any], sums: NDArray[Any]) -> None:
    """Write rows from `start` on. Not through a map, where a full disk is a bus error."""
    for name, values in zip(WEIGHT_FILES, (weights, sums), strict=True):
        with open(folder / name, "r+b") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            file.seek(start * _STORED.itemsize, os.SEEK_CUR)
            file.write(values.astype(_STORED, copy=False).data)
            file.flush()
            os.fsync(file.fileno())


def seal_weight_table(folder: Path, survey: Survey) -> None:
    """Write the manifest, which makes the folder a weight table."""
    (folder / WEIGHT_MANIFEST).write_text(json.dumps({"format": WEIGHT_FORMAT, **asdict(survey)}))


def open_weight_table(folder: str | os.PathLike[str]) -> WeightTable:
    """The table that `weight_table` built in `folder`. It needs no scheduler."""
    path = os.path.expanduser(require_path("folder", folder))
    manifest = Path(path, WEIGHT_MANIFEST)
    try:
        fields = dict(json.loads(manifest.read_text()))
        version = int(fields.pop("format"))
        survey = Survey(**fields) if version <= WEIGHT_FORMAT else None
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{path} is not a weight table: build one with daskdedup.weight_table(weights, folder)"
        ) from None
    except (KeyError, TypeError, ValueError):
        raise DamageError(f"{manifest} is damaged: remove {path} and build it again") from None
    if survey is None:
        raise newer_format(path, version, WEIGHT_FORMAT)
    weights, sums = (MappedTable(str(Path(path, n)), survey.fingerprint) for n in WEIGHT_FILES)
    for table in weights, sums:
        if len(table) != survey.rows or table.values.dtype != _STORED:
            raise DamageError(
                f"{table.path} has {len(table):,} {table.values.dtype} values, not "
                f"{survey.rows:,} float64: remove {path} and build it again"
            )
    return WeightTable(Tabulated(weights, sums, survey))
