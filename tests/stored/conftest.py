import shutil
from pathlib import Path

import pytest

from daskdedup import cli

STORED = Path(__file__).parent


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    """The working folder holds format 1 of each kind: `run`, `store` and `weights`."""
    kinds = {"run": "run-folder", "store": "embedding-store", "weights": "weight-table"}
    for name, kind in kinds.items():
        shutil.copytree(STORED / kind / "format-1", tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def call(capsys):
    """Run a command line here. Gives standard output, or standard error if it is to fail."""

    def call(line, code=0):
        capsys.readouterr()
        status, streams = cli.run(line.split()), capsys.readouterr()
        assert status == code, streams.err
        return streams.err if code else streams.out

    return call
