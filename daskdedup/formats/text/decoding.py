"""Text files as people save them. Every reader of text decodes it here."""

import codecs
import contextlib
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any, NamedTuple

from daskdedup.errors import InputError
from daskdedup.formats.compression import codec_of, decompressed
from daskdedup.formats.files import open_file, stop_if_unwanted
from daskdedup.formats.parts import REPLACE_IT, reading

#: Characters in a line. Far above any record; a file with no line ends is refused, not loaded.
LONGEST_LINE = 1 << 26

#: A line's number from 1, the offset of its first byte, and its text with the line end.
Line = tuple[int, int, str]

# Larger blocks fall out of the processor's cache between being read and being parsed.
_BLOCK_BYTES = 1 << 19
# A file's first block is short, since the types of its columns are learnt line by line.
_SHORT_BYTES = 1 << 16

# The one legacy encoding that is read: given the choice of others, charset-normalizer misreads
# small Western files.
_LEGACY = "Windows-1252"
# Western text looks less garbled than this. Half of what is in other scripts looks worse.
_GARBLED = 1.0
_UNMARKED = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_SAMPLE = 4096
# The library takes whole characters, so a sample must not end after the second of these bytes.
_INSIDE = re.compile(rb".?[\xd8-\xdb]|..[\x80-\xbf]", re.DOTALL)


class Block(NamedTuple):
    """Whole lines, from the one with that number and offset. With no `data`, all that are left."""

    number: int
    offset: int
    data: bytes | None = None


def _readings(sample: bytes, encodings: list[str]) -> Any:
    """Those of the encodings that can decode a sample, each with its `chaos`.

    There is no threshold, since Unicode that looks like nonsense is still Unicode.
    """
    from charset_normalizer import from_bytes

    return from_bytes(sample, 1, len(sample), math.inf, encodings, preemptive_behaviour=False)


@dataclass(frozen=True)
class Text:
    """A text file. Offsets count bytes after decompression."""

    name: str
    compression: str | None
    #: The encoding, if it is UTF-16 or UTF-32. In any other, ASCII stands for itself.
    wide: str | None
    #: The byte-order mark, if there is one.
    mark: str

    @cached_property
    def encoding(self) -> str:
        """The encoding, which the first line that is not ASCII tells, however deep it lies.

        So a UTF-8 file that is damaged further on is refused there, and not taken for another.
        """
        if self.wide or self.mark:
            return self.wide or "utf-8"
        with self._at(0) as file:
            pieces = iter(partial(_some_lines, file), b"")
            piece = next((piece for piece in pieces if not piece.isascii()), b"") + next(
                pieces, b""
            )
        lines = self._decoded(Block(1, 0, piece))
        line = next((line for line in lines if not line.isascii()), "")
        start = max(0, len(re.split(r"[^\0-\x7f]", line, maxsplit=1)[0]) - _SAMPLE // 2)
        sample = line[start : start + _SAMPLE].encode(errors="surrogateescape")
        chaos = {one.encoding: one.chaos for one in _readings(sample, ["utf_8", _LEGACY])}
        return _LEGACY if "utf_8" not in chaos and chaos.get("cp1252", 9) < _GARBLED else "utf-8"

    @property
    def legacy_encoding(self) -> str | None:
        """The encoding, if the lines read so far have shown one that is not Unicode."""
        return _LEGACY if vars(self).get("encoding") == _LEGACY else None

    def encode(self, content: str) -> bytes:
        """Text as this file spells it. ASCII needs no search for the encoding."""
        try:
            return content.encode(self.encoding if self.wide or not content.isascii() else "ascii")
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.name} is {self.encoding} text, which cannot take the "
                f"{content[error.start]!r} of an added column: save the file as UTF-8"
            ) from None

    def decode(self, line: bytes) -> str:
        """A line to show, damaged or not."""
        return line.decode(self.encoding if self.wide or not line.isascii() else "ascii", "replace")

    @contextlib.contextmanager
    def _at(self, offset: int) -> Iterator[IO[bytes]]:
        with _opened(self.name, self.compression) as file:
            if not self.compression:
                file.seek(offset)
            while self.compression and (passed := len(file.read(min(offset, _BLOCK_BYTES)))):
                offset -= passed
            yield file

    def blocks(self, offset: int) -> Iterator[tuple[int, bytes | None]]:
        """The offset and data of each `Block` from the line at `offset`.

        There is data as far as LF ends the lines, and ASCII stands for itself.
        """
        offset, size = max(offset, len(self.encode(self.mark))), _SHORT_BYTES
        with self._at(offset) as file:
            while not self.wide:
                if not (data := file.read(size) + file.readline(LONGEST_LINE - size)):
                    return
                if not data.endswith(b"\n") and file.read(1):
                    break
                yield offset, data
                offset, size = offset + len(data), _BLOCK_BYTES
        yield offset, None

    def _decoded(self, block: Block) -> Iterator[str]:
        """Lines in which undecodable bytes are surrogates, so that their line is known."""
        with self._at(block.offset) if block.data is None else io.BytesIO(block.data) as file:
            errors = "surrogatepass" if self.wide else "surrogateescape"
            decoded = io.TextIOWrapper(file, self.wide or "utf-8", errors, newline="")
            try:
                yield from iter(partial(decoded.readline, LONGEST_LINE + 1), "")
            except UnicodeError:  # UTF-16 or UTF-32 that ends inside a character.
                yield "\ud800"

    def lines(self, number: int = 1, offset: int = 0, data: bytes | None = None) -> Iterator[Line]:
        """Every line of a `Block`, which encodes back to its very bytes."""
        offset = checked = max(offset, len(self.encode(self.mark)))
        try:
            for line in self._decoded(Block(number, offset, data)):
                if offset >= checked:
                    checked = offset + _SHORT_BYTES
                    stop_if_unwanted()
                if (size := len(line)) > LONGEST_LINE:
                    raise InputError(
                        f"{self.name}: line {number} is over {LONGEST_LINE:,} characters"
                    )
                if self.wide or not line.isascii():
                    if self.encoding == _LEGACY:
                        line = line.encode(errors="surrogateescape").decode(_LEGACY)
                    size = len(line.encode(self.encoding))
                yield number, offset, line
                number, offset = number + 1, offset + size
        except UnicodeError:
            raise self._undecodable(number) from None

    def start(self) -> str:
        """The first characters, to tell a format by. Only those that are ASCII can be trusted."""
        with self._at(len(self.encode(self.mark))) as file:
            return file.read(_SAMPLE).decode(self.wide or "ascii", "replace")

    def pieces(self, number: int, offset: int) -> Iterator[str]:
        """The text from `offset`, cut anywhere between characters."""
        decoder = None
        with self._at(offset) as file:
            while (data := file.read(_SHORT_BYTES)) or decoder:
                stop_if_unwanted()
                if decoder is None and (self.wide or not data.isascii()):
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                try:
                    piece = decoder.decode(data, not data) if decoder else data.decode()
                except UnicodeDecodeError as error:
                    sound = error.object[: error.start].decode(self.encoding)
                    raise self._undecodable(number + sound.count("\n")) from None
                if not data:
                    return
                yield piece
                number += piece.count("\n")

    def _undecodable(self, number: int) -> InputError:
        return InputError(
            f"{self.name}: line {number} is not {self.encoding.upper()} text: "
            "save the file as UTF-8"
        )


