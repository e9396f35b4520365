import bz2
import gzip
import io
import lzma
import os
import random
import subprocess
import tarfile
import weakref

import pyarrow as pa
import pytest

from daskdedup.errors import InputError
from daskdedup.formats.tars.archives import members, open_tar, unpack
from daskdedup.formats.tars.webdataset import list_samples
from tests.cases import snapshot

FILES = {f"BZh/é {'long' * 40}/{n}.bin": random.Random(n).randbytes(700) for n in range(3)}
COMPRESSORS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "gzip in two parts": lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}
LINK, HARD = tarfile.SYMTYPE, tarfile.LNKTYPE


def packed(entries):
    """A tar file of (name, bytes) and (name, type, link) entries."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, *rest in entries:
            member = tarfile.TarInfo(name)
            if len(rest) == 1:
                member.size = len(rest[0])
                tar.addfile(member, io.BytesIO(rest[0]))
            else:
                member.type, member.linkname = rest
                tar.addfile(member)
    return content.getvalue()


def unpacked(content, folder):
    (folder / "tree").mkdir(parents=True)
    (folder / "data.tar").write_bytes(content)
    unpack(str(folder / "data.tar"), str(folder / "tree"))
    return {str(p.relative_to(folder / "tree")): v for p, v in snapshot(folder / "tree").items()}


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_compression_is_told_from_the_content(tmp_path, kind):
    assert unpacked(COMPRESSORS[kind](packed(FILES.items())), tmp_path) == FILES


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_an_archive_cut_anywhere_is_refused(tmp_path, kind):
    content = COMPRESSORS[kind](packed(FILES.items()))
    end = len(content.rstrip(b"\0")) if kind == "plain" else len(content)
    for cut in {*range(0, end, 256), end - 1, *[-(-end // 512) * 512] * (kind == "plain")}:
        with pytest.raises(InputError, match=r"data\.tar is cut short"):
            unpacked(content[:cut], tmp_path / str(cut))


@pytest.mark.parametrize("filler", [b"\0", b"x"])
def test_a_lost_header_is_not_taken_for_the_end(tmp_path, filler):
    content = packed([("a", b"1"), ("b", b"2"), ("c", b"3")])
    with pytest.raises(InputError, match="at byte 1,024"):
        unpacked(content[:1024] + filler * 512 + content[1536:], tmp_path)


@pytest.mark.parametrize("seeking", [False, True])
def test_tarfile_keeps_no_header_that_was_passed(seeking):
    with open_tar(io.BytesIO(packed(FILES.items())), seeking) as tar:
        passed = list(map(weakref.ref, members(tar)))
        assert [header() for header in passed] == [None] * len(FILES)


def test_tarfile_tells_where_each_sample_ends(tmp_path):
    (tmp_path / "a.tar").write_bytes(packed(FILES.items()))
    # A long name takes a header and a block, and 700 bytes a header and two blocks.
    samples = list_samples(str(tmp_path / "a.tar")).to_pydict()
    assert (samples["start"], samples["stop"]) == ([0, 2560, 5120], [2560, 5120, 7680])


def test_what_the_tar_program_packs_comes_back(tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / "run").write_text("#!/bin/sh")
    (source / "run").chmod(0o4755)
    os.utime(source / "run", (10**9, 10**9))
    os.link(source / "run", source / "again")
    (source / "empty/../link").symlink_to("run")
    with open(source / "sparse", "wb") as file:
        file.seek(1 << 20)
        file.write(b"end")
    content = subprocess.check_output(["tar", "-cS", "-C", source, ".", "./run"])
    assert unpacked(content, tmp_path) == {p.name: v for p, v in snapshot(source).items()}
    state = (tmp_path / "tree/run").stat()
    assert (state.st_mtime, state.st_mode & 0o4100) == (10**9, 0o100)
    assert (tmp_path / "tree/empty").is_dir()
    assert (tmp_path / "tree/link").is_symlink()


def test_a_leading_slash_is_dropped_and_a_later_member_replaces_an_earlier(tmp_path):
    entries = [(f"{tmp_path}/a", b"1"), ("b", LINK, "../outside"), ("b", b"2"), ("b", b"3")]
    assert unpacked(packed(entries), tmp_path) == {f"{tmp_path}/a"[1:]: b"1", "b": b"3"}
    assert sorted(os.listdir(tmp_path)) == ["data.tar", "tree"]


@pytest.mark.parametrize(
    "entries",
    [
        [("../outside", b"new")],
        [("a/../../outside", b"new")],
        [("up", LINK, ".."), ("up/outside", b"new")],
        [("up", LINK, "../outside")],
        [("a/far", LINK, "near/.."), ("a/near", LINK, "..")],
        [("same", HARD, "../outside"), ("same", b"new")],
        [("up", LINK, ".."), ("same", HARD, "up/outside")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("a", b"file"), ("a/b", b"new")],
    ],
)
def test_no_member_lands_or_points_outside(tmp_path, entries):
    (tmp_path / "outside").write_text("mine")
    with pytest.raises(InputError, match="the member"):
        unpacked(packed(entries), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["data.tar", "outside", "tree"]
    assert (tmp_path / "outside").read_text() == "mine"


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_quick_reading_of_headers_agrees_with_tarfiles_and_sees_damage(form):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as tar:
        for size, name in enumerate(["a.txt", "é\n.txt", "b" * 100, "c" * 120 + "/d.txt"]):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = 300 * size, 1.5
            tar.addfile(member, io.BytesIO(bytes(member.size)))

    def listed(content, seeking):
        with open_tar(io.BytesIO(content), seeking) as tar:
            return [(one.name, one.size, one.offset, one.offset_data) for one in members(tar)]

    assert listed(file.getvalue(), True) == listed(file.getvalue(), False)
    with pytest.raises(tarfile.ReadError, match="bad checksum"):
        listed(file.getvalue().replace(b"a.txt", b"b.txt"), True)
