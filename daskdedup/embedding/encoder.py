"""A loaded model, as the rest of the package calls it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskdedup.arguments import to_numpy
from daskdedup.embedding.unread import Unread
from daskdedup.errors import InputError
from daskdedup.formats.parts import WIDEST
from daskdedup.kernels.arrays import Array

#: What to do about a model that does not work without its own code.
OWN_CODE = (
    "A model's own code is never run. If it needs that and you trust it, load it in Python, as "
    "with SentenceTransformer(name, trust_remote_code=True), and give that object as the model"
)


def _as_given(item: Any) -> Any:
    return item


class Measured(NamedTuple):
    """Texts less any tail that the model would not read, their lengths, and what it will miss."""

    heads: list[str]
    lengths: list[int]
    #: By position, for the texts of which it misses anything.
    unread: dict[int, Unread]


def _by_characters(texts: list[str]) -> Measured:
    return Measured(texts, list(map(len, texts)), {})


@dataclass(frozen=True)
class Encoder:
    """A loaded model. `encode` takes a list of texts, or of what `prepare` made of other items.

    The model reads no further than the length `limit`, in the units of `measure`.
    """

    encode: Callable[[list[Any]], Any]
    prepare: Callable[[Any], Any] = _as_given
    measure: Callable[[list[str]], Measured] = _by_characters
    limit: int | None = None
    #: Whether `prepare` makes a picture small.
    shrinks: bool = False
    #: Where the model was put. A user's function chooses its own place.
    device: str | None = None

    def __call__(self, batch: list[Any]) -> Array:
        result = to_numpy(self.encode(batch), "float")
        try:
            vectors = np.asarray(result, np.float32)
            shape = f"shape {vectors.shape}"
        except (TypeError, ValueError):
            vectors, shape = np.empty(0, np.float32), f"a {type(result).__name__}"
        if vectors.ndim != 2 or len(vectors) != len(batch) or not 0 < vectors.shape[1] <= WIDEST:
            raise InputError(
                f"the model returned {shape} for {len(batch)} items: "
                "it must return one vector for each"
            )
        return vectors


def first_field(item: Any) -> Any:
    """The input of a dataset's `(input, target)`."""
    return item[0] if isinstance(item, tuple) and item else item
