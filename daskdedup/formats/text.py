"""Text files as people save them. Every reader of text decodes it here."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from typing import IO

from daskdedup.errors import InputError
from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
#: Characters in a line. Far above any record; a file with no line ends is refused, not loaded.
LONGEST_LINE = 1 << 26


def _encoding(start: bytes) -> str:
    for mark, name in _MARKS:
        if start.startswith(mark):
            return name
    # No text holds NUL, but in UTF-16 every ASCII character has one, on the same side.
    even, odd = start[::2].count(0), start[1::2].count(0)
    return "utf-8" if even == odd else "utf-16-le" if odd > even else "utf-16-be"


@contextlib.contextmanager
def open_text(path: str) -> Iterator[IO[str]]:
    """UTF-8, 16 or 32, with or without a byte-order mark. Line ends come as they are."""
    with reading(path, "text file"), open_file(path) as file:
        encoding = _encoding(file.read(4096))
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError:
            raise InputError(f"{path} is not UTF-8 or UTF-16 text: save it as UTF-8") from None


def lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, without its ending, and its number from 1."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(f"{path}: line {number} is over {LONGEST_LINE:,} characters")
            if not line.isspace():
                yield number, line.rstrip("\r\n")
