"""The state of a run folder, finished or not."""

from dataclasses import asdict
from typing import Any

from daskdedup.errors import DamageError
from daskdedup.paths import Path, absolute
from daskdedup.results.result import Result
from daskdedup.results.summary import summarise
from daskdedup.results.verify import stage_status, verify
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
        manifest = read_manifest(root)
    except DamageError as error:
        if not verifying:
            raise
        manifest, damaged = None, [str(error)]
    finished = manifest["stages"] if manifest else []
    begun = attempt["stages"] if attempt else []
    if verifying:
        damaged += [fault for stage in finished for fault in verify(root, stage, finished=True)]
        rest = [stage for stage in begun if stage not in finished]
        damaged += [fault for stage in rest for fault in verify(root, stage, finished=False)]
    return {
        "state": "running" if holder else "complete" if manifest and not attempt else "interrupted",
        "owner": holder,
        **(summarise(Result(root, manifest)) if manifest else {}),
        "stages": [asdict(stage_status(root, stage)) for stage in begun or finished],
        "damaged": damaged if verifying else None,
    }
