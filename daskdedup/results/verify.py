"""How far a run's stages are, and whether what they wrote is whole."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from daskdedup.store import units
from daskdedup.store.folder import Folder

_THREADS = 8


@dataclass(frozen=True)
class StageStatus:
    name: str
    done: int
    units: int


def stage_status(root: Folder, stage: dict[str, Any]) -> StageStatus:
    """`stage` is an entry of the manifest, or of the attempt under way."""
    return StageStatus(stage["name"], len(units.marked(root / stage["path"])), stage["units"])


def verify(root: Folder, stage: dict[str, Any], finished: bool) -> list[str]:
    """Read every chunk of a stage, or of its finished units, and describe the damage."""
    folder = root / stage["path"]
    numbers = range(stage["units"]) if finished else sorted(units.marked(folder))
    faults = units.check_metadata(folder, stage["metadata"]) if numbers or finished else []
    with ThreadPoolExecutor(_THREADS) as pool:
        for _, errors in pool.map(partial(units.check, folder), numbers):
            faults += errors
    return [str(fault) for fault in faults]
