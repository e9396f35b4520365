"""Finding the picture inside plain borders, letterbox bars and bars with a caption."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from daskdedup.kernels.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE = 256
# Grey levels by which a pixel of a bar may differ from its colour, after compression.
_TOLERANCE = 6
# The share of a line that has the bar's colour: in a plain line, in one of a caption, and in the
# picture's first line behind a hard edge.
_PLAIN, _LETTERED, _BEHIND = 0.98, 0.25, 0.5
# Lines over which scaling and compression smear an edge.
_SMEAR = 3
# A caption takes at most this share of the image, and all borders leave at least this share.
_DEEPEST_CAPTION, _LEAST_LEFT = 0.35, 0.15


def small_grey(image: Image) -> Image:
    """The image at the size at which borders are sought, whatever its shape."""
    from PIL.Image import Resampling

    size = min(image.width, _SIDE), min(image.height, _SIDE)
    return image.convert("L").resize(size, Resampling.BOX)


def find_picture(grey: Array) -> tuple[int, int, int, int]:
    """The box inside the borders of what `small_grey` gives: its left, top, right and bottom."""
    edges = [0, 0, grey.shape[1], grey.shape[0]]
    # Twice, since a frame's one side may hide another's colour.
    for side in (1, 3, 0, 2) * 2:
        left, top, right, bottom = edges
        lines = grey[top:bottom, left:right]
        lines = (lines if side % 2 else lines.T)[:: 1 if side < 2 else -1]
        depth = _margin(lines)
        if len(lines) - depth >= max(_SMEAR, _LEAST_LEFT * grey.shape[1 - side % 2]):
            edges[side] += depth if side < 2 else -depth
    return edges[0], edges[1], edges[2], edges[3]


def _margin(lines: Array) -> int:
    """How many of the first lines are plain, or are a lettered bar that a straight edge ends."""
    first = lines[0].astype(np.int16)
    colour = int(np.partition(first, len(first) // 2)[len(first) // 2])
    if np.count_nonzero(np.abs(first - colour) <= _TOLERANCE) < _PLAIN * len(first):
        return 0
    distance = np.abs(lines.astype(np.int16) - colour)
    alike = (distance <= _TOLERANCE).mean(axis=1)
    plain, behind = alike >= _PLAIN, (distance <= 2 * _TOLERANCE).mean(axis=1) < _BEHIND
    bare = int(np.argmin(np.append(plain, False)))
    reach = min(int(np.argmin(np.append(alike >= _LETTERED, False))), _DEEPEST_CAPTION * len(lines))
    for depth in range(max(bare, int(reach)), bare, -1):
        after = behind[depth + _SMEAR - 1 : depth + 2 * _SMEAR]
        if plain[depth - 1] and len(after) and after.all() and not plain[depth]:
            return depth
    return bare
