"""Decoding a few frames of a clip, with PyAV."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from daskdedup.errors import InputError
from daskdedup.extras import how_to_install

if TYPE_CHECKING:
    from PIL.Image import Image

# FFmpeg tells a format by its content. A playlist would make it read other files and URLs.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,gif,apng,h264,hevc,m4v,ivf,nut"
# A clip with less than this share of the frames that its header counts was cut off.
_WHOLE = 0.9


def require_av() -> Any:
    try:
        import av
    except ModuleNotFoundError:
        raise InputError(f"reading video needs PyAV: {how_to_install('video')}") from None
    return av


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[tuple[Any, Any]]:
    av = require_av()
    file.seek(0)
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            if (stream := container.streams.best("video")) is None:
                raise ValueError("it has no picture")
            stream.thread_count = 1  # Each core has a clip of its own.
            yield container, stream
    except av.FFmpegError as error:
        # Some of these are also an OSError, with FFmpeg's own numbers.
        raise ValueError(error.strerror) from None


def size(file: IO[bytes]) -> tuple[int, int]:
    """The width and the height of a clip as it is shown."""
    with _opened(file) as (container, stream):
        for frame in container.decode(stream):
            return _shown(frame).size
    raise ValueError("it has no frame")


def frames(file: IO[bytes], count: int) -> Iterator[Image]:
    """The frames that are shown in the middle of `count` equal shares of the clip's time.

    Times are the packets' own, since a header's duration may be missing or count the sound.
    """
    with _opened(file) as (container, stream):
        packets = [
            (packet.pts, packet.is_keyframe)
            for packet in container.demux(stream)
            if packet.size and not packet.is_discard
        ]
        # An edit list, or an AVI file's dropped frames, also make for fewer than the count.
        end = max((at for at, _ in packets if at is not None), default=0) - (stream.start_time or 0)
        early = end < _WHOLE * (stream.duration or 0)
        if early and len(packets) + 1 < _WHOLE * stream.frames:
            raise ValueError(f"it is cut short, at frame {len(packets):,} of {stream.frames:,}")
        # Other containers' times are guesses, or their seeking is.
        timed = any(name in container.format.name for name in ("mov", "matroska", "flv"))
    timed = timed and all(at is not None for at, _ in packets)
    times = sorted(at for at, _ in packets) if timed else list(range(len(packets)))
    if not times:
        raise ValueError("it has no frame")
    length = (times[-1] - times[0]) * len(times) / max(1, len(times) - 1)
    middles = (times[0] + length * (at + 0.5) / count for at in range(count))
    wanted = [times[bisect.bisect_right(times, middle) - 1] for middle in middles]
    yield from _decoded(file, wanted, sorted(at for at, key in packets if key) if timed else None)


def _decoded(file: IO[bytes], wanted: list[int], keys: list[int] | None) -> Iterator[Image]:
    """The frames at those times, skipping to key frames. With no `keys`, times are counts."""
    with _opened(file) as (container, stream):
        decoded, frame, now = container.decode(stream), None, float("-inf")
        counted = iter(range(1 << 62))
        for time in wanted:
            before = bisect.bisect_right(keys or (), time)
            if keys and before > 1 and keys[before - 1] > now:
                container.seek(keys[before - 1], stream=stream)
                decoded = container.decode(stream)
            while now < time and (later := next(decoded, None)) is not None:
                frame, now = later, next(counted) if keys is None else later.pts or 0
            if frame is None:
                raise ValueError("no frame can be decoded")
            yield _shown(frame)


def _shown(frame: Any) -> Image:
    """A phone stores a clip on its side, with the angle by which a player turns it."""
    # PyAV keeps a scaler for each thread. One with threads of its own hangs a later fork.
    image: Image = frame.to_image(threads=1)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
