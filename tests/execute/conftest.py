import os

import numpy as np
import pytest

import daskdedup
from tests.cases import decisions, embeddings
from tests.execute.gate import Gate


@pytest.fixture(scope="session")
def vectors_file(tmp_path_factory):
    """An input whose name a shell would take apart."""
    path = tmp_path_factory.mktemp("input") / 'it\'s $(a) "b".npy'
    np.save(path, embeddings(6000))
    return path


@pytest.fixture(scope="session")
def local_decisions(vectors_file, client, tmp_path_factory):
    """What the default options decide for that input, on threads in this process."""
    folder = tmp_path_factory.mktemp("local") / "run"
    pipeline = daskdedup.read(vectors_file).dedup()
    found = decisions(pipeline.run(folder, client=client, device="cpu", progress=False))
    assert not found["keep"].all()
    return found


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def broken_nvml(tmp_path, monkeypatch):
    """Programs find the pynvml of a CUDA extra, as it acts where the driver does not match."""
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra" / "pynvml.py").write_text(
        "NVMLError_LibraryNotFound = NVMLError_DriverNotLoaded = NVMLError_Unknown = KeyError\n"
        "def nvmlInit(): raise RuntimeError('RM has detected an NVML/RM version mismatch.')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "extra"), prepend=os.pathsep)
