"""Delta, Hudi and Iceberg tables, whose folders also hold the files of deleted rows."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.files import Found
from daskdedup.formats.parts import reading
from daskdedup.formats.registry import format_of
from daskdedup.paths import absolute

_COMMIT = re.compile(r"([0-9]{20})\.json")
_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint(?:\.[0-9]{10}\.([0-9]{10}))?\.parquet")
_METADATA = re.compile(r"v?([0-9]+)(?:-[0-9a-f-]+)?\.metadata\.json")
# Delta's features under which a live file's rows, or the names of its columns, are not the table's.
_MAPPING, _MASKS = "delta.columnMapping.mode", "deletionVector"
_CHECKPOINT_COLUMNS = ["add.path", f"add.{_MASKS}", "metaData.configuration", "sidecar"]


def live_files(given: str, found: Sequence[Found]) -> list[Found]:
    """The files found in a folder or by a glob, less those that their table no longer counts."""
    parquet = [one.path for one in found if format_of(one.path) == "tables.parquet"]
    folders = sorted({above for path in parquet for above in _possible_roots(given, path)})
    dead: set[str] = set()
    for root, names in zip(folders, files.each(files.names_in, folders), strict=True):
        if ".hoodie" in names:
            raise _unreadable(root, "a Hudi table, whose files hold old versions of its rows too")
        if "_delta_log" in names:
            live = _delta_files(root)
            dead.update(
                path for path in parquet if path.startswith(f"{root}/") and path not in live
            )
            # A part of the table may have been asked for.
            wanted = {path for path in live if path.startswith(f"{given}/")}
            if missing := sorted(wanted.difference(parquet)):
                raise InputError(f"{missing[0]} is missing, and {root}/_delta_log lists it")
        elif {"metadata", "data"}.issubset(names):
            _require_all_live(root)
    if not (left := [one for one in found if one.path not in dead]):
        raise InputError(f"{given} holds only files that their Delta table has deleted")
    return left


def _possible_roots(given: str, path: str) -> Iterator[str]:
    """The folders above a file, as far as the one that was named or the table that this is in."""
    while folder := path.rpartition("/")[0]:
        path, name = folder, folder.rpartition("/")[2]
        if "=" not in name:
            yield folder
            if name != "data" and f"{given}/".startswith(f"{folder}/"):
                return


def _unreadable(root: str, what: str) -> InputError:
    return InputError(
        f"{root} is {what}: write its rows to plain Parquet with the table's own library, "
        "or name each of the files to read"
    )


def _delta_files(root: str) -> set[str]:
    """The files of a Delta table's latest version."""
    live: dict[str, Any] = {}
    mapping = "none"
    with reading(f"{root}/_delta_log", "Delta log"):
        for actions in _delta_log(root):
            for gone in filter(None, (action.get("remove") for action in actions)):
                live.pop(gone["path"], None)
            for action in actions:
                if added := action.get("add"):
                    live[added["path"]] = added.get(_MASKS)
                if described := action.get("metaData"):
                    mapping = dict(described.get("configuration") or {}).get(_MAPPING, "none")
    if any(live.values()):
        raise _unreadable(root, "a Delta table that marks its deleted rows in deletion vectors")
    if mapping != "none":
        raise _unreadable(root, "a Delta table whose files have other names for its columns")
    paths = {absolute(unquote(p)) if "://" in p else f"{root}/{unquote(p)}" for p in live}
    if any(not path.startswith(f"{root}/") for path in paths):
        raise _unreadable(root, "a Delta table with files in other folders")
    return paths


def _delta_log(root: str) -> Iterator[list[dict[str, Any]]]:
    """The actions of the latest whole checkpoint, if there is one, and then of each commit."""
    import pyarrow.parquet as pq

    log = f"{root}/_delta_log"
    names = files.names_in(log)
    commits = {int(match[1]): match[0] for match in map(_COMMIT.fullmatch, names) if match}
    checkpoints: dict[tuple[int, int], list[str]] = {}
    for match in filter(None, map(_CHECKPOINT.fullmatch, names)):
        checkpoints.setdefault((int(match[1]), int(match[2] or 1)), []).append(match[0])
    start = max((key for key, own in checkpoints.items() if len(own) == key[1]), default=(-1, 0))
    later = range(start[0] + 1, max([start[0], *commits, 0]) + 1)
    if not all(version in commits for version in later):
        raise _unreadable(root, "a Delta table whose log has a gap, or a newer kind of checkpoint")
    for name in checkpoints.get(start, ()):
        with files.open_file(f"{log}/{name}") as file:
            actions = pq.ParquetFile(file).read(_CHECKPOINT_COLUMNS).to_pylist()
        if any(action.get("sidecar") for action in actions):
            raise _unreadable(root, "a Delta table with a newer kind of checkpoint")
        yield actions
    for version in later:
        with files.open_file(f"{log}/{commits[version]}") as file:
            yield [json.loads(line) for line in file.read().splitlines() if line.strip()]


def _require_all_live(root: str) -> None:
    """Refuse an Iceberg table, unless its latest snapshot counts every data file and no delete."""
    names = [name for name in files.names_in(f"{root}/metadata") if ".metadata.json" in name]
    if not names:
        return
    plain = {int(match[1]): match[0] for match in map(_METADATA.fullmatch, names) if match}
    summary: dict[str, str] = {}
    if len(plain) == len(names):
        path = f"{root}/metadata/{plain[max(plain)]}"
        with reading(path, "Iceberg metadata file"), files.open_file(path) as file:
            table = json.load(file)
            for snapshot in table.get("snapshots") or ():
                if snapshot["snapshot-id"] == table.get("current-snapshot-id"):
                    summary = snapshot.get("summary") or {}
    counted = summary.get("total-data-files"), summary.get("total-delete-files", "0")
    if counted != (str(len(files.expand(f"{root}/data", (".parquet",)))), "0"):
        raise _unreadable(root, "an Iceberg table, whose files may hold deleted rows too")
