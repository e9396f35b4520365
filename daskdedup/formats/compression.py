"""Compressed files: read by what their first bytes show, and written as their names say."""

import bz2
import contextlib
import gzip
import io
import lzma
import sys
from typing import IO, Any

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4")

_CODECS = {"gz": "gzip", "zst": "zstd"}
_IN_PYTHON: dict[str, Any] = {"gzip": gzip, "bz2": bz2, "xz": lzma}
_BUFFER_BYTES = 1 << 17
_GZIP_LEVEL = 6  # gzip's own default; Python's 9 takes far longer for a little less.


def codec_of(file: IO[bytes]) -> str | None:
    """How a file is compressed, whatever its name; None if it is not."""
    import filetype

    start = file.read(512)
    file.seek(0)
    # A plain tar is known as one, whatever its first member's name looks like.
    kind = getattr(filetype.archive_match(start), "extension", None)
    # Text can start with "BZh", so the mark of the first block, or of the end, must follow.
    if kind == "bz2" and start[4:10] not in (b"1AY&SY", b"\x17rE8P\x90"):
        return None
    return _CODECS.get(kind or "", kind) if f".{kind}" in SUFFIXES else None


def decompressed(file: IO[bytes], codec: str | None) -> IO[bytes]:
    if codec is None or codec in _IN_PYTHON:
        return _IN_PYTHON[codec].open(file) if codec else file
    if codec == "zstd":
        return _from_zstd(file)
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(file, codec), _BUFFER_BYTES)


def _from_zstd(file: IO[bytes]) -> IO[bytes]:
    """With any window, as `zstd --long=31` needs. By default one over 128 MiB is refused."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    window = zstd.DecompressionParameter.window_log_max
    stream: Any = zstd.ZstdFile(file, options={window: window.bounds()[1]})
    return io.BufferedReader(stream, _BUFFER_BYTES)


def compressing(file: IO[bytes], name: str) -> contextlib.AbstractContextManager[Any]:
    """A stream that writes into `file` with the compression that `name` ends in, if any."""
    if not name.lower().endswith(SUFFIXES):
        return contextlib.nullcontext(file)
    import pyarrow as pa

    kind = name.lower().rpartition(".")[2]
    if (codec := _CODECS.get(kind, kind)) == "gzip":
        return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
    return lzma.open(file, "wb") if codec == "xz" else pa.CompressedOutputStream(file, codec)
