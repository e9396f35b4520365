"""The right answer by brute force, in plain NumPy. It shares no code with daskdedup.

`rank` gives each row's place in the priority order: of two duplicates the lower rank stays. None
stands for input order. `vectors` may be a memory-mapped file of any length.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

BLOCK = 2048  # Rows a side of one product.
Z = 1.959964  # A normal variable lies within this many deviations 95% of the time.


@dataclass(frozen=True)
class Found:
    """A method's removals beside the truth. `low` to `high` is a 95% interval for `share`."""

    share: float  # Of the true duplicates, the share removed; NaN if there are none.
    low: float
    high: float
    checked: int  # Rows scored against all rows.
    duplicates: int  # True duplicates among them.
    wrong: int  # Rows among them that were removed and are no duplicates.

    def __str__(self) -> str:
        interval = f" ({self.low:.1%} to {self.high:.1%})" if self.low < self.high else ""
        return f"{self.share:.1%}{interval}" if self.duplicates else "no duplicates"


def sample_rows(rows: int, size: int | None, seed: int = 0) -> np.ndarray:
    """`size` distinct row numbers in ascending order, or all of them."""
    if size is None or size >= rows:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, size, replace=False))


def scores(
    vectors: np.ndarray, rank: np.ndarray | None = None, rows: np.ndarray | None = None
) -> np.ndarray:
    """The largest float64 cosine of each of `rows` (all) to an earlier row; -inf for the first.

    Every pair is multiplied in float32, and those within rounding of a row's best again in float64.
    """
    rank = np.arange(len(vectors)) if rank is None else np.asarray(rank)
    rows = np.arange(len(vectors)) if rows is None else np.asarray(rows)
    rounding = 2 * (vectors.shape[1] + 8) * np.finfo(np.float32).eps  # Over twice the worst error.
    order = np.argsort(rank[rows])
    ranks, asked = rank[rows[order]], _normalised(vectors[rows[order]])
    asked32 = asked.astype(np.float32)
    best = np.full(len(rows), -np.inf)
    for start in range(0, len(vectors), BLOCK):
        by_rank = np.argsort(rank[start : start + BLOCK])
        others = np.asarray(vectors[start : start + BLOCK])[by_rank]
        others32 = _normalised(others, np.float32)
        # Both sides are in priority order, so a row's earlier rows are a prefix of `others`.
        earlier = np.searchsorted(rank[start + by_rank], ranks)
        for first in range(np.searchsorted(earlier, 1), len(rows), BLOCK // 8):
            part = slice(first, first + BLOCK // 8)
            fewest, most = earlier[part][[0, -1]]
            rough = asked32[part] @ others32[:most].T
            rough[:, fewest:][np.arange(fewest, most) >= earlier[part, None]] = -np.inf
            highest = rough.max(axis=1)
            floor = np.maximum(highest, best[part]) - rounding
            (live,) = np.nonzero(highest >= floor)
            close = rough[live] >= floor[live, None]
            (columns,) = np.nonzero(close.any(axis=0))
            exact = asked[first + live] @ _normalised(others[columns]).T
            top = exact.max(axis=1, where=close[:, columns], initial=-np.inf)
            best[first + live] = np.maximum(best[first + live], top)
    return best[np.argsort(order)]


def cosines(vectors: np.ndarray, rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The float64 cosine of each of `rows` with its partner."""
    return np.einsum("ij,ij->i", _normalised(vectors[rows]), _normalised(vectors[partners]))


def is_duplicate(score: np.ndarray, eps: float) -> np.ndarray:
    """Which scores mark a duplicate: rounded to float32, those above 1 - eps or equal to 1."""
    rounded = score.astype(np.float32)
    return (rounded > np.float32(1 - eps)) | (rounded == 1)


def is_copy(vectors: np.ndarray, rank: np.ndarray | None = None) -> np.ndarray:
    """Which rows hold the very same bytes as an earlier row."""
    order = np.arange(len(vectors)) if rank is None else np.argsort(rank)
    digests = np.fromiter((hashlib.sha1(row).digest() for row in np.asarray(vectors)), "V20")
    copy = np.ones(len(vectors), bool)
    copy[order[np.unique(digests[order], return_index=True)[1]]] = False
    return copy


def found(
    vectors: np.ndarray,
    removed: np.ndarray,
    rank: np.ndarray | None,
    eps: float,
    *,
    sample: int | None = None,
    seed: int = 0,
    near: bool = False,
    among: np.ndarray | None = None,
) -> Found:
    """How many of the duplicates under a method's own `rank` its mask `removed` holds.

    Only the rows in the mask `among` (all) are sampled and counted. `near` also leaves out exact
    copies of an earlier row, which any method finds.
    """
    if removed.dtype != bool or removed.shape != (len(vectors),):
        raise ValueError(f"removed is {removed.dtype} {removed.shape}; give one boolean a row")
    counted = np.ones(len(vectors), bool) if among is None else among
    (eligible,) = np.nonzero(counted & ~is_copy(vectors, rank) if near else counted)
    rows = eligible[sample_rows(len(eligible), sample, seed)]
    duplicate = is_duplicate(scores(vectors, rank, rows), eps)
    total, hits = int(duplicate.sum()), int(removed[rows][duplicate].sum())
    share = hits / total if total else float("nan")
    low, high = (share, share) if len(rows) == len(eligible) else _wilson(hits, total)
    return Found(share, low, high, len(rows), total, int(removed[rows][~duplicate].sum()))


def _wilson(hits: int, total: int) -> tuple[float, float]:
    if not total:
        return 0.0, 1.0
    middle = hits + Z**2 / 2
    reach = Z * (hits * (total - hits) / total + Z**2 / 4) ** 0.5
    return max(0.0, (middle - reach) / (total + Z**2)), min(1.0, (middle + reach) / (total + Z**2))


def _normalised(block: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    unit = np.array(block, dtype)
    unit /= np.sqrt(np.einsum("ij,ij->i", unit, unit))[:, None]
    return unit
