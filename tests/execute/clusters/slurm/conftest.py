"""Fixtures for the modules that run SLURM. Each of those gives its own as `running`."""

import contextlib

import pytest
import yaml

from tests.cases import COMMAND
from tests.execute.clusters.slurm.runs import SMALL
from tests.execute.programs import Program


@pytest.fixture
def slurm(running):
    yield running
    running.clear()


@pytest.fixture
def out(tmp_path):
    return tmp_path / 'a "run" that\'s 100%j $HOME `id` #1'


@pytest.fixture
def start(slurm, gate, vectors_file, out, tmp_path):
    """Start `daskdedup dedup --slurm` with these flags and settings, or another command line."""
    with contextlib.ExitStack() as stack:

        def start(*flags, line=None, on=slurm, exported=(), **settings):
            (tmp_path / "cluster.yaml").write_text(yaml.safe_dump({**SMALL, **settings}))
            usual = [*COMMAND, "dedup", vectors_file, "--out", out, "--slurm", "cluster.yaml"]
            inside = on.inside(*exported, *(line or usual), *flags)
            return stack.enter_context(Program(inside, tmp_path / "driver.log", gate.environment))

        yield start
