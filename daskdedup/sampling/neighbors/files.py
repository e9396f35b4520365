"""Stored plans: one .npz file an epoch, with the arrays `manifest` (JSON text) and `batches`.

Every later release must open these files, and tests/stored holds one of each format.
"""

import contextlib
import io
import json
import os
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from daskdedup.errors import DamageError, InputError, newer_format
from daskdedup.locks import locked
from daskdedup.sampling.neighbors.options import PlanOptions
from daskdedup.store.folder import Folder

FORMAT = 1
#: Starts the name of a folder of files for Dask's workers.
SCRATCH = ".neighbors-"


def _name(epoch: int) -> str:
    return f"epoch-{epoch}.npz"


def _unusable(folder: Folder, error: OSError) -> InputError:
    return InputError(f"{folder.path}: {error.strerror}: give another folder=")


def read_plan(folder: Folder, epoch: int, options: PlanOptions) -> NDArray[np.int64] | None:
    """The epoch's stored plan, if there is one. One made with other options is an error."""
    path = folder.locate(_name(epoch))
    try:
        content = folder.read(_name(epoch))
    except FileNotFoundError:
        return None
    except (NotADirectoryError, PermissionError) as error:
        raise _unusable(folder, error) from None
    damaged = DamageError(f"{path} is damaged: remove it, and start epoch {epoch} again")
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            fields = dict(json.loads(str(arrays["manifest"])))
            version = int(fields["format"])
            batches = arrays["batches"].astype(np.int64) if version <= FORMAT else None
    except Exception:  # A zip file checks its own CRCs, and fails in many ways.
        raise damaged from None
    if batches is None:
        raise newer_format(str(path), version, FORMAT)
    for name, value in asdict(options).items():
        if fields.get(name) != value:
            raise InputError(
                f"{path} was planned with {name}={fields.get(name)!r}, not {value!r}: "
                "give the same options, or a new folder"
            )
    if batches.shape != (options.batches, options.batch_size):
        raise damaged
    return np.asarray(batches, np.int64)


def stored_plan(
    folder: Folder, epoch: int, options: PlanOptions, make: Callable[[], NDArray[np.int64]]
) -> NDArray[np.int64]:
    """The epoch's plan: the stored one, else `make()`, stored. Racing processes all get the first.

    Where the folder has locks, one process makes it while the others wait.
    """
    if (plan := read_plan(folder, epoch, options)) is not None:
        return plan
    with contextlib.ExitStack() as stack:
        if folder.local:
            try:
                os.makedirs(folder.path, exist_ok=True)
                held = stack.enter_context(locked(folder.locate(".lock")))
            except OSError as error:
                raise _unusable(folder, error) from None
            if held:
                for name in folder.names():
                    if name.startswith(SCRATCH):  # A killed planner's copy of the vectors.
                        folder.remove(name)
        if (plan := read_plan(folder, epoch, options)) is not None:
            return plan
        plan = make()
        manifest = json.dumps({"format": FORMAT, "epoch": epoch, **asdict(options)})
        content = io.BytesIO()
        np.savez(content, manifest=np.array(manifest), batches=plan.astype("<i8", copy=False))
        try:
            with folder.create(_name(epoch), exclusive=True) as file:
                file.write(content.getbuffer())
                if folder.local:  # A checkpoint that outlives a crash needs its plan.
                    file.flush()
                    os.fsync(file.fileno())
        except FileExistsError:
            return stored_plan(folder, epoch, options, make)
    return plan
