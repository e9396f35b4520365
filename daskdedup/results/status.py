"""The state of a run folder, finished or not: how far its stages are, and whether all is whole."""

from functools import partial
from typing import Any

import msgspec

from daskdedup.errors import DamageError
from daskdedup.formats.files import each
from daskdedup.paths import Path, absolute
from daskdedup.results.manifest import StageEntry, parse
from daskdedup.results.summary import summarise
from daskdedup.store import units
from daskdedup.store.folder import Folder
from daskdedup.store.lease import owner
from daskdedup.store.manifest import ATTEMPT, read_manifest, require_run


def status(folder: Path, verifying: bool) -> dict[str, Any]:
    """The finished result's summary, if there is one, with `state`, `stages` and `damaged`.

    `state` is "running" or "interrupted" while an attempt is unfinished, and `stages` are then
    that attempt's. `damaged` is None unless `verifying`.
    """
    root, damaged = Folder(absolute(folder)), []
    require_run(root)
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
        "owner": holder,
        **(summarise(manifest) if manifest else {}),
        "stages": [
            {"name": stage.name, "done": len(units.marked(root / stage.path)), "units": stage.units}
            for stage in begun or finished
        ],
        "damaged": damaged if verifying else None,
    }


def _verify(root: Folder, stage: StageEntry, finished: bool) -> list[str]:
    """Read every chunk of a stage, or of its finished units, and describe the damage."""
    folder = root / stage.path
    numbers = range(stage.units) if finished else sorted(units.marked(folder))
    faults = units.check_metadata(folder, stage.metadata) if numbers or finished else []
    for _, errors in each(partial(units.check, folder), numbers):
        faults += errors
    return [str(fault) for fault in faults]
