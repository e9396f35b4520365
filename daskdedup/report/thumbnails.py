"""Images, and a frame of each clip, small enough to go inside the page."""

import base64
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

from daskdedup.errors import InputError
from daskdedup.formats.images.decoding import open_image, upright, visible
from daskdedup.formats.media import video
from daskdedup.formats.media.encoded import Encoded
from daskdedup.formats.media_names import kind_of

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDES = (160, 128, 96, 64, 32)
_QUALITY = 70


@dataclass(frozen=True)
class Missing:
    """Stands for a picture that cannot be shown."""

    why: str

    @classmethod
    def of(cls, item: Encoded, error: Exception) -> "Missing":
        """The error's words, less the name that the page shows anyway."""
        words = str(error)
        return cls(f"it{words.removeprefix(item.name)}" if words.startswith(item.name) else words)


def _picture(item: Encoded, kind: str | None) -> "Image":
    with item.opened("a clip" if kind == "video" else "an image") as file:
        if kind == "video":
            (image,) = video.frames(file, 1)
        else:
            opened = open_image(file)
            # A JPEG is then decoded at a fraction of its size.
            opened.draft("RGB", (_SIDES[0], _SIDES[0]))
            image = visible(upright(opened))
    image.thumbnail((_SIDES[0], _SIDES[0]))
    return image


def preview(item: Encoded, kind: str) -> Encoded | Missing:
    """A small image that stands for an item."""
    try:
        _picture(item, kind).save(file := io.BytesIO(), "PNG", compress_level=1)
    except (InputError, OSError) as error:
        return Missing.of(item, error)
    return Encoded(item.name, file.getvalue())


def thumbnail(item: Encoded | Missing, room: int) -> str | Missing:
    """A JPEG as a data URL of about `room` characters at most."""
    if isinstance(item, Missing):
        return item
    try:
        image = _picture(item, kind_of(item.content) if isinstance(item.content, str) else None)
    except (InputError, OSError) as error:
        return Missing.of(item, error)
    for side in _SIDES:
        image.thumbnail((side, side))
        file = io.BytesIO()
        # A small image is shown enlarged, where JPEG's blocks would pass for differences.
        image.save(file, "JPEG", quality=95 if max(image.size) < side else _QUALITY, optimize=True)
        if len(encoded := base64.b64encode(file.getvalue())) <= room:
            break
    return f"data:image/jpeg;base64,{encoded.decode()}"
