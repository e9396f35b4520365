"""What a search of bits costs, in nanoseconds of a usual core, and so which bands it uses."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdedup.kernels import bits
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.bands import agreeing, band_count
from daskdedup.kernels.simd import BIT_BOUND, BIT_STEP

#: The fewest and the most rows of an audit.
AUDIT_ROWS = 2048, 4096
#: The eps of plans, which are made before it is known.
USUAL_EPS = 0.2
# Hashing and sorting a row for one band.
_ROW = 35
# Unrelated rows that share a bucket are fetched one by one; alike ones are many, and in panels.
_SCATTERED_PAIR, _PANELLED_PAIR = 15, 2
# In a panel: a step of the bound, and a word of a pair that the bound does not rule out.
_STEP, _WORD = 0.45, 0.3
# Any search that costs less is exact.
_NEGLIGIBLE = 3e8
_LONGEST, _MOST_BANDS = 64, 4096


class Bands(NamedTuple):
    """The bits in a band, and how many bands. With none, a search finds only identical rows."""

    length: int
    number: int


@dataclass(frozen=True)
class Load:
    """A search of `pairs` pairs among `rows` rows, for those within `limit` of `width` bits."""

    rows: int
    keys: int
    pairs: float
    width: int
    limit: int
    #: By the bits in which they differ, a sample's pairs. Without it all rows are unrelated.
    sampled: Array | None = None

    @property
    def _shares(self) -> Array:
        if self.sampled is None or not self.sampled.any():
            return np.bincount([self.width // 2], minlength=self.width + 1)
        shares: Array = self.sampled / self.sampled.sum()
        return shares

    def pair_cost(self) -> float:
        """What a pair costs in an exact search."""
        words, apart = bits.word_count(self.width), np.arange(self.width + 1) / self.width
        # What one step adds to the bound. Unrelated rows differ in 15 of 16 of its places.
        step = np.maximum(BIT_BOUND * 16 / 15 * (1 - (1 - apart) ** BIT_STEP), 1e-9)
        steps, most = np.ceil((self.limit + 1) / step), words // BIT_STEP
        costs = _STEP * np.minimum(steps, most) + _WORD * words * (steps > most)
        return float(self._shares @ costs)

    def band_cost(self, length: int) -> float:
        """What one band of that length costs. Duplicates end a query's search, so are left out."""
        alike = slice(self.limit + 1, 2 * self.width // 5)
        related = float(self._shares[alike] @ agreeing(self.width, length)[alike])
        return _ROW * self.rows + self.pairs * (
            _SCATTERED_PAIR * 0.5**length + _PANELLED_PAIR * related
        )


def choose_bands(load: Load, search: str, recall: float) -> Bands | None:
    """The cheapest bands that find a pair at the limit with the chance `recall`; None for exact.

    >>> million = Load(10**6, 10**6, 10**12 / 2, width=512, limit=51)
    >>> choose_bands(million, "auto", 0.99), choose_bands(million, "auto", 1)
    (Bands(length=20, number=32), None)
    """
    if not load.limit:
        return Bands(0, 0)
    exact = load.pairs * load.pair_cost()
    if search == "exact" or recall == 1 or (search == "auto" and exact <= _NEGLIGIBLE):
        return None
    best, least = None, math.inf
    # Unrelated rows must be far from filling a bucket.
    shortest = max(1, (8 * load.keys // bits.MOST_KEYS).bit_length())
    for length in range(shortest, min(_LONGEST, load.width - load.limit) + 1):
        count = band_count(load.width, length, load.limit, recall)
        if count > _MOST_BANDS or count * _ROW * load.rows > least:
            break
        if (cost := count * load.band_cost(length)) < least:
            best, least = Bands(length, int(count)), cost
    audit = exact * min(1.0, AUDIT_ROWS[0] / max(load.rows, 1))
    return None if search == "auto" and exact <= 1.5 * (least + audit) else best
