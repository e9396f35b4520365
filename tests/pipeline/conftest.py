import uuid

import pytest


@pytest.fixture(scope="module")
def run(tmp_path_factory, client):
    """Runs a pipeline, into a new folder unless given one."""
    root = tmp_path_factory.mktemp("runs")
    return lambda pipeline, folder=None: pipeline.run(
        folder or root / uuid.uuid4().hex, client=client, progress=False
    )
