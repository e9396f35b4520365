"""Decoding image files."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from daskdedup.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

# An image with nothing darker than this, out of 255, cannot be made out on white.
_FAINT = 224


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


def decode(path: str, convert: Callable[[Image], Image] | None = None) -> Image:
    """The image in RGB as torchvision loads it, or by `convert`. Failure is an `InputError`."""
    from PIL import Image, UnidentifiedImageError

    try:
        with open(path, "rb") as file, Image.open(file) as image:
            return image.convert("RGB") if convert is None else convert(image)
    except UnidentifiedImageError:
        raise InputError(f"{path} is not an image that Pillow can read") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as an image: {reason}") from None
