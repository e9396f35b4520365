"""The built-in model for copies of an image. Importing this imports torch.

It is DINOv2, shown the whole picture, small, grey and without its borders. That is what copies
have in common.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from daskdedup.embedding.encoder import Encoder, first_field
from daskdedup.formats.images.borders import find_frame, small_grey
from daskdedup.formats.images.decoding import visible

_SIDE = 112
# The mean and the deviation of the pixels on which DINOv2 was trained, by channel.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def encoder(model: Any) -> Encoder:
    return Encoder(partial(_features, model), _pixels, shrinks=True)


def _pixels(item: Any) -> Any:
    from PIL.Image import Resampling

    grey = small_grey(visible(first_field(item)))
    box = find_frame(np.asarray(grey)).box
    return np.asarray(grey.resize((_SIDE, _SIDE), Resampling.BICUBIC, box))


def _features(model: Any, batch: list[Any]) -> Any:
    grey = torch.from_numpy(np.stack(batch)).to(model.device)[:, None] / 255
    mean, deviation = (grey.new_tensor(one)[:, None, None] for one in (_MEAN, _DEVIATION))
    return model(pixel_values=((grey - mean) / deviation).to(model.dtype)).pooler_output
