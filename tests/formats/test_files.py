"""Files behind URLs with a host, and passes over files that are given up."""

import gzip
import threading
from urllib.parse import urlsplit

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from daskdedup.formats import files
from daskdedup.formats.table_files import open_table
from daskdedup.store.folder import Folder
from tests.formats.inputs import IDS, VECTORS, assert_reads, jsonl_text, write


class Hosted(MemoryFileSystem):
    """Like HDFS and Azure, its names lack the host. Like Azure, it takes no range from the end."""

    protocol = "hosted"

    def __init__(self, host=None, **options):
        assert host == "me@node:8020"
        super().__init__(**options)

    @classmethod
    def _strip_protocol(cls, path):
        return urlsplit(path).path.rstrip("/") if "://" in path else path.rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": urlsplit(url).netloc}

    def cat_file(self, path, start=None, end=None, **options):
        assert (start or 0) >= 0
        assert end is None or end > (start or 0)
        return super().cat_file(path, start, end, **options)


@pytest.fixture
def hosted(tmp_path):
    """Uploads the test's folder, and gives its URL."""
    fsspec.register_implementation("hosted", Hosted, clobber=True)

    def upload():
        fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
        return f"hosted://me@node:8020/{tmp_path.name}"

    yield upload
    fsspec.filesystem("memory").rm(f"/{tmp_path.name}", recursive=True)


@pytest.mark.parametrize("pattern", ["a/*.jsonl", "**/p[01].jsonl", "a*", "*/p*"])
def test_a_remote_glob_keeps_its_host(tmp_path, hosted, pattern):
    write(tmp_path / "a/p0.jsonl", jsonl_text(VECTORS[:5], IDS[:5]))
    write(tmp_path / "a/p1.jsonl", jsonl_text(VECTORS[5:], IDS[5:]))
    source = assert_reads(f"{(url := hosted())}/{pattern}", VECTORS, IDS)
    assert [one.path for one in source.found] == [f"{url}/a/p0.jsonl", f"{url}/a/p1.jsonl"]


def test_the_end_of_a_remote_file_is_asked_for_from_its_start(tmp_path, hosted):
    write(tmp_path / "a", b"0123456789")
    folder = Folder(hosted())
    assert [bytes(folder.read("a", start)) for start in (-4, -99)] == [b"6789", b"0123456789"]
    assert files.read_ranges(folder.locate("a"), [3], 0) == [b""]
    with pytest.raises(FileNotFoundError):
        folder.read("b", -4)


def test_a_remote_shard_of_zarr_is_read_with_no_range_from_the_end(tmp_path, hosted):
    zarr.create_array(tmp_path / "a.zarr", data=VECTORS, chunks=(2, 5), shards=(8, 5))
    (part,) = assert_reads(f"{hosted()}/a.zarr").chain.parts
    np.testing.assert_array_equal(np.concatenate(list(part.vectors(2, 4))), VECTORS[2:4])


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl.gz", b"{}"), ("a.csv.gz", b"a,b\n1,2"), ("a.json.gz", b"[{}")]
)
@pytest.mark.parametrize("failure", [KeyboardInterrupt, KeyError])
def test_a_scan_ends_with_the_call_that_started_it(tmp_path, name, start, failure):
    endless = write(tmp_path / name, gzip.compress(start) + gzip.compress(b"\n" * 10**6) * 9999)
    started, ended = threading.Event(), threading.Event()

    def work(path):
        if path is None:
            started.wait()
            raise failure
        started.set()
        try:
            open_table(path)
        finally:
            ended.set()

    with pytest.raises(failure):
        files.each(work, [None, str(endless)])
    assert ended.wait(60)
