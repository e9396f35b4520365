"""Images, small enough to go inside the page."""

import base64
import io
import os

from daskdedup.formats.images.decoding import visible

_SIDES = (160, 128, 96, 64, 32)
_QUALITY = 70


def thumbnail(path: str, room: int) -> str | None:
    """A JPEG as a data URL of about `room` characters at most; None if it cannot be read."""
    from PIL import Image, ImageOps

    if not os.path.isfile(path):
        return None
    try:
        with Image.open(path) as opened:
            # A JPEG is then decoded at a fraction of its size.
            opened.draft("RGB", (_SIDES[0], _SIDES[0]))
            image = visible(ImageOps.exif_transpose(opened))
    except Exception:  # Pillow's decoders raise many kinds on a damaged file.
        return None
    for side in _SIDES:
        image.thumbnail((side, side))
        file = io.BytesIO()
        # A small image is shown enlarged, where JPEG's blocks would pass for differences.
        image.save(file, "JPEG", quality=95 if max(image.size) < side else _QUALITY, optimize=True)
        if len(encoded := base64.b64encode(file.getvalue())) <= room:
            break
    return f"data:image/jpeg;base64,{encoded.decode()}"
