"""A score by which the best of an image's copies is chosen.

It starts from the pixels inside any borders, and is lowered for each sign of damage. It follows
from one file alone, so it can order copies and says little about different pictures.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from daskdedup.formats.images.borders import find_picture, small_grey
from daskdedup.kernels.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

#: Sharpness is judged with a shorter side of less than twice this, at which a JPEG decodes quickly.
SIDE = 512
#: What is left of the score where only a tag turns the image upright. Some loaders ignore that.
TURNED = 0.99
_GREY = 0.5
# Bands that differ by no more than this are grey, after compression.
_COLOUR = 8
# A JPEG's mean step of quantisation at quality 75, and at 93. Steps between them only break ties,
# and a finer one is no merit, since copies are often saved with no further loss.
_FINE_STEP, _FINEST_STEP = 30, 8.0
# Enlarging and blurring leave little energy in the fine band beside that in the coarse one. The
# bands' ends are shares of the highest frequency.
_COARSE, _FINE = (0.2, 0.5), (0.65, 0.85)
# What is left of the score under each ratio. The two undo an enlargement by 1.5 and by 2.
_SOFT = {0.116: 0.4, 0.087: 0.5}
_LINES = 64
# Of otherwise equal copies, the one with fewer edges has no watermark or lettering, and the one
# with more of the faintest grain was not smoothed by a codec.
_EDGES_POWER, _GRAIN_POWER, _FAINT = -0.1, 0.08, 4
# Formats into which sites convert what they are given, and whose loss no header tells.
_CONVERTED = {"WEBP": 0.85, "AVIF": 0.85, "GIF": 0.6}
# A small image's score would otherwise be rounded too coarsely.
_SCALE = 1000


def encoding(image: Image) -> float:
    """The share of the score that a file's compression leaves, from its header."""
    tables = getattr(image, "quantization", None)
    step = max(_FINEST_STEP, float(np.mean(tables[min(tables)])) if tables else 0)
    share = min(1.0, _FINE_STEP / step) ** 0.5 * step**-0.003
    return float(share * _CONVERTED.get(image.format or "", 1))


def score(picture: Image, pixels: float) -> int:
    """The score of an RGB picture that stands for so many `pixels`."""
    grey = picture.convert("L")
    grey = grey.reduce(1 << max(0, (min(grey.size) // SIDE).bit_length() - 1))
    small = np.asarray(small_grey(grey))
    left, top, right, bottom = box = find_picture(small)
    scale = np.tile(np.divide(grey.size, small.shape[::-1]), 2)
    full = np.asarray(grey.crop(tuple((scale * box).astype(int).tolist())))
    coarse, fine = _bands(full) + _bands(full.T)
    inside = small[top:bottom, left:right].astype(np.int16)
    edges = sum(np.abs(np.diff(inside, axis=axis)).sum() for axis in (0, 1)) / inside.size
    softness = math.prod(share for limit, share in _SOFT.items() if fine <= limit * coarse)
    damage = softness * (edges + 0.01) ** _EDGES_POWER * (_grain(full) + 0.1) ** _GRAIN_POWER
    return round(_SCALE * pixels * _framing(inside, small) * _colour(picture) * float(damage))


def clip_score(frame: Image, size: int) -> int:
    """The score of a clip of `size` bytes. A codec smooths a frame, so the bytes say more."""
    small = np.asarray(small_grey(frame))
    left, top, right, bottom = find_picture(small)
    pixels = frame.width * frame.height * _framing(small[top:bottom, left:right], small)
    return round(_SCALE * pixels * _colour(frame) * float(size**0.05))


def _framing(inside: Array, whole: Array) -> float:
    """A little less than the share inside the borders, so that a copy with none comes first."""
    return float((inside.size / whole.size) ** 1.1)


def _colour(picture: Image) -> float:
    from PIL.Image import Resampling

    samples = np.asarray(picture.resize((32, 32), Resampling.NEAREST))
    return 1.0 if np.ptp(samples, axis=2).max() > _COLOUR else _GREY


def _grain(grey: Array) -> float:
    """How far pixels differ from their four neighbours, with strong edges counting as faint."""
    own = grey.astype(np.int16)
    around = own[2::2, 1:-1] + own[:-2:2, 1:-1] + own[1:-1:2, 2:] + own[1:-1:2, :-2]
    return float(
        np.minimum(np.abs(4 * own[1:-1:2, 1:-1] - around), _FAINT).sum() / max(1, around.size)
    )


def _bands(grey: Array) -> Array:
    """The shares of the energy of its rows' gradients that lie in the coarse and the fine band."""
    gradients = np.diff(grey[:: max(1, len(grey) // _LINES)].astype(np.float32), axis=1)
    if not gradients.any():
        return np.zeros(2)
    energy = np.cumsum((np.abs(np.fft.rfft(gradients, axis=1)) ** 2).sum(axis=0))
    below = np.interp([*_COARSE, *_FINE], np.linspace(0, 1, len(energy)), energy / energy[-1])
    shares: Array = below[1::2] - below[::2]
    return shares
