"""Decoding image files."""

from __future__ import annotations

import contextlib
import importlib
from functools import cache
from typing import IO, TYPE_CHECKING

import numpy as np

from daskdedup.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

# An image with nothing darker than this, out of 255, cannot be made out on white.
_FAINT = 224
_ORIENTATION = 274
# By EXIF's orientation, the number of Pillow's `Transpose` that undoes it. From 5 on, it lies on
# its side.
_UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
# Pillow hands this format to Ghostscript, which would run the file as a program.
_NEVER_OPENED = "EPS"


@cache
def _formats() -> list[str]:
    """The formats that Pillow can open, with those of its plug-ins that are installed."""
    from PIL import Image

    with contextlib.suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    with contextlib.suppress(ImportError):
        importlib.import_module("pillow_jxl")
    Image.init()
    return [name for name in Image.ID if name != _NEVER_OPENED]


def can_open(suffix: str) -> bool:
    from PIL import Image

    formats = _formats()
    return Image.registered_extensions().get(suffix) in (*formats, "MPO")


def open_image(file: IO[bytes]) -> Image:
    """An image of which only the header has been read."""
    from PIL import Image

    return Image.open(file, formats=_formats())


def orientation(image: Image) -> int:
    """EXIF's number for how the image lies. It is 1, upright, where the tag is damaged."""
    with contextlib.suppress(Exception):  # Pillow's parser raises many kinds.
        if (number := image.getexif().get(_ORIENTATION)) in _UNDO:
            return int(number)
    return 1


def upright(image: Image) -> Image:
    """The image as a viewer shows it, with no tag left by which it could be turned again.

    Pillow's `exif_transpose` also writes the other tags anew, and fails on damaged ones.
    """
    from PIL.Image import Transpose

    image.load()  # A TIFF file is turned by this.
    if (number := orientation(image)) == 1:
        return image
    turned = image.transpose(Transpose(_UNDO[number]))
    turned.info = {key: turned.info[key] for key in ("transparency",) if key in turned.info}
    return turned


def shown_size(file: IO[bytes]) -> tuple[int, int]:
    """The width and the height of the upright image."""
    image = open_image(file)
    sideways = image.format != "TIFF" and orientation(image) >= 5
    return (image.height, image.width) if sideways else image.size


def visible(image: Image) -> Image:
    """The image in RGB, with what `convert` would lose.

    That clips deep samples to white and drops transparency, which makes all scans, or all icons,
    one picture. Here deep samples are stretched over their range, and transparency shows white,
    or black behind a picture that is itself white.
    """
    from PIL.Image import alpha_composite, fromarray, new

    if image.mode.startswith(("I", "F")):
        samples = np.array(image, np.float64)
        finite = samples[np.isfinite(samples)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
        samples = np.nan_to_num(samples, nan=low, posinf=high, neginf=low)
        image = fromarray(np.rint((samples - low) * (255 / (high - low or 1))).astype(np.uint8))
    elif "A" in image.getbands()[-1:] or "transparency" in image.info:
        layer = image.convert("RGBA")
        image = alpha_composite(new("RGBA", layer.size, "white"), layer)
        if np.asarray(image.convert("L")).min() >= _FAINT:
            image = alpha_composite(new("RGBA", layer.size, "black"), layer)
    return image.convert("RGB")


def decode(path: str) -> Image:
    """The image in RGB as torchvision loads it. Failure is an `InputError`."""
    from PIL import UnidentifiedImageError

    try:
        with open(path, "rb") as file, open_image(file) as image:
            return image.convert("RGB")
    except UnidentifiedImageError:
        raise InputError(f"{path} is not an image that Pillow can read") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as an image: {reason}") from None