def if_cut_short(line: str) -> str:
    """What to add to the error for a faulty line, if the file ends inside it."""
    if line.endswith(("\n", "\r")):
        return ""
    return (
        f". The file ends inside that line, so it may be cut short: {REPLACE_IT}, "
        "or delete the line to read the rest"
    )


def _some_lines(file: IO[bytes]) -> bytes:
    stop_if_unwanted()
    return file.read(_SHORT_BYTES) + file.readline(_SHORT_BYTES)


@contextlib.contextmanager
def _opened(path: str, compression: str | None) -> Iterator[IO[bytes]]:
    with reading(path, f"{compression or 'text'} file"), open_file(path) as file:
        yield decompressed(file, compression)


def examine(path: str) -> Text:
    """Tell compression, UTF-16 and UTF-32 from a file's first bytes, whatever its name."""
    with _opened(path, None) as file:
        compression = codec_of(file)
    with _opened(path, compression) as file:
        start = file.read(_SAMPLE + 1)
    end = min(_SAMPLE, len(start) // 2 * 2)
    while 4 < end < len(start) and _INSIDE.match(start, end - 2):
        end -= 4
    sample = start[:end]
    # Almost any bytes decode as UTF-16, but with no NUL they could hold no line end.
    encodings = ["utf_8", "latin_1", "utf_16", "utf_32", *_UNMARKED * (0 in sample)]
    best = min(_readings(sample, encodings), key=_doubt).encoding
    if best in ("utf_16", "utf_32"):
        best += "_le" if start[0] == 0xFF else "_be"
    wide = best.replace("_", "-") if best in _UNMARKED else None
    marked = start.startswith("\ufeff".encode(wide or "utf-8"))
    return Text(path, compression, wide, "\ufeff" * marked)


def _doubt(reading: Any) -> tuple[bool, float]:
    """A wrong width or byte order loses the line ends, and turns ASCII into longer characters."""
    growth = len(reading.output()) / (len(reading.raw) or 1)
    return "\n" not in str(reading), reading.chaos / 3 + growth


def is_blank(line: str) -> bool:
    return line.isspace() or (line[0] == "\ufeff" and not line[1:].strip())


def content(line: str) -> str:
    """A line without its ending, or the byte-order mark that joining files leaves on it."""
    return line.rstrip("\r\n").removeprefix("\ufeff")


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, without its ending, and its number from 1."""
    return ((n, content(line)) for n, _, line in examine(path).lines() if not is_blank(line))
