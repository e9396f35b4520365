"""The top of a run folder: its format, its finished result, and the attempt under way."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

import xxhash
from crc32c import crc32c

from daskdedup.atomic import is_partial
from daskdedup.errors import DamageError, InputError, newer_format
from daskdedup.store.arrays import METADATA, group_metadata
from daskdedup.store.folder import Folder
from daskdedup.store.lease import LEASES, holds_only_leases

FORMAT = 1
MANIFEST = "manifest.json"
ATTEMPT = "attempt.json"
STAGES = "stages"
REPORT = "report.html"
#: How every release ends that page's title, which tells it from a file of the user's.
REPORT_TITLE = "deduplication report"
_HEAD_BYTES = 4096
# Both say whose the folder is, so that damage to one does not disown it.
_GROUPS = METADATA, f"{STAGES}/{METADATA}"


def fingerprint(*values: Any) -> str:
    """A short hash of values that JSON can hold, by which stages and results are known."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())[:20]


def _format(root: Folder) -> int | None:
    """The folder's format version, or None if it is not a run folder.

    It is the highest that any file gives: a later release marks the groups as it begins, while the
    manifest is still the earlier result's.
    """
    versions = []
    for name, path in ((MANIFEST, ()), *((group, ("attributes",)) for group in _GROUPS)):
        value = root.read_json(name)
        with contextlib.suppress(TypeError, KeyError):
            for key in path:
                value = value[key]
            if isinstance(version := value["daskdedup_format"], int):
                versions.append(version)
    if versions and max(versions) > FORMAT:
        raise newer_format(root.path, max(versions), FORMAT)
    return max(versions, default=None)


def is_run(folder: Folder) -> bool:
    """Whether a path is a run folder, of any format. It may be a file or a glob instead."""
    with contextlib.suppress(OSError, KeyError, TypeError):
        return "daskdedup_format" in folder.read_json(METADATA)["attributes"]
    return False


def require_run(root: Folder) -> None:
    if _format(root) is None:
        raise InputError(f"{root.path} is not a daskdedup run folder")


def require_usable(
    root: Folder, kind: str = "run", mark: Callable[[Folder], object] = _format
) -> bool:
    """Refuse a folder that holds something else. True if it is of this kind already.

    `mark` gives None for a folder that is not.
    """
    try:
        names = [name for name in root.names() if not is_partial(name)]
    except NotADirectoryError:
        raise InputError(f"{root.path} is a file: give a folder for the {kind}") from None
    if names == [LEASES] and holds_only_leases(root):
        return False
    if names and mark(root) is None:
        raise InputError(
            f'{root.path} holds something else, such as "{names[0]}": '
            f"give a new or empty folder, or that of an earlier {kind}"
        )
    return bool(names)


def claim(root: Folder) -> None:
    """Make the folder a Zarr group that says whose it is."""
    metadata = group_metadata(daskdedup_format=FORMAT)
    for name in _GROUPS:
        if root.read_json(name) != metadata:
            root.write_json(name, metadata)


def unclaim_if_empty(root: Folder) -> None:
    """Undo `claim` for a folder in which nothing was kept."""
    ours = {METADATA, STAGES, ATTEMPT}
    if set(root.names()) <= ours and (root / STAGES).names() in ([], [METADATA]):
        for name in (ATTEMPT, STAGES, METADATA):
            root.remove(name)
        root.remove_if_empty()


def read_manifest(root: Folder) -> dict[str, Any] | None:
    """The finished result's description, or None if there is none yet."""
    require_run(root)
    if MANIFEST not in root.names():
        return None
    manifest = root.read_json(MANIFEST)
    if not isinstance(manifest, dict) or manifest.pop("checksum", None) != _checksum(manifest):
        raise DamageError(
            f"{root.locate(MANIFEST)} is damaged; run the same command again to rebuild it"
        )
    return manifest


def _checksum(manifest: dict[str, Any]) -> int:
    """Of the content, whatever its spacing."""
    return crc32c(json.dumps(manifest).encode())


def commit(root: Folder, manifest: dict[str, Any]) -> None:
    """Make a result the folder's own in one step, then delete every stage that it does not use."""
    manifest = {"daskdedup_format": FORMAT, **manifest}
    _remove_stale_report(root, manifest)
    root.write_json(MANIFEST, {**manifest, "checksum": _checksum(manifest)})
    root.remove(ATTEMPT)
    used = {stage["path"] for stage in manifest["stages"]}
    for name in (root / STAGES).names():
        if name != METADATA and f"{STAGES}/{name}" not in used:
            root.remove(f"{STAGES}/{name}")


def _remove_stale_report(root: Folder, manifest: dict[str, Any]) -> None:
    """Delete our page, unless the result that it shows differs from this one only in its times."""

    def told(one: dict[str, Any]) -> str:
        return fingerprint(
            one | {"checksum": 0, "summary": one.get("summary", {}) | {"seconds": 0}}
        )

    if REPORT not in root.names():
        return
    if isinstance(before := root.read_json(MANIFEST), dict) and told(before) == told(manifest):
        return
    with contextlib.suppress(OSError):
        if f": {REPORT_TITLE}</title>".encode() in bytes(root.read(REPORT, 0, _HEAD_BYTES)):
            root.remove(REPORT)
