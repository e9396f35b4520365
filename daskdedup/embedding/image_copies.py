"""The built-in model for copies of an image. Importing this imports torch.

It is DINOv2, shown what copies have in common: the picture small, grey and without its borders.
The sum over the whole and its middle changes little when a copy is cropped. A middle layer's
patches tell apart different pictures of one kind of thing, which the last layer makes alike, and
the class token tells apart different things of one texture.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from daskdedup.embedding.encoder import Encoder, first_field
from daskdedup.formats.images.borders import find_picture, small_grey
from daskdedup.formats.images.decoding import visible

# A view's side, in pixels and in the model's patches.
_SIDE, _PATCHES = 84, 6
# The share of each side that a view leaves out at each end.
_VIEWS = (0, 0.125)
_LAYER = 9
# The class token's share of the cosine.
_CLASS = 0.25
# The mean and the deviation of the pixels on which DINOv2 was trained, by channel.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def encoder(model: Any) -> Encoder:
    return Encoder(partial(_features, model), _views, shrinks=True)


def _views(item: Any) -> Any:
    from PIL.Image import Resampling

    grey = small_grey(visible(first_field(item)))
    left, top, right, bottom = box = find_picture(np.asarray(grey))
    inwards = np.array([right - left, bottom - top, left - right, top - bottom])
    boxes = (tuple((box + share * inwards).tolist()) for share in _VIEWS)
    return np.array([grey.resize((_SIDE, _SIDE), Resampling.BICUBIC, one) for one in boxes])


def _features(model: Any, batch: list[Any]) -> Any:
    grey = torch.from_numpy(np.concatenate(batch)).to(model.device)[:, None] / 255
    mean, deviation = (grey.new_tensor(one)[:, None, None] for one in (_MEAN, _DEVIATION))
    output = model(((grey - mean) / deviation).to(model.dtype), output_hidden_states=True)
    patches = model.layernorm(output.hidden_states[_LAYER])[:, 1:]
    patches = patches.reshape(len(batch), len(_VIEWS), _PATCHES, _PATCHES, -1)
    # The whole view's top and bottom are left out, since lettering goes there.
    inner = torch.cat([patches[:, 0, 1:-1], patches[:, 1]], 1)

    def summed(tokens: Any, share: float) -> Any:
        own = tokens.float().reshape(len(batch), -1, tokens.shape[-1]).sum(1)
        return torch.nn.functional.normalize(own) * share**0.5

    return torch.cat([summed(inner, 1 - _CLASS), summed(output.pooler_output, _CLASS)], 1)
