"""What the tests of runs on SLURM ask for and look at."""

import psutil

import daskdedup
from tests.cases import assert_same, decisions

SMALL = {"cores": 1, "memory": "2GB", "gpus": 1, "scheduler_options": {"host": "127.0.0.1"}}


def driver_of(program):
    return psutil.Process(program.process.pid).children()[0]


def held_jobs(gate):
    return {name.partition("-")[0] for name in gate.held()}


def assert_finished(slurm, out, expected):
    assert_same(decisions(daskdedup.open_run(out)), expected)
    assert slurm.queue() == {}
    assert {path.suffix for path in (out / "slurm").iterdir()} == {".log"}
