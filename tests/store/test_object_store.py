import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup.results.status import status
from daskdedup.store.folder import Folder
from daskdedup.store.lease import Lease
from tests.cases import decisions, embeddings, write_parquet
from tests.export.exporting import IDS, write_tar
from tests.export.exporting import dedup as dedup_local


@pytest.mark.system
def test_input_run_folder_and_export_may_all_be_on_s3(s3, client, tmp_path, tune):
    tune(capacity=lambda *_: 400)
    vectors = embeddings(1800)
    np.save(tmp_path / "1.npy", vectors[:1100])
    write_parquet(tmp_path / "2.parquet", vectors[1100:])
    for name in ("1.npy", "2.parquet"):
        s3.put_file(tmp_path / name, f"bucket/in/{name}")

    def dedup(source, folder):
        pipeline = daskdedup.read(source).dedup(eps=0.1, search="probe", clusters=20)
        return pipeline.run(folder, client=client, progress=False)

    expected = np.flatnonzero(decisions(dedup(vectors, tmp_path / "run"))["keep"])
    assert "lend" in dedup("s3://bucket/in", "s3://bucket/run").summary["seconds"]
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


@pytest.fixture
def kept(s3, client, tmp_path):
    """A local run's selection and its kept rows, with their records in `bucket/in`."""
    run, found = dedup_local(tmp_path / "run", client, rows=200, ids=IDS[:200])
    lines = [json.dumps({"n": row}).encode() + b"\n" for row in range(200)]
    s3.pipe_file("bucket/in/lines/a/0.jsonl", b"".join(lines[:120]))
    s3.pipe_file("bucket/in/lines/b/0.jsonl", b"".join(lines[120:]))
    pq.write_table(pa.table({"n": range(200)}), "bucket/in/all.parquet", filesystem=s3)
    s3.put_file(write_tar(tmp_path / "0.tar", IDS[:200]), "bucket/in/tars/0.tar")
    return run.select(), np.flatnonzero(found["keep"]).tolist()


@pytest.mark.system
def test_records_go_from_s3_to_s3_and_to_a_disk(s3, client, tmp_path, kept):
    selection, rows = kept

    def export(target, source, **options):
        source = f"s3://bucket/in/{source}"
        selection.export(target, dataset=source, client=client, progress=False, **options)

    def numbers(data):
        return [json.loads(line)["n"] for line in data.splitlines()]

    export(tmp_path / "clean.jsonl", "lines")
    assert numbers((tmp_path / "clean.jsonl").read_bytes()) == rows
    export("s3://bucket/out/clean.parquet", "all.parquet")
    assert pq.read_table("bucket/out/clean.parquet", filesystem=s3)["n"].to_pylist() == rows
    export("s3://bucket/out/lines", "lines", rows="removed")
    export("s3://bucket/out/lines", "lines")
    assert numbers(b"".join(s3.cat_file(f"bucket/out/lines/{n}/0.jsonl") for n in "ab")) == rows
    export("s3://bucket/out/tars", "tars", shards=1)
    with tarfile.open(fileobj=io.BytesIO(s3.cat_file("bucket/out/tars/00000.tar"))) as tar:
        assert tar.getnames()[::2] == [f"{IDS[row]}.jpg" for row in rows]
    assert [path.removeprefix("bucket/out/") for path in s3.find("bucket/out")] == [
        "clean.parquet",
        "lines/a/0.jsonl",
        "lines/b/0.jsonl",
        "tars/00000.tar",
        "tars/sizes.json",
    ]


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("bucket/in/all.parquet", None, "which decisions would replace"),
        ("bucket/in/all.parquet", "all.parquet", "an input or a part of the run"),
        ("bucket/in/tars", "lines", "which no export of this run wrote"),
        ("bucket/out/clean.jsonl", "lines/a", "120 records"),
        ("no-bucket/kept.parquet", None, "cannot be written"),
        ("no-bucket/clean", "lines", "cannot be written"),
    ],
)
def test_a_refused_export_leaves_s3_as_it_was(s3, client, kept, target, source, cause):
    before = s3.cat(s3.find("bucket"))
    how = {"dataset": f"s3://bucket/in/{source}", "client": client} if source else {}
    with pytest.raises(daskdedup.InputError, match=cause):
        kept[0].export(f"s3://{target}", progress=False, **how)
    assert s3.cat(s3.find("bucket")) == before


@pytest.mark.system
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
