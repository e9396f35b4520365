"""Zarr arrays behind a URL."""

from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore

from daskdedup.paths import is_url


class _ForwardStore(FsspecStore):
    """Asks for a shard's index by its place from the start: Azure takes no range from the end."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if isinstance(byte_range, SuffixByteRequest):
            try:
                size = await self.getsize(key)
            except FileNotFoundError:
                return None
            byte_range = RangeByteRequest(max(size - byte_range.suffix, 0), size)
        return await super().get(key, prototype, byte_range)


def readable_store(path: str) -> str | FsspecStore:
    """What to give `zarr.open` to read a local path or a URL."""
    return _ForwardStore.from_url(path, read_only=True) if is_url(path) else path
