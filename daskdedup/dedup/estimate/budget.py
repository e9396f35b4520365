"""How much memory units take, and so how many rows one may hold."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

from daskdedup.dedup.estimate import costs
from daskdedup.errors import InputError
from daskdedup.execute.resources import CrowdedError, Resources
from daskdedup.kernels import bits
from daskdedup.kernels.codes import code_bytes
from daskdedup.kernels.sketch import MOST_AXES
from daskdedup.store.folder import size_text
from daskdedup.store.layout import Layout

# A worker with its libraries and compiled kernels loaded, before any data.
_IDLE_BYTES = 260_000_000
# Dask's nanny ends a worker at 95% of its limit; the allocator holds some freed memory.
_USABLE = 0.85
# Lists of pairs, kernel scratch and a Parquet reader's pages.
_SCRATCH_BYTES = 40_000_000
# A searched row's ranks, places and the like.
_BOOKKEEPING_BYTES = 200
# The same for a row of bits, and how many full buckets a unit has room for beside its share.
_ENTRY_BYTES, _FLOODS = 100, 4
# Four candidates of a row, and a copy of some.
_CANDIDATE_BYTES = 96
# Larger units gain nothing and lose more to a crash.
_LARGEST_UNIT_BYTES = 4_000_000_000

#: A search unit streams up to this many queries for each key that it could hold.
QUERIES_A_KEY = 8
#: A regroup unit takes this share of the rows that a search unit holds.
REGROUP_SHARE = 0.25
#: A merge unit reads a piece from every search unit, so there are few, of up to this many rows.
MERGE_ROWS = 1 << 21


class _Budget(ABC):
    """The sums that turn a search's needs into a worker's, and back."""

    layout: Layout
    words: int

    @property
    @abstractmethod
    def key_bytes(self) -> float: ...

    @property
    @abstractmethod
    def streaming_bytes(self) -> int: ...

    @property
    @abstractmethod
    def shared_bytes(self) -> int: ...

    @abstractmethod
    def fitting_bytes(self, threads: int) -> float: ...

    @property
    def least_rows(self) -> int:
        """The fewest keys that a search unit must be able to hold."""
        return self.layout.block

    def worker_bytes(self, threads: int, keys: int) -> int:
        """The limit that a worker needs if each of its threads holds `keys` keys."""
        search = self.streaming_bytes + keys * self.key_bytes
        merging = min(self.layout.rows, MERGE_ROWS) * 2 * (16 + 8 * self.words)
        unit = max(search, merging, self.fitting_bytes(threads))
        return math.ceil((self.shared_bytes + threads * unit) / _USABLE)

    def capacity(self, resources: Resources) -> int:
        """The most keys that a search unit may hold. Raises if the limit cannot work.

        CUDA's share of the memory leads to smaller units or fewer threads. It is a rough figure,
        so no run is refused for it.
        """
        room, threads = resources.memory - resources.reserved, resources.threads
        needs = partial(self.worker_bytes, keys=self.least_rows)
        while resources.elastic and threads > 1 and room < needs(threads):
            threads -= 1
        if threads < resources.threads:
            raise CrowdedError(threads)
        if resources.memory < (needed := needs(threads)):
            raise InputError(
                f"a memory limit of {size_text(resources.memory)} is too small for a worker "
                f"with {resources.threads} thread{'s' * (resources.threads > 1)} on this input: "
                f"give at least {math.ceil(needed / 1e7) * 10}MB"
            )
        free = (_USABLE * room - self.shared_bytes) / resources.threads
        free = min(free - self.streaming_bytes, _LARGEST_UNIT_BYTES)
        return max(self.least_rows, int(free / self.key_bytes))


@dataclass(frozen=True)
class Shape(_Budget):
    """What memory depends on. Before the data is seen, sketches are taken to be the widest."""

    layout: Layout
    width: int
    row_bytes: int
    clusters: int
    words: int = 2
    sketch_width: int = MOST_AXES
    rank: int = 0

    @property
    def _sketched_row(self) -> int:
        # Coordinates, then the codes twice: by row and as panels.
        sketches = min(self.width, max(self.sketch_width, self.rank)) + 2
        sketches += min(self.width, self.sketch_width)
        return self.row_bytes + 4 * sketches + 24 * self.words + _BOOKKEEPING_BYTES

    @property
    def key_bytes(self) -> float:
        """The memory that one key takes: itself, a piece being read, and the matches found."""
        matches = QUERIES_A_KEY * (28 + 8 * self.words)
        return self._sketched_row + REGROUP_SHARE * self.row_bytes + matches

    @property
    def streaming_bytes(self) -> int:
        """The memory that a block takes as it passes through a unit, with its copy."""
        return self.layout.block * (self._sketched_row + self.row_bytes) + _SCRATCH_BYTES

    @property
    def shared_bytes(self) -> int:
        """What a worker loads once: the centroids in three forms, and a survey's sample."""
        centroids = 4 * self.clusters * (self.width + 2 * (self.rank or self.width))
        sample = min(self.layout.rows, costs.ROUND_ROWS) * (self.row_bytes + 4 * MOST_AXES)
        return _IDLE_BYTES + centroids + sample

    def fitting_bytes(self, threads: int) -> float:
        rows = costs.training_rows(self.layout.rows, self.clusters)
        group = min(costs.GROUP_BYTES, 4 * self.width * min(rows, costs.GROUP_ROWS))
        seeds = min(rows, max(costs.AXES_ROWS, 2 * self.clusters)) * (
            self.row_bytes + 8 * self.width
        )
        whole = max(3 * group + 16 * self.clusters * self.width, seeds) + _SCRATCH_BYTES
        return whole / (1 if self.clusters > 2048 else threads)


