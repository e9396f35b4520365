"""Inputs that change, or only seem to, during a run and after it."""

import hashlib
import json
import os
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
import xxhash
from crc32c import crc32c

import daskdedup
from daskdedup import InputError
from daskdedup.cli import run as cli
from daskdedup.export.originals import find_originals
from daskdedup.formats import changes
from daskdedup.formats.records import Stamped
from daskdedup.results.result import open_result
from tests.cases import write_parquet
from tests.models import hashed, write_jsonl


def write(path, quality):
    """Two copies of one row, in a file whose size and date never change."""
    write_parquet(path, np.ones((2, 4)), quality=quality)
    os.utime(path, (0, 0))
    return path


def touch(path):
    os.chmod(path, 0o600)
    os.utime(path, (1, 1))


def exported(result, client, path):
    result.select().export(path, dataset=True, client=client, progress=False)
    return pq.read_table(path)["quality"].to_pylist()


@pytest.mark.parametrize("through_a_run", [False, pytest.param(True, marks=pytest.mark.system)])
@pytest.mark.parametrize("reader", ["keep", pytest.param("filter", marks=pytest.mark.system)])
def test_a_column_is_never_read_from_a_replaced_file(run, tmp_path, reader, through_a_run):
    def replacing(vectors):
        if other.exists():
            other.replace(path)
        return vectors

    path, other = write(tmp_path / "in.parquet", [1, 2]), write(tmp_path / "other", [2, 1])
    given = daskdedup.read(run(daskdedup.read(path)) if through_a_run else path).map(replacing)
    if reader == "filter":
        given = given.filter(lambda table: table["quality"] == 2, version="1")
    pipeline = given.dedup(keep="quality:desc" if reader == "keep" else "first")
    with pytest.raises(InputError, match=r"in\.parquet (has )?changed"):
        run(pipeline, tmp_path / "run")
    # Nothing that was read from the other file may stand for this one.
    write(path, [1, 2])
    assert list(run(pipeline, tmp_path / "run").select().stream()) == [1]


@pytest.mark.parametrize("on_workers", [False, pytest.param(True, marks=pytest.mark.system)])
def test_an_export_goes_by_content_and_not_by_dates(run, client, tmp_path, tune, on_workers):
    if on_workers:
        tune(checksum_unit_bytes=100)
    path = write(tmp_path / "in.parquet", [1, 2])
    result, size = run(daskdedup.read(path).dedup(keep="quality:desc")), path.stat().st_size
    assert ("checksums" in result.summary["seconds"]) == on_workers
    touch(path)
    assert exported(result, client, tmp_path / "out.parquet") == [2]
    assert write(path, [2, 1]).stat().st_size == size
    with pytest.raises(InputError, match="has changed since the run read it"):
        exported(result, client, tmp_path / "out.parquet")


@pytest.mark.parametrize("edited", [False, True])
def test_only_an_edit_stops_an_export_that_has_begun(run, tmp_path, edited):
    path = write(tmp_path / "in.parquet", [1, 2])
    originals = find_originals(open_result(run(daskdedup.read(path).dedup()).path))
    touch(write(path, [2, 1]) if edited else path)
    with pytest.raises(InputError, match="while it was being read") if edited else nullcontext():
        originals.require_unchanged()


@pytest.mark.system
def test_a_stamp_of_the_first_release_still_tells(run, client, tmp_path):
    path = write(tmp_path / "in.parquet", [1, 2])
    folder, state = run(daskdedup.read(path).dedup(keep="quality:desc")).path, path.stat()
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    seen = [[str(path), state.st_size, state.st_mtime_ns, state.st_ctime_ns]]
    stamp = xxhash.xxh3_128_hexdigest(repr(seen).encode())
    manifest["source"]["files"] = [{"path": str(path), "stamp": stamp}]
    del manifest["checksum"]
    manifest["checksum"] = crc32c(json.dumps(manifest).encode())
    Path(folder, "manifest.json").write_text(json.dumps(manifest))
    assert exported(daskdedup.open_run(folder), client, tmp_path / "out.parquet") == [2]
    write(path, [2, 1])
    with pytest.raises(InputError, match=r"has changed.* release 0\.1\.0 cannot tell.* a copy"):
        exported(daskdedup.open_run(folder), client, tmp_path / "out.parquet")


@pytest.mark.system
def test_touching_texts_during_a_run_or_after_it_embeds_nothing_again(run, tmp_path):
    def model(batch):
        embedded.extend(batch)
        touch(path)
        return hashed(batch)

    path, embedded = write_jsonl(tmp_path / "in.jsonl", text=["a", "b", "a"]), []
    pipeline = daskdedup.records(path).filter(lambda t: t["row"] >= 0, version="1")
    pipeline = pipeline.embed(model, version="1").dedup(keep="first")
    for _ in range(2):
        assert list(run(pipeline, tmp_path / "run").select().stream()) == [0, 1]
    assert sorted(embedded) == ["a", "b"]
    write_jsonl(path, text=["a", "a", "b"])
    assert list(run(pipeline, tmp_path / "run").select().stream()) == [0, 2]


@pytest.mark.system
def test_a_store_outlives_a_touch_of_its_texts(run, client, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", text=["one text", "one text"], quality=[1, 2])
    line, written = f"embed {path} --model minhash --out {tmp_path}/store".split(), set()
    for _ in range(2):
        with client.as_current():
            assert cli(line) == 0
        written.add((tmp_path / "store/vectors/c.0.0").stat().st_mtime_ns)
        touch(path)
    result = run(daskdedup.read(tmp_path / "store").dedup(keep="quality:desc"))
    assert (len(written), list(result.select().stream())) == (1, [1])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub, whose one dataset has the file that is given."""
    path = tmp_path / "on-hub.parquet"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = path.read_bytes()
            entry = {"type": "file", "path": "in.parquet", "size": len(data)}
            entry["oid"] = hashlib.sha1(data).hexdigest()
            if "/resolve/" in self.path:
                start, stop = self.headers.get("Range", "bytes=0-")[6:].split("-")
                body = data[int(start) : int(stop or len(data)) + 1]
            else:
                body = json.dumps([entry] if "/tree/" in self.path else {"id": "a/b"}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setitem(fsspec.config.conf, "hf", settings)
        yield path
        server.shutdown()


@pytest.mark.system
def test_a_file_replaced_on_the_hub_by_one_as_long_is_read_again(run, client, tmp_path, hub):
    url = "hf://datasets/a/b/in.parquet"
    pipeline, kept = daskdedup.read(url).dedup(keep="quality:desc"), []
    for quality in [1, 2], [2, 1]:
        write(hub, quality)
        kept += list((result := run(pipeline, tmp_path / "run")).select().stream())
    assert kept == [1, 0]
    write(hub, [1, 2])
    with pytest.raises(InputError, match="has changed"):
        exported(result, client, tmp_path / "out.parquet")
    # The first release knew such a file by its size alone.
    seen = [[url.removeprefix("hf://"), hub.stat().st_size]]
    stamp = xxhash.xxh3_128_hexdigest(repr(seen).encode())
    assert changes.first_changed([Stamped(url, stamp)]) is None
