"""Making a text's vector stand also for what the model did not read.

A model reads a limited number of tokens, and makes nothing of one that its tokenizer does not know.
Stored runs rest on the values that are computed here, so they never change.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xxhash

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes

# However long a text is, its rest has a third of the say. With more, a copy whose wording overlaps
# by nine tenths would lie at the very edge of the default eps.
_MOST_REST = 1 / 3
# One unknown token takes a text at least this far, as a squared sine, from where it would be.
_LEAST_TURN = 0.2


class Unread(NamedTuple):
    """What a model misses of one text."""

    #: What lies beyond the model's limit, and its share of the text's characters.
    rest: str
    rest_share: float
    #: The pieces within the limit that became unknown tokens, and their share of the tokens.
    unknown: tuple[str, ...]
    unknown_share: float


def complete(vectors: Array, unread: Mapping[int, Unread]) -> None:
    """Change those rows in place, so that texts which differ in what was missed lie apart."""
    for at, missed in unread.items():
        if missed.unknown:
            vectors[at] = _turned(vectors[at], missed)
    if long := [at for at, missed in unread.items() if missed.rest]:
        from daskdedup.kernels.minhash import signs

        width, heads = vectors.shape[1], vectors[long]
        share = np.minimum([[unread[at].rest_share] for at in long], _MOST_REST)
        rests = signs([unread[at].rest for at in long], width) / np.sqrt(width)
        lengths = np.linalg.norm(heads, axis=1, keepdims=True)
        vectors[long] = np.sqrt(1 - share) * heads + np.sqrt(share) * lengths * rests


def _turned(vector: Array, missed: Unread) -> Array:
    """Rotate a vector in planes that its unknown pieces choose.

    Texts with the same pieces turn together, and so keep their cosine. Others turn apart.
    """
    seed = xxhash.xxh3_64_intdigest("\0".join(missed.unknown).encode())
    order = np.argsort(hashes(np.arange(len(vector)), seed, "unknown"))
    x, y = order[: len(order) // 2 * 2].reshape(2, -1)
    turn, out = max(missed.unknown_share, _LEAST_TURN), vector.copy()
    sine, cosine = np.sqrt(turn), np.sqrt(1 - turn)
    out[x], out[y] = cosine * vector[x] - sine * vector[y], sine * vector[x] + cosine * vector[y]
    return out
