"""Fixtures import what they need, since `pytest -m gpu` must start with few packages."""

import contextlib
import json
import os
import signal
import urllib.request
import uuid

import pytest

from tests.tuning import Tuning

pytest_plugins = ["tests.gpu_session"]

# A shell starts background jobs with Ctrl-C ignored, which the tests' programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    # In CI a commit gets the same examples every time.
    settings.register_profile(
        "default",
        derandomize="CI" in os.environ,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("default")


@pytest.fixture(scope="session")
def client():
    """A real cluster of two threads in this process. It is not the default client."""
    from daskdedup.execute.clusters.local import local_client
    from daskdedup.execute.resources import Resources

    with local_client(Resources(workers=1, threads=2, memory=4 * 10**9), processes=False) as local:
        yield local[0]


@pytest.fixture
def tune():
    """Sets the knobs of `tests.tuning` by keyword. The test fails if one had no effect."""
    with Tuning() as tuning:
        yield tuning


@pytest.fixture(scope="module")
def run(tmp_path_factory, client):
    """Runs a pipeline, into a new folder unless given one."""
    root = tmp_path_factory.mktemp("runs")
    return lambda pipeline, folder=None: pipeline.run(
        folder or root / uuid.uuid4().hex, client=client, progress=False
    )


@pytest.fixture
def runner(tmp_path, client):
    """Runs stages one by one, into a new folder."""
    from daskdedup.execute.clusters.choice import Where, choose
    from daskdedup.execute.progress import Progress
    from daskdedup.execute.stage import Runner
    from daskdedup.store.folder import Folder

    root, progress = Folder(str(tmp_path)), Progress(False)
    with choose(Where(client), progress) as launch, launch.start(root, []) as cluster:
        yield Runner(root, cluster, progress)


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """An S3 server on loopback with an empty `bucket`, which new processes find too."""
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    options = {"endpoint_url": address, "key": "a", "secret": "b"}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FSSPEC_S3", json.dumps(options))
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    system = fsspec.filesystem("s3", use_listings_cache=False)
    system.mkdir("bucket")
    yield system
    urllib.request.urlopen(f"{address}/moto-api/reset", data=b"").close()
    server.stop()
