"""The cost model, in multiply-adds. It sees shapes and seeded samples, never timings."""

import math

import numpy as np

from daskdedup.kernels.arrays import Array

#: Rows that a survey first scores against all rows: half to calibrate, half to audit.
SURVEY_ROWS = 8192
#: A usual sketch width, for estimates made before the data is seen.
USUAL_WIDTH = 48
#: Rows of each of a survey's samples in one round, which a worker holds at once.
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
# Reading, sketching and moving a row, in all the passes of `probe`, by value in the row.
_HANDLING = 700
# About a second of one core; any search that costs less is exact.
_NEGLIGIBLE = 1e11


def cluster_count(rows: int) -> int:
    """A k near the least work a row: 2k products with centroids, visits * rows / 2k with rows.

    Uneven clusters are cheaper to merge than to split, which the factor below the optimum's 1.5
    allows for. It does not depend on eps or the search, so every run of an input shares it.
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


def usual_visits(clusters: int) -> float:
    """The clusters that a row visits, for estimates: fitted to text at eps 0.1, k up to 3,000."""
    return float(min(clusters, 2 * clusters**0.27))


def compared_share(clusters: int, visits: float | None = None) -> float:
    """The share of all pairs that a search compares if each row visits that many clusters."""
    return min(1.0, (visits or usual_visits(clusters)) / max(clusters, 1))


def exact_is_cheap(rows: int, width: int, clusters: int, pair_cost: float = USUAL_WIDTH) -> bool:
    """Whether comparing all pairs costs at most half as much again as `probe`."""
    exact = rows * rows / 2 * pair_cost
    survey = SURVEY_ROWS * rows / 2 * pair_cost
    probe = exact * compared_share(clusters) + survey + rows * width * _HANDLING
    return exact <= max(1.5 * probe, _NEGLIGIBLE)
