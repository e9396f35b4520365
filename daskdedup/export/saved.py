"""The files that make an exported folder one that Hugging Face's `load_from_disk` opens."""

import json
import posixpath
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import xxhash

from daskdedup.formats import files
from daskdedup.formats.parts import reading
from daskdedup.formats.registry import format_of
from daskdedup.store.folder import Folder

_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
# They count the source's rows and bytes.
_STALE = ("splits", "dataset_size", "size_in_bytes")
_FLOATS = {pa.float32(): "float32", pa.float64(): "float64"}


def describe_saved(built: Folder, sources: Mapping[str, str], digest: str) -> None:
    """Describe each folder of `built` whose files came from one that `save_to_disk` wrote.

    `sources` has each new file's source, by its name. `digest` changes with the chosen rows.
    """
    folders: dict[tuple[str, str], set[str]] = {}
    for name, path in sources.items():
        if format_of(path) == "tables.ipc":
            place = posixpath.dirname(name), posixpath.dirname(path)
            folders.setdefault(place, set()).add(posixpath.basename(name))
    splits: dict[tuple[str, str], set[str]] = {}
    for (inside, source), names in folders.items():
        if _describe(built / inside if inside else built, source, names, digest) and inside:
            above = posixpath.dirname(inside), posixpath.dirname(source)
            splits.setdefault(above, set()).add(posixpath.basename(inside))
    for (inside, source), names in splits.items():
        if listed := [one for one in _read(source, _SPLITS).get("splits", ()) if one in names]:
            _write(built / inside if inside else built, _SPLITS, {"splits": listed})


def _describe(folder: Folder, source: str, names: set[str], digest: str) -> bool:
    if not (info := _read(source, _INFO)):
        return False
    state = _read(source, _STATE)
    if not (listed := [one for one in state.get("_data_files", ()) if one["filename"] in names]):
        return False
    # The library finds its caches by the fingerprint, so other rows must have another.
    fingerprint = xxhash.xxh3_64_hexdigest(f"{state.get('_fingerprint')} {digest}".encode())
    _write(folder, _STATE, state | {"_data_files": listed, "_fingerprint": fingerprint})
    if features := info.get("features"):
        with files.open_file(folder.locate(listed[0]["filename"])) as file:
            added = [one for one in pa.ipc.open_stream(file).schema if one.name not in features]
        for one in added:
            features[one.name] = {"dtype": _FLOATS.get(one.type, str(one.type)), "_type": "Value"}
    _write(folder, _INFO, {key: value for key, value in info.items() if key not in _STALE})
    return True


def _read(folder: str, name: str) -> dict[str, Any]:
    """What a file holds; nothing, if there is no such file."""
    with reading(path := f"{folder}/{name}", "Hugging Face state file"):
        try:
            with files.open_file(path) as file:
                return dict(json.load(file))
        except FileNotFoundError:
            return {}


def _write(folder: Folder, name: str, content: dict[str, Any]) -> None:
    with folder.create(name) as file:
        file.write(json.dumps(content, indent=2).encode())
