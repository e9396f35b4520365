"""A score by which the best of an image's copies is chosen."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE = 768
TURNED = 0.99


def encoding(image: Image) -> float:
    return 1.0


def score(picture: Image, pixels: float) -> float:
    return pixels


def clip_score(frame: Image, size: int) -> float:
    return size
