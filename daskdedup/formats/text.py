"""Text files as people save them. Every reader of text decodes it here."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

from daskdedup.errors import InputError
from daskdedup.formats.compression import SUFFIXES, codec_of, decompress
from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading

#: Characters in a line. Far above any record; a file with no line ends is refused, not loaded.
LONGEST_LINE = 1 << 26

#: A line's number from 1, the offset of its first byte, and its text with the line end.
Line = tuple[int, int, str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CHUNK_BYTES = 1 << 17


@dataclass(frozen=True)
class Text:
    """A text file. Offsets count bytes after decompression; `mark` is its byte-order mark."""

    name: str
    encoding: str
    mark: bytes
    compression: str | None

    def lines(self, number: int = 1, offset: int = 0) -> Iterator[Line]:
        """Every line from the one at `offset`, which encodes back to its very bytes."""
        encoding, offset = self.encoding, max(offset, len(self.mark))
        narrow = encoding == "utf-8"
        with _opened(self.name, self.compression) as file:
            if self.compression is None:
                file.seek(offset)
            else:
                file.read(offset)
            # Undecodable bytes become surrogates, so that the line which holds them is known.
            errors = "surrogateescape" if narrow else "surrogatepass"
            decoded = io.TextIOWrapper(file, encoding, errors, newline="")
            decoded._CHUNK_SIZE = _CHUNK_BYTES  # type: ignore[attr-defined]
            try:
                for line in iter(partial(decoded.readline, LONGEST_LINE + 1), ""):
                    if (size := len(line)) > LONGEST_LINE:
                        raise InputError(
                            f"{self.name}: line {number} is over {LONGEST_LINE:,} characters"
                        )
                    if not (narrow and line.isascii()):
                        size = len(line.encode(encoding))
                    yield number, offset, line
                    number, offset = number + 1, offset + size
            except UnicodeError:
                raise InputError(
                    f"{self.name}: line {number} is not {encoding.upper()} text: "
                    "save the file as UTF-8"
                ) from None


@contextlib.contextmanager
def _opened(path: str, compression: str | None) -> Iterator[IO[bytes]]:
    with reading(path, f"{compression or 'text'} file"), open_file(path) as file:
        yield file if compression is None else decompress(file, compression)


def examine(path: str) -> Text:
    """Tell compression and encoding (UTF-8, 16 or 32) from the first bytes, whatever the name."""
    with _opened(path, None) as file:
        start = file.read(4096)
    if (compression := codec_of(start)) is not None:
        with _opened(path, compression) as file:
            start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return Text(path, encoding, mark, compression)
    # In UTF-16 every ASCII character has a NUL, on the same side; a stray NUL decides nothing.
    even, odd = start[::2].count(0), start[1::2].count(0)
    ends = start.count(b"\n\0") + start.count(b"\0\n")
    if abs(odd - even) > len(start) // 8 or 0 < start.count(b"\n") <= ends:
        return Text(path, "utf-16-le" if odd > even else "utf-16-be", b"", compression)
    return Text(path, "utf-8", b"", compression)


def is_blank(line: str) -> bool:
    return line.isspace() or (line[0] == "\ufeff" and not line[1:].strip())


def content(line: str) -> str:
    """A line without its ending, or the byte-order mark that joining files leaves on it."""
    return line.rstrip("\r\n").removeprefix("\ufeff")


def lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, without its ending, and its number from 1."""
    return ((n, content(line)) for n, _, line in examine(path).lines() if not is_blank(line))


def suffix(path: str) -> str:
    """The suffix that names a file's format, in lower case: `.jsonl` for `A.JSONL.gz`."""
    name = path.rpartition("/")[2].lower()
    if name.endswith(SUFFIXES):
        name = name.rpartition(".")[0]
    return "." + name.rpartition(".")[2] if "." in name else ""
