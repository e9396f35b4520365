"""Which files of an input hold its vectors, and opening each by its format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from daskdedup.errors import InputError
from daskdedup.formats import files, registry
from daskdedup.formats.arrays import npy
from daskdedup.formats.arrays.parts import from_arrays, open_zarr
from daskdedup.formats.files import Found
from daskdedup.formats.folders import data_files
from daskdedup.formats.naming import NoVectorsError, folded, shown
from daskdedup.formats.parts import TablePart, VectorPart
from daskdedup.formats.registry import SUFFIXES, format_of, table_format

MEMMAP_SUFFIXES = (".dat", ".bin", ".raw", ".mmap", ".memmap")
# clip-retrieval's: the root, the kind of file and the shard's number.
_RETRIEVAL = re.compile(r"(.*)/(img_emb|text_emb|metadata)/\2_([0-9]+)\.(?:npy|parquet)")

Parts = tuple[VectorPart, TablePart | None]


@dataclass(frozen=True)
class Hints:
    """What the user said of the vectors: their column, and the shape of a memmap."""

    vectors: str | None = None
    dim: int | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Shard:
    found: Found
    #: The folder or glob in which it was found; None if the user named it.
    origin: str | None = None
    #: A file that holds its other columns.
    metadata: Found | None = None


def list_shards(path: str, hints: Hints, ids_file: str | None) -> list[Shard]:
    found = data_files(path, SUFFIXES + MEMMAP_SUFFIXES * bool(hints.dim), ids_file)
    if [one.path for one in found] == [path]:
        return [Shard(found[0])]
    roots: dict[str, dict[str, list[tuple[int, Found]]]] = {}
    for one in found:
        if (match := _RETRIEVAL.fullmatch(one.path)) and f"{match[1]}/".startswith(f"{path}/"):
            roots.setdefault(match[1], {}).setdefault(match[2], []).append((int(match[3]), one))
    if any(kinds.keys() - {"metadata"} for kinds in roots.values()):
        return [shard for root in roots for shard in _paired(root, roots[root], hints.vectors)]
    return [Shard(one, path) for one in found]


def _paired(
    root: str, kinds: dict[str, list[tuple[int, Found]]], wanted: str | None
) -> list[Shard]:
    """A clip-retrieval folder's shards of vectors, each with the metadata of its number."""
    choices = sorted(kinds.keys() - {"metadata"})
    if (kind := wanted or "".join(choices)) not in choices:
        problem = f'no "{wanted}"' if wanted else "no one clear set of vectors"
        raise InputError(f"{root} has {problem}: choose with vectors= (--vectors) from {choices}")
    every = sorted({n for name in (kind, "metadata") for n, _ in kinds.get(name, ())})
    gaps = [before + 1 for before, after in pairwise(every) if after != before + 1]
    for name in (kind, "metadata") if "metadata" in kinds else (kind,):
        numbers = [number for number, _ in kinds[name]]
        if missing := sorted({*every, *gaps}.difference(numbers)):
            raise InputError(f"{root}/{name} has a gap: shard {missing[0]} is missing")
        if len(numbers) > len(every):
            raise InputError(f"{root}/{name} has two files with the same shard number")
    metadata = dict(kinds.get("metadata", ()))
    return [Shard(one, metadata=metadata.get(number)) for number, one in kinds[kind]]


def open_shards(shards: Sequence[Shard], hints: Hints) -> list[tuple[Shard, Parts | None]]:
    """Each shard with its parts, None if it is empty. Files that only sit beside them are left out.

    Those are the files in a folder of a format in which no file has vectors.
    """

    def attempt(shard: Shard) -> Parts | NoVectorsError | None:
        if shard.origin is not None and len(shards) > 1 and files.is_empty(shard.found):
            return None
        try:
            return _open(shard, hints)
        except NoVectorsError as error:
            return error

    opened = list(zip(shards, files.each(attempt, shards), strict=True))
    holding = [shard for shard, parts in opened if isinstance(parts, tuple) and parts[0].rows]
    formats = {(shard.origin, _format(shard.found)) for shard in holding}
    origins = {origin for origin, _ in formats if origin is not None}
    for shard, parts in opened:
        beside = shard.origin in origins and (shard.origin, _format(shard.found)) not in formats
        if isinstance(parts, NoVectorsError) and not beside:
            raise parts
    _require_one_copy([shard.found for shard in holding if shard.origin is not None])
    sound = [(shard, parts) for shard, parts in opened if not isinstance(parts, NoVectorsError)]
    _require_same_columns([parts[0] for _, parts in sound if parts])
    return sound


def _require_same_columns(parts: Sequence[Any]) -> None:
    """Refuse tables that, each choosing alone, took other columns as vectors, or another order."""
    filled = [part for part in parts if part.rows and getattr(part, "chosen", ())]
    choices = {tuple(map(folded, part.chosen)): part for part in reversed(filled)}
    for part in filled if len(choices) > 1 else ():
        own = tuple(map(folded, part.chosen))
        every = {*own, *map(folded, part.schema.names)}
        for choice, other in choices.items():
            if choice != own and every.issuperset(choice):
                raise InputError(
                    f"{part.name} has its vectors in {shown(part.chosen)}, and {other.name} in "
                    f"{shown(other.chosen)}: name the columns with vectors= (--vectors)"
                )


def _format(found: Found) -> str:
    return "zarr" if found.zarr else format_of(found.path) or files.suffix(found.path)


def _require_one_copy(found: Sequence[Found]) -> None:
    """Refuse one name in two formats, whose rows would all be each other's duplicates."""
    stems: dict[str, str] = {}
    for one in found:
        suffix = files.suffix(one.path)
        if registry.is_only_packed(one.path):
            suffix = one.path[one.path.rindex(".") :]
        if suffix and (other := stems.setdefault(registry.stem(one.path), one.path)) != one.path:
            raise InputError(
                f"{other} and {one.path} may be two copies of the same rows: "
                f"name the files to read, as in *{suffix}"
            )


def _open(shard: Shard, hints: Hints) -> Parts:
    path, suffix = shard.found.path, files.suffix(shard.found.path)
    if shard.found.zarr:
        return open_zarr(path, hints.vectors)
    if format_of(path):
        table = table_format(path).open_vectors(path, hints.vectors, hints.dtype)
        return table, table
    if suffix in registry.ARRAY_SUFFIXES:
        return from_arrays(registry.open_arrays(path), hints.vectors, path)
    if hints.dim is not None and not npy.has_header(path):
        part = npy.open_memmap(path, hints.dim, hints.dtype or "float32")
    elif suffix == ".npy" or npy.has_header(path):
        part = npy.open_vectors(path)
    else:
        raise InputError(
            f"{path} is not of a known format ({files.listed(SUFFIXES)}). "
            "If it is a raw memmap, give its width with dim= (--dim)"
        )
    if shard.metadata is None:
        return part, None
    metadata = table_format(shard.metadata.path).open_table(shard.metadata.path)
    if metadata.rows != part.rows:
        raise InputError(
            f"{metadata.name} has {metadata.rows:,} rows, and {path} has {part.rows:,}"
        )
    return part, metadata
