"""The cost model, in multiply-adds. It sees shapes and seeded samples, never timings."""

import math

import numpy as np

from daskdedup.kernels.arrays import Array

#: Rows that an audit first scores against all rows.
SURVEY_ROWS = 4096
#: A usual sketch width, for estimates made before the data is seen.
USUAL_WIDTH = 48
#: The most that it adds in a later round, which a worker holds at once.
ROUND_ROWS = 8192
#: Rows that give the principal axes, and rounds of k-means.
AXES_ROWS, ROUNDS = 4096, 8
#: A unit of k-means takes about this many rows of the sample, or at most this many bytes of them.
GROUP_ROWS, GROUP_BYTES = 1 << 16, 1 << 26
MOST_CHOSEN_CLUSTERS = 100_000
_FEWEST_ROWS_A_CLUSTER = 256
_TRAINING_ROWS_A_CLUSTER = 32
_FEWEST_TRAINING_ROWS = 8192
# Assigning every row at full width is left alone while it costs less than this.
_CHEAP = 2e10
# Centroids keep to the first axes that hold this share of the variance.
_VARIANCE_KEPT = 0.5
_RANKS = (64, 128, 256)
# What `probe` spends on a row: by value for reading and projecting it, and then for all its cuts.
_HANDLING, _CUTTING = 300, 250_000
# A bin holds this many times the rows of a usual cell, or else this many rows.
_UNEVEN, _BIN_ROWS = 4, 1 << 18
# A cell's number and a row's role fit in 16 bits together.
_MOST_CELLS = 1 << 14
# About a second of one core; any search that costs less is exact.
_NEGLIGIBLE = 1e11


def cluster_count(rows: int) -> int:
    """A k at which assigning a row costs about as much as comparing it within its cluster.

    It does not depend on eps or the search, so every run of an input shares it.
    """
    return max(1, min(round(math.sqrt(rows)), rows // _FEWEST_ROWS_A_CLUSTER, MOST_CHOSEN_CLUSTERS))


def training_rows(rows: int, clusters: int) -> int:
    return min(rows, max(_FEWEST_TRAINING_ROWS, _TRAINING_ROWS_A_CLUSTER * clusters))


def centroid_rank(rows: int, width: int, clusters: int, energy: Array) -> int:
    """How many axes the centroids may use, or 0 for the full width."""
    if rows * width * clusters > _CHEAP:
        # The first axis is the mean, which is not variance.
        held = (np.cumsum(energy) - energy[0]) / max(1 - energy[0], 1e-12)
        for rank in _RANKS:
            if 2 * rank <= width and held[rank - 1] >= _VARIANCE_KEPT:
                return rank
    return 0


def cell_count(rows: int) -> int:
    """The cells of a cut. More are smaller and quicker to search, but take longer to route to."""
    return 1 if rows < 1 << 14 else min(round(math.sqrt(rows) / 16), _MOST_CELLS)


def most_in_bin(rows: int) -> int:
    return max(_BIN_ROWS, _UNEVEN * rows // cell_count(rows))


def passes(rows: int) -> int:
    """How often a bin is cut into leaves. More spare the moving of codes, where they are many."""
    return 2 if rows < 1 << 22 else 3 if rows < 1 << 26 else 4


def usual_cuts(rows: int) -> int:
    """The cuts that find 99%, for estimates: fitted to text at eps 0.1."""
    return max(2, round(1.6 * rows**0.12))


def exact_is_cheap(keys: int, queries: int, width: int, pair_cost: float = USUAL_WIDTH) -> bool:
    """Whether comparing all pairs costs at most half as much again as `probe`."""
    pairs = keys * queries - min(keys, queries) ** 2 / 2
    survey = pairs * min(1.0, SURVEY_ROWS / max(queries, 1))
    probe = survey * pair_cost + keys * (width * _HANDLING + _CUTTING)
    return pairs * pair_cost <= max(1.5 * probe, _NEGLIGIBLE)
