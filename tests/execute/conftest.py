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