@dataclass(frozen=True)
class CodeShape(_Budget):
    """What the memory of a `probe` search of that many `rows` depends on."""

    layout: Layout
    width: int
    row_bytes: int
    rows: int
    words: int = 2

    @property
    def record_bytes(self) -> int:
        """A row's code, order, number, role and bin."""
        return code_bytes(self.width) + 8 * self.words + 11

    @property
    def key_bytes(self) -> float:
        """The memory that one row takes, with its candidates as they are listed and sent."""
        return self.record_bytes + _CANDIDATE_BYTES

    @property
    def streaming_bytes(self) -> int:
        """The bin that is being searched."""
        rows = min(self.rows, costs.most_in_bin(self.rows))
        return rows * (self.record_bytes + 8 * self.words + _ENTRY_BYTES)

    @property
    def least_rows(self) -> int:
        return min(self.rows, costs.most_in_bin(self.rows))

    @property
    def shared_bytes(self) -> int:
        return _IDLE_BYTES

    def fitting_bytes(self, threads: int) -> float:
        return 0

    def held_vectors(self, resources: Resources) -> int:
        """How many rows a unit of the recheck may take. It can hold each vector twice."""
        room = self.capacity(resources) * self.key_bytes
        return int(room / (2 * self.row_bytes + _BOOKKEEPING_BYTES))


@dataclass(frozen=True)
class BitShape(_Budget):
    """What the memory of a search of signs depends on."""

    layout: Layout
    width: int
    words: int = 2

    @property
    def record_bytes(self) -> int:
        """A row's bits, order, number and role."""
        return 8 * (bits.word_count(self.width) + self.words) + 9

    @property
    def key_bytes(self) -> float:
        """The memory that one row takes: as read, as sorted, its entries and its match."""
        return 2.5 * self.record_bytes + 24 * self.words + _ENTRY_BYTES

    @property
    def streaming_bytes(self) -> int:
        """A block of signs as it is packed, a bucket's panels, and a part's floods."""
        floods = int(_FLOODS * bits.MOST_KEYS * self.key_bytes)
        return self.layout.block * (self.width + 2 * self.record_bytes) + floods

    @property
    def shared_bytes(self) -> int:
        return _IDLE_BYTES

    def fitting_bytes(self, threads: int) -> float:
        return 0
