import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from daskdedup import streams

pytestmark = pytest.mark.system


def launch(framework, folder, job, world):
    """Each run's steps, on each rank."""
    command = [sys.executable, Path(__file__).with_name("trainers.py"), framework, folder, job]
    shared = {
        **os.environ,
        "WORLD_SIZE": str(world),
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    ranks = [
        subprocess.Popen(command, env={**shared, "RANK": str(r), "LOCAL_RANK": str(r)}, cwd=folder)
        for r in range(world)
    ]
    try:
        assert [rank.wait(timeout=120) for rank in ranks] == [0] * world
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads((folder / f"{job}-{rank}.json").read_text()) for rank in range(world)]


def pairs(ranks, run, steps=None):
    return [tuple(pair) for rank in ranks for step in rank[run][:steps] for pair in step]


@pytest.mark.parametrize(
    ("framework", "worlds"), [("ddp", [3]), ("lightning", [2, 3]), ("accelerate", [3])]
)
def test_a_job_on_two_ranks_resumes_with_no_row_lost_or_repeated(framework, worlds, tmp_path):
    order = streams.arange(48).shuffle(0)
    everything = [(epoch, row) for epoch in range(4) for row in order.epoch(epoch)]
    first = launch(framework, tmp_path, "first", 2)
    for run in first[0]:
        for steps in range(1, 49):
            assert sorted(pairs(first, run, steps)) == sorted(everything[: 4 * steps]), run
    for world in worlds:
        resumed = launch(framework, tmp_path, "resumed", world)
        assert len(resumed[0]) >= 3
        for stop in resumed[0]:
            before = pairs(first, "None", 12 if stop == "epoch" else int(stop))
            assert sorted(before + pairs(resumed, stop)) == sorted(everything), (world, stop)
