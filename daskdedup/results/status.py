"""The state of a run folder, finished or not: how far its stages are, and whether all is whole."""

import contextlib
from functools import partial
from typing import Any

import msgspec

from daskdedup.errors import DamageError, InputError
from daskdedup.execute.progress.record import Record
from daskdedup.formats.files import each
from daskdedup.paths import Path, absolute
from daskdedup.results.manifest import StageEntry, parse
from daskdedup.results.summary import summarise
from daskdedup.store import units
from daskdedup.store.folder import Folder
from daskdedup.store.lease import Owner, owner
from daskdedup.store.manifest import ATTEMPT, read_manifest, require_run


def status(folder: Path, verifying: bool) -> dict[str, Any]:
    """The finished result's summary, if there is one, with `state`, `stages` and `damaged`.

    `state` is "running" or "interrupted" while an attempt is unfinished, and `stages` are then
    that attempt's. `progress` is None unless it is running, and `damaged` unless `verifying`.
    An embedding store has a status only while it is being written.
    """
    root, damaged = Folder(absolute(folder)), []
    try:
        require_run(root)
    except InputError:
        with contextlib.suppress(OSError):
            if not verifying and (holder := owner(root)) and (live := _live(holder))["progress"]:
                return {"state": "running", **live, "stages": [], "damaged": None}
        raise
    holder = owner(root)
    attempt = root.read_json(ATTEMPT)
    try:
        manifest = parse(stored) if (stored := read_manifest(root)) else None
    except DamageError as error:
        if not verifying:
            raise
        manifest, damaged = None, [str(error)]
    finished = manifest.stages if manifest else []
    begun = msgspec.convert(attempt["stages"] if attempt else [], list[StageEntry])
    if verifying:
        damaged += [fault for stage in finished for fault in _verify(root, stage, finished=True)]
        rest = [stage for stage in begun if stage not in finished]
        damaged += [fault for stage in rest for fault in _verify(root, stage, finished=False)]
    return {
        "state": "running" if holder else "complete" if manifest and not attempt else "interrupted",
        **_live(holder),
        **(summarise(manifest) if manifest else {}),
        "stages": [
            {"name": stage.name, "done": len(units.marked(root / stage.path)), "units": stage.units}
            for stage in begun or finished
        ],
        "damaged": damaged if verifying else None,
    }


def _live(holder: Owner | None) -> dict[str, Any]:
    """Who is running, and how far it has come, if its release says so in a way that we know."""
    progress = None
    if holder is not None:
        with contextlib.suppress(msgspec.ValidationError):
            progress = msgspec.to_builtins(msgspec.convert(holder.progress, Record))
    return {"owner": holder and holder.name, "progress": progress}


def _verify(root: Folder, stage: StageEntry, finished: bool) -> list[str]:
    """Read every chunk of a stage, or of its finished units, and describe the damage."""
    folder = root / stage.path
    numbers = range(stage.units) if finished else sorted(units.marked(folder))
    faults = units.check_metadata(folder, stage.metadata) if numbers or finished else []
    for _, errors in each(partial(units.check, folder), numbers):
        faults += errors
    return [str(fault) for fault in faults]
