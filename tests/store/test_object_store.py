import io
import urllib.request

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import daskdedup
from daskdedup.pipeline.status import status
from daskdedup.stages import budget
from daskdedup.store.folder import Folder
from daskdedup.store.lease import Lease
from tests.cases import decisions, embeddings, write_parquet


@pytest.fixture
def s3(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setitem(
        fsspec.config.conf, "s3", {"endpoint_url": address, "key": "a", "secret": "b"}
    )
    system = fsspec.filesystem("s3", use_listings_cache=False)
    system.mkdir("bucket")
    yield system
    urllib.request.urlopen(f"{address}/moto-api/reset", data=b"").close()
    server.stop()


def test_input_run_folder_and_export_may_all_be_on_s3(s3, client, tmp_path, monkeypatch):
    monkeypatch.setattr(budget.Shape, "capacity", lambda *_: 400)
    vectors = embeddings(1800)
    np.save(tmp_path / "1.npy", vectors[:1100])
    write_parquet(tmp_path / "2.parquet", vectors[1100:])
    for name in ("1.npy", "2.parquet"):
        s3.put_file(tmp_path / name, f"bucket/in/{name}")

    def dedup(source, folder):
        pipeline = daskdedup.read(source).dedup(eps=0.1, search="probe", clusters=20)
        return pipeline.run(folder, client=client, progress=False)

    expected = np.flatnonzero(decisions(dedup(vectors, tmp_path / "run"))["keep"])
    assert "regroup" in dedup("s3://bucket/in", "s3://bucket/run").summary["seconds"]
    assert not s3.glob("bucket/run/stages/regroup-*")
    (chunk,) = s3.glob("bucket/run/stages/assign-*/distance/c.1")
    s3.pipe_file(chunk, b"short")
    (message,) = status("s3://bucket/run", verifying=True)["damaged"]
    assert chunk in message
    selection = dedup("s3://bucket/in/*", "s3://bucket/run").select()
    assert status("s3://bucket/run", verifying=True)["damaged"] == []
    selection.export("s3://bucket/kept.npy")
    np.testing.assert_array_equal(np.load(io.BytesIO(s3.cat_file("bucket/kept.npy"))), expected)
    np.testing.assert_array_equal(selection.stream().to_numpy(), expected)
    with pytest.raises(daskdedup.InputError, match="holds something else"):
        dedup(vectors, "s3://bucket/in")
    with pytest.raises(daskdedup.InputError, match="no-bucket"):
        dedup(vectors, "s3://no-bucket/run")


def test_objects_appear_whole_and_leases_are_exclusive(s3):
    folder = Folder("s3://bucket/run")
    for size in (10, 60 << 20):
        with pytest.raises(ZeroDivisionError), folder.create("half") as file:
            file.write(bytes(size)) / 0
    assert folder.names() == []
    folder.write_json("once", 1, exclusive=True)
    with pytest.raises(FileExistsError):
        folder.write_json("once", 2, exclusive=True)
    with Lease(folder), pytest.raises(daskdedup.InputError, match="in use"), Lease(folder):
        pass
