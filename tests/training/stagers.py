"""Ranks that stage one archive at once, forked from one light process: ARCHIVE TARGET SCENE.

Prints each rank's outcome, and how many began to unpack.
"""

import json
import multiprocessing
import os
import resource
import signal
import sys
import time
import types
from pathlib import Path

import daskdedup

# Staging needs no torch, whose import would be most of these tests' time.
sys.modules["daskdedup.training"] = types.ModuleType("daskdedup.training")
sys.modules["daskdedup.training"].__path__ = [f"{daskdedup.__path__[0]}/training"]
from daskdedup.formats.tars import archives  # noqa: E402
from daskdedup.training import staging  # noqa: E402

RANKS = 4


def main(archive, target, scene):
    context = multiprocessing.get_context("fork")
    arrived, leaders, outcomes = context.Value("i"), context.Value("i"), context.SimpleQueue()
    locked, write_file = staging.locked, archives._write_file

    def arrive(path):
        with arrived.get_lock():
            arrived.value += 1
        return locked(path)

    def write(tar, member, path):
        """The real thing, but the leader waits for the others to queue, and may be killed."""
        if member.name.endswith("/0.bin"):
            with leaders.get_lock():
                leaders.value += 1
            while arrived.value < RANKS:
                time.sleep(0.01)
        if scene == "killed" and leaders.value == 1 and member.name.endswith("/100.bin"):
            os.kill(os.getpid(), signal.SIGKILL)
        write_file(tar, member, path)

    def rank():
        if scene == "limited":
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            outcomes.put(len(list(staging.stage_archive(archive, target).rglob("*.bin"))))
        except daskdedup.DaskdedupError as error:
            outcomes.put(f"{type(error).__name__}: {error}")

    staging.locked, archives._write_file = arrive, write
    ranks = [context.Process(target=rank, daemon=True) for _ in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
    found = [outcomes.get() for process in ranks if process.exitcode == 0]
    left = sorted(os.listdir(Path(target).parent))
    print(json.dumps({"outcomes": found, "leaders": leaders.value, "left": left}))


if __name__ == "__main__":
    main(*sys.argv[1:])
