import bz2
import gzip
import lzma
import tracemalloc

import pyarrow as pa
import pytest

from daskdedup.errors import InputError
from daskdedup.formats.text.decoding import examine, read_lines
from tests.formats.inputs import write

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
WESTERN = "José Müller, señor, 5 €, “quoted”"


def lines_of(path):
    return [line for _, line in read_lines(str(path))]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_the_same_in_every_encoding_and_line_end(tmp_path, encoding, end):
    path = write(tmp_path / "a", end.join(["007", "", "  ", "é\u2028表 🙂", "z"]), encoding)
    assert list(read_lines(str(path))) == [(1, "007"), (4, "é\u2028表 🙂"), (5, "z")]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_reading_resumes_at_the_offset_of_any_line(tmp_path, encoding):
    file = examine(str(write(tmp_path / "a", "ab\r\né🙂\n\nlast", encoding)))
    every = list(file.lines())
    for at, (number, offset, _) in enumerate(every):
        assert list(file.lines(number, offset)) == every[at:]


@pytest.mark.parametrize("packing", PACKERS)
def test_compression_is_told_from_the_content_and_may_have_several_members(tmp_path, packing):
    path = write(tmp_path / "a.txt", PACKERS[packing](b"a\n") + PACKERS[packing](b"b\n"))
    assert list(read_lines(str(path))) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("packing", PACKERS)
def test_a_compressed_file_that_is_cut_short_is_refused(tmp_path, packing):
    data = PACKERS[packing]("".join(f"{n * n}\n" for n in range(50_000)).encode())
    with pytest.raises(InputError, match=r"a\.txt is not a readable"):
        list(read_lines(str(write(tmp_path / "a.txt", data[: len(data) * 3 // 4]))))


def test_text_that_starts_like_bzip2_is_text(tmp_path):
    assert lines_of(write(tmp_path / "a", "BZh91AYx3kQ\nb\n")) == ["BZh91AYx3kQ", "b"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("content", ["", "7", "Do", "007\n", "é\n", "a,b\r", "表\n", "★★★ €€\n"])
def test_tiny_files_are_read(tmp_path, encoding, content):
    assert lines_of(write(tmp_path / "a", content, encoding)) == content.splitlines()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("shift", range(4))
def test_a_character_across_the_end_of_the_sample_misleads_nothing(tmp_path, encoding, shift):
    lines = ["id", "x" * shift + "🙂" * 3000 + "\0", "é"]
    assert lines_of(write(tmp_path / "a", "\n".join(lines), encoding)) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_first_accent_deep_in_a_file_tells_its_encoding(tmp_path, encoding, pack):
    plain, last = ("0.125," * 100 + "\n") * 40_000, "0.125," * 2000 + WESTERN
    path = str(write(tmp_path / "a", pack((plain + last).encode(encoding))))
    examine(path)  # Imports take memory too.
    tracemalloc.start()
    try:
        assert max(examine(path).lines()) == (40_001, len(plain), last)
        assert tracemalloc.get_traced_memory()[1] < len(plain) / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", [WESTERN, "é", "“é”", "5 €", "Þórður Ægisson"])
def test_windows_1252_is_read_and_encodes_back(tmp_path, content):
    file = examine(str(path := write(tmp_path / "a", f"id\r\n{content}\r\nz", "cp1252")))
    end = len(content) + 6
    assert list(file.lines()) == [(1, 0, "id\r\n"), (2, 4, f"{content}\r\n"), (3, end, "z")]
    assert file.encode("".join(line for *_, line in file.lines())) == path.read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a\ncafé\n".encode() + b"d\xe9j\xc3\xa0\n", "line 3 is not UTF-8 text"),
        ("a\nb\n".encode("utf-8-sig") + b"caf\xe9\n", "line 3 is not UTF-8 text"),
        (b"id\n" + "Привет, как дела".encode("cp1251"), "line 2 is not UTF-8 text"),
        ("id\n今日は、良い天気ですね。\n".encode("shift_jis"), "line 2 is not UTF-8 text"),
        (b"caf\xe9\nb\n\x81\n", "line 3 is not WINDOWS-1252 text"),
        ("a\nb\nc".encode("utf-16")[:-1], "line 3 is not UTF-16-LE text"),
    ],
)
def test_damage_and_other_encodings_are_refused_with_their_line(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        lines_of(write(tmp_path / "a", content))


def test_a_stray_nul_does_not_make_a_file_utf16(tmp_path):
    path = write(tmp_path / "a", "the first\0 line of a file\nsecond line\n")
    assert next(read_lines(str(path))) == (1, "the first\0 line of a file")


@pytest.mark.parametrize("start", ["", "a"])
def test_a_mark_outweighs_the_padding_of_a_fixed_width_export(tmp_path, start):
    line = start + "ใช้งา" + "\0" * 9 + "นข้อติชม"
    assert lines_of(write(tmp_path / "a", line, "utf-8-sig")) == [line]


def test_the_marks_of_files_joined_end_to_end_are_dropped(tmp_path):
    path = write(tmp_path / "a", "a\n".encode("utf-8-sig") * 2)
    assert [line for _, line in read_lines(str(path))] == ["a", "a"]
