"""Turning a file into the pictures that a model is shown, and measuring it on the way."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from dask.system import CPU_COUNT

from daskdedup.formats.images import fidelity
from daskdedup.formats.images.decoding import open_image, upright, visible
from daskdedup.formats.media import video
from daskdedup.formats.records import Way

if TYPE_CHECKING:
    from PIL.Image import Image

_Given = TypeVar("_Given")
_Result = TypeVar("_Result")


class Measures(NamedTuple):
    """What decoding learns. `animated` is 1 for an image of which only the first frame counts."""

    width: int
    height: int
    fidelity: int
    animated: int


@dataclass(frozen=True)
class Decoder:
    """Decodes in a run's `way`. With `draft`, a large JPEG may come at a fraction of its size."""

    way: Way
    draft: bool = False

    @property
    def what(self) -> str:
        return "a clip" if self.way.frames else "an image"

    def __call__(
        self, file: IO[bytes], size: int, prepare: Callable[[Image], Any]
    ) -> tuple[list[Any], Measures]:
        """The prepared pictures of a file of `size` bytes. Only one at a time is held in full."""
        if self.way.frames:
            return self._clip(file, size, prepare)
        image = open_image(file)
        # A phone's MPO file is one photograph, with a preview or a depth map.
        animated = getattr(image, "is_animated", False) and image.format != "MPO"
        (width, height), encoding = image.size, fidelity.encoding(image)
        if self.draft:
            image.draft(None, (fidelity.SIDE, fidelity.SIDE))
        before, turned = image.size, upright(image)
        if turned.size != before:
            width, height = height, width
        if turned is not image:
            encoding *= fidelity.TURNED
        picture = visible(turned if self.way.upright else image)
        score = fidelity.score(picture, width * height * encoding)
        return [prepare(picture)], Measures(width, height, score, animated)

    def _clip(
        self, file: IO[bytes], size: int, prepare: Callable[[Image], Any]
    ) -> tuple[list[Any], Measures]:
        pictures, count = [], self.way.frames or 1
        for at, frame in enumerate(video.frames(file, count)):
            pictures.append(prepare(frame))
            if at == count // 2:
                measures = Measures(*frame.size, fidelity.clip_score(frame, size), 0)
        return pictures, measures


@cache
def _pool() -> ThreadPoolExecutor:
    """One for each process. Decoders release the GIL, and units may be fewer than cores."""
    return ThreadPoolExecutor(CPU_COUNT, "daskdedup-decode")


def ahead(
    function: Callable[[_Given], _Result], items: Iterable[_Given], held: int
) -> Iterator[_Result]:
    """Map a function on all of this process's cores, at most `held` items ahead of the reader."""
    waiting: deque[Future[_Result]] = deque()
    try:
        for item in items:
            waiting.append(_pool().submit(function, item))
            if len(waiting) > held:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
