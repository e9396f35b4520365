"""A Dask preload that reports its worker, and holds search tasks while a file says so.

The folder is in the variable GATE, and GATE_STAGE may name another stage to hold. Tests make a
`Gate` and pass its `environment` on.
"""

import json
import os
import socket
import time
from pathlib import Path


def dask_setup(worker):
    from distributed.worker import thread_state

    from daskdedup.execute import tasks

    folder, call = Path(os.environ["GATE"]), tasks._Batch.__call__

    def held(batch, *needed):
        if thread_state.key.startswith(os.environ.get("GATE_STAGE", "search")):
            (folder / f"held-{worker.name}").touch()
            while (folder / "closed").exists():
                time.sleep(0.05)
        return call(batch, *needed)

    tasks._Batch.__call__ = held
    facts = {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "threads": worker.state.nthreads}
    facts |= {"host": socket.gethostname(), "scratch": worker.local_directory}
    (folder / f".{worker.name}").write_text(json.dumps(facts))
    (folder / f".{worker.name}").rename(folder / f"worker-{worker.name}")


class Gate:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "closed").touch()
        self.environment = {"GATE": str(folder), "DASK_DISTRIBUTED__WORKER__PRELOAD": [__file__]}
        self.environment = {name: str(value) for name, value in self.environment.items()}

    def open(self):
        (self.folder / "closed").unlink()

    def held(self):
        """The names of the workers that have reached the search."""
        return {path.name.removeprefix("held-") for path in self.folder.glob("held-*")}

    def workers(self):
        found = self.folder.glob("worker-*")
        return {path.name.removeprefix("worker-"): json.loads(path.read_text()) for path in found}
