import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from daskdedup.errors import InputError
from daskdedup.formats import text
from tests.formats.inputs import write

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_the_same_in_every_encoding_and_line_end(tmp_path, encoding, end):
    path = write(tmp_path / "a", end.join(["007", "", "  ", "é\u2028表 🙂", "z"]), encoding)
    assert list(text.lines(str(path))) == [(1, "007"), (4, "é\u2028表 🙂"), (5, "z")]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_reading_resumes_at_the_offset_of_any_line(tmp_path, encoding):
    file = text.examine(str(write(tmp_path / "a", "ab\r\né🙂\n\nlast", encoding)))
    every = list(file.lines())
    for at, (number, offset, _) in enumerate(every):
        assert list(file.lines(number, offset)) == every[at:]


@pytest.mark.parametrize("packing", PACKERS)
def test_compression_is_told_from_the_content_and_may_have_several_members(tmp_path, packing):
    path = write(tmp_path / "a.txt", PACKERS[packing](b"a\n") + PACKERS[packing](b"b\n"))
    assert list(text.lines(str(path))) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("packing", PACKERS)
def test_a_compressed_file_that_is_cut_short_is_refused(tmp_path, packing):
    data = PACKERS[packing]("".join(f"{n * n}\n" for n in range(50_000)).encode())
    with pytest.raises(InputError, match=r"a\.txt is not a readable"):
        list(text.lines(str(write(tmp_path / "a.txt", data[: len(data) * 3 // 4]))))


def test_a_legacy_encoding_is_refused_with_its_line(tmp_path):
    with pytest.raises(InputError, match="line 3 is not UTF-8"):
        list(text.lines(str(write(tmp_path / "a", "a\nb\ncafé\n", "cp1252"))))


def test_a_stray_nul_does_not_make_a_file_utf16(tmp_path):
    path = write(tmp_path / "a", "the first\0 line of a file\nsecond line\n")
    assert next(text.lines(str(path))) == (1, "the first\0 line of a file")


def test_the_marks_of_files_joined_end_to_end_are_dropped(tmp_path):
    path = write(tmp_path / "a", "a\n".encode("utf-8-sig") * 2)
    assert [line for _, line in text.lines(str(path))] == ["a", "a"]
