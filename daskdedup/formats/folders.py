"""Which files of a folder hold its data, and which are notes, settings or caches."""

import json
import math
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

from daskdedup.errors import InputError
from daskdedup.formats import compression, files, registry
from daskdedup.formats.files import Found
from daskdedup.formats.lakes import live_files
from daskdedup.formats.parts import reading
from daskdedup.formats.registry import TABLE_SUFFIXES, format_of

# In a folder these are usually notes or settings, so each counts only if nothing before it does.
_LAST_RESORTS = ((".json",), (".txt", ".text"))
_NOTES = ("readme", "license", "licence", "notice", "changelog")
_DIGITS = re.compile(r"[0-9]+")
_LONGEST_STATE = 1 << 26
# What `map`, `filter` and `shuffle` leave beside a Hugging Face dataset's own files.
_CACHE = re.compile(r"cache-[0-9a-f]{16}(_[0-9]+_of_[0-9]+)?\.arrow")


def data_files(
    path: str, suffixes: Sequence[str] = TABLE_SUFFIXES, without: str | None = None
) -> list[Found]:
    """A file itself, or the files of a folder or glob that hold records, but for one."""
    found = files.expand(path, (*suffixes, *compression.SUFFIXES))
    if [one.path for one in found] == [path]:
        return found
    found = [one for one in found if one.path != without] or found
    found = _as_saved(_without_strays(path, found, tuple(suffixes)))
    found = live_files(path, _without_caches(found))

    def rank(one: Found) -> int:
        name = _name(one).lower()
        if name.partition(".")[0] in _NOTES and files.suffix(name) in sum(_LAST_RESORTS, ()):
            return len(_LAST_RESORTS) + 1
        return next((n for n, last in enumerate(_LAST_RESORTS, 1) if name.endswith(last)), 0)

    if (best := min(map(rank, found), default=math.inf)) > len(_LAST_RESORTS):
        raise InputError(f"{path} holds notes, but no file of data")
    # `part-0.json` beside `part-1.json.gz` is a shard, unless it is `part-0.json.gz` unpacked.
    stems = {(registry.stem(one.path), format_of(one.path)) for one in found if rank(one) == best}
    series = {(_DIGITS.sub("0", stem), kind) for stem, kind in stems}

    def is_shard(one: Found) -> bool:
        stem, kind = registry.stem(one.path), format_of(one.path)
        return (stem, kind) not in stems and (_DIGITS.sub("0", stem), kind) in series

    return [one for one in found if rank(one) == best or is_shard(one)]


def _name(one: Found) -> str:
    return one.path.rpartition("/")[2]


def _without_caches(found: list[Found]) -> list[Found]:
    """Less the results of `map` and the like, where they lie beside a dataset's own files."""
    cached = {one.path.rpartition("/")[0] for one in found if _name(one) == "dataset_info.json"}

    def is_cache(one: Found) -> bool:
        folder, _, name = one.path.rpartition("/")
        return bool(_CACHE.fullmatch(name)) or (folder in cached and name.startswith("cache-"))

    arrows = [one for one in found if one.path.endswith(".arrow")]
    owners = {one.path.rpartition("/")[0] for one in arrows if not is_cache(one)}
    caches = {one for one in arrows if is_cache(one) and one.path.rpartition("/")[0] in owners}
    return [one for one in found if one not in caches]


def _without_strays(path: str, found: list[Found], suffixes: tuple[str, ...]) -> list[Found]:
    """Leave out the compressed files with no suffix of a format, unless they seem to be the data.

    They do if they are named like the other shards, if a glob asks for their suffix, or if all
    else is a smaller amount of .json and .txt files.
    """
    named = [one.path for one in found if one.zarr or one.path.lower().endswith(suffixes)]
    packed = [one.path for one in found if not one.zarr and registry.is_only_packed(one.path)]
    only_notes = all(name.lower().endswith(sum(_LAST_RESORTS, ())) for name in named)
    stems = set(map(registry.stem, named))
    series = {_DIGITS.sub("0", stem) for stem in stems}
    packed = [name for name in packed if registry.stem(name) not in stems]
    alike = [name for name in packed if _DIGITS.sub("0", registry.stem(name)) in series]
    asked = path.lower().endswith(compression.SUFFIXES)
    tried = packed if asked or only_notes else alike
    texts = list(compress(tried, files.each(format_of, tried)))
    if texts and named and only_notes and not alike and _bytes(texts) < _bytes(named):
        texts = []
    if not (wanted := {*named, *texts}):
        raise InputError(f"{path} holds no file of a known format ({files.listed(suffixes)})")
    return [one for one in found if one.path in wanted]


def _bytes(paths: Sequence[str]) -> int:
    return sum(files.each(files.size, paths))


def _as_saved(found: list[Found]) -> list[Found]:
    """Of a Hugging Face dataset's folder, only the files that its state lists: no caches."""
    paths = {one.path for one in found}
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        if name == "dataset_dict.json" and len(splits := _listed(path, "splits")) > 1:
            raise InputError(
                f"{folder} has the splits {splits}: name one or more, as in {folder}/{splits[0]}"
            )
        if name == "state.json" and f"{folder}/dataset_info.json" in paths:
            with reading(path, "Hugging Face state file"):
                saved = [Found(f"{folder}/{e['filename']}") for e in _listed(path, "_data_files")]
            if missing := [one.path for one in saved if one.path not in paths]:
                raise InputError(f"{missing[0]} is missing, and {path} lists it")
            inside = [one.path.startswith(f"{folder}/") for one in found]
            others = [one for one, own in zip(found, inside, strict=True) if not own]
            at = inside.index(True)
            found = others[:at] + saved + others[at:]
    return found


def _listed(path: str, key: str) -> list[Any]:
    with reading(path, "Hugging Face state file"), files.open_file(path) as file:
        return list(json.loads(file.read(_LONGEST_STATE))[key])
