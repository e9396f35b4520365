"""Unpack a data set to a node's own disk, once, however many ranks ask."""

import contextlib
import errno
import glob
import json
import os
import re
import shutil
import socket
import uuid
from pathlib import Path
from typing import Any

from daskdedup.atomic import PARTIAL, building
from daskdedup.errors import DaskdedupError, InputError, warn
from daskdedup.formats.tars.archives import unpack
from daskdedup.locks import locked
from daskdedup.paths import absolute, is_url, require_path

# Written into the tree before it takes its name. It says which archive the tree came from.
_MARK = ".daskdedup-staged.json"
_JOB_FOLDERS = "/scratch/slurm_tmpdir"
_SUFFIX = r"(\.tar)?(\.(gz|bz2|xz|zst|tgz|tbz2?|txz))?$"


def stage_archive(
    archive: str | os.PathLike[str],
    target: str | os.PathLike[str] | None = None,
    *,
    subfolder: str | os.PathLike[str] = "",
) -> Path | None:
    """Unpack a tar file once on this node, and return the tree, or `subfolder` within it.

    Call it on every rank; it needs no launcher or process group. One caller unpacks while the
    others wait, and the tree appears whole or not at all. If that caller fails they raise its
    error, and if it is killed one of them takes over.

    As with `cp`, a new `target` becomes the tree, and an existing folder gets a tree named after
    the archive. The default is the SLURM job's scratch folder. With neither, nothing is unpacked
    and the result is None: read the data in place.
    """
    subfolder = require_path("subfolder", subfolder)
    if os.path.isabs(subfolder) or ".." in Path(subfolder).parts:
        raise InputError(f"subfolder is {subfolder!r}: give a path inside the archive")
    if target is None and (target := _job_folder()) is None:
        return None
    source, tree = _mounted(archive, "archive"), _mounted(target, "target")
    identity = _identity(source)
    if tree.is_dir() and not (tree / _MARK).exists():
        tree /= re.sub(_SUFFIX, "", source.name, count=1, flags=re.IGNORECASE) or "data"
        tree = tree.with_name(f"{tree.name}.unpacked") if tree == source else tree
    if not _is_staged(tree, source, identity):
        try:
            _stage(tree, source, identity)
        except OSError as error:
            raise _disk_error(error, source, tree) from None
    if not (tree / subfolder).is_dir():
        names = sorted(name for name in os.listdir(tree) if name != _MARK)
        raise InputError(f"{source} has no folder {subfolder!r}: it starts with {names[:5]}")
    return tree / subfolder


def _mounted(path: str | os.PathLike[str], name: str) -> Path:
    if is_url(resolved := absolute(path, name)):
        raise InputError(f"{resolved}: an archive and its target must be on mounted file systems")
    return Path(resolved)


def _job_folder() -> str | None:
    """SLURM itself names no such folder. These are the ways in which sites provide one."""
    if named := os.environ.get("SLURM_TMPDIR"):
        return named if os.path.isdir(named) else None
    if not (job := os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")):
        return None
    temporary = os.environ.get("TMPDIR", "")
    own = [temporary] if job in re.findall(r"\d+", temporary) else []
    return next(filter(os.path.isdir, [f"{_JOB_FOLDERS}/{job}", *own]), None)


def _identity(source: Path) -> dict[str, Any]:
    try:
        with open(source, "rb") as file:
            state = os.fstat(file.fileno())
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}: give the path of a tar file") from None
    return {"name": source.name, "size": state.st_size, "modified": state.st_mtime_ns}


def _is_staged(tree: Path, source: Path, identity: dict[str, Any]) -> bool:
    if not os.path.lexists(tree):
        return False
    try:
        if json.loads((tree / _MARK).read_text()) == identity:
            return True
        problem = f"holds another archive, or an older {source.name}"
    except (OSError, ValueError):
        problem = f"exists, and was not unpacked from {source.name} by stage_archive"
    # Never replaced: another job may be reading it, or it may be the user's own.
    raise InputError(f"{tree} {problem}: remove it, or give another target")


def _stage(tree: Path, source: Path, identity: dict[str, Any]) -> None:
    tree.parent.mkdir(parents=True, exist_ok=True)
    lock = tree.with_name(f".{tree.name}.lock")
    # A leader that fails leaves its error in the lock file, so that those who waited for it do not
    # each unpack as far again. A later call does try again.
    earlier = _failure(lock)
    with locked(str(lock)) as held:
        if _is_staged(tree, source, identity):
            return
        if (failure := _failure(lock)) and failure != earlier and failure["of"] == identity:
            raise (InputError if failure["input"] else DaskdedupError)(failure["message"])
        # A lock may not reach other hosts, so what they have begun is left alone.
        prefix = f".{tree.name}.{socket.gethostname()}."
        if held:
            for abandoned in tree.parent.glob(f"{glob.escape(prefix)}{'?' * 32}{PARTIAL}"):
                shutil.rmtree(abandoned, ignore_errors=True)
        else:
            warn(f"{tree.parent} has no file locks: each rank unpacks", UserWarning, stacklevel=3)
        try:
            _unpack_as(tree, f"{prefix}{uuid.uuid4().hex}{PARTIAL}", source, identity)
        except (InputError, OSError) as caught:
            error = _disk_error(caught, source, tree) if isinstance(caught, OSError) else caught
            failure = {
                "of": identity,
                "input": isinstance(error, InputError),
                "message": str(error),
            }
            with contextlib.suppress(OSError):
                lock.write_text(json.dumps({**failure, "attempt": uuid.uuid4().hex}))
            raise error from None


def _unpack_as(tree: Path, name: str, source: Path, identity: dict[str, Any]) -> None:
    with building(tree, name=name, already_built=lambda: _is_staged(tree, source, identity)) as new:
        os.mkdir(new)
        unpack(str(source), new)
        Path(new, _MARK).unlink(missing_ok=True)
        Path(new, _MARK).write_text(json.dumps(identity))


def _failure(lock: Path) -> Any:
    try:
        return json.loads(lock.read_text())
    except (OSError, ValueError):
        return None


def _disk_error(error: OSError, source: Path, tree: Path) -> DaskdedupError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = "make room, or give a target on a larger disk" if full else "give another target"
    return DaskdedupError(f"cannot unpack {source} to {tree} ({error.strerror}): {advice}")
