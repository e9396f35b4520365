"""Compressed streams, told apart by their first bytes."""

import io
from typing import IO, Any

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4")

_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    # Text can start with "BZh", so the mark of the first block, or of the end, must follow.
    **{
        b"BZh%d%s" % (level, block): "bz2"
        for level in range(1, 10)
        for block in (b"1AY&SY", b"\x17rE8P\x90")
    },
}
_BUFFER_BYTES = 1 << 17


def codec_of(start: bytes) -> str | None:
    """How a file that starts with these bytes is compressed; None if it is not."""
    return next((codec for magic, codec in _MAGIC.items() if start.startswith(magic)), None)


def decompress(file: IO[bytes], codec: str) -> IO[bytes]:
    if codec in ("zstd", "lz4"):
        import pyarrow as pa

        return io.BufferedReader(pa.CompressedInputStream(file, codec), _BUFFER_BYTES)
    import bz2
    import gzip
    import lzma

    modules: dict[str, Any] = {"gzip": gzip, "bz2": bz2, "xz": lzma}
    stream: IO[bytes] = modules[codec].open(file)
    return stream
