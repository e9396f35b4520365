"""Keys that stay on the device between calls, and the retreat when its memory runs out."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.gpu.devices import Device, Tensor, out_of_memory
from daskdedup.kernels.gpu.fallbacks import warn
from daskdedup.kernels.gpu.operands import row_bytes, unit_rows
from daskdedup.kernels.gpu.sweep import Peaks, Sweep
from daskdedup.kernels.gpu.tiles import SEGMENT, Scorer
from daskdedup.kernels.pairs import Pairs

_Result = TypeVar("_Result")

# Free memory is cut into rooms. Keys get several, a launch about four, and a float64 pass as
# many again; the rest is left to the worker's other thread.
_ROOMS, _KEY_ROOMS = 24, 8
# Below this, halving frees less than the one tile that every launch needs.
_LEAST_ROOM = 1 << 20


@dataclass
class Stay:
    """What one set of keys has on the device: all of them, or the page last used."""

    room: int
    held: tuple[tuple[int, int], Tensor] | None = None
    batch: tuple[Callable[[], object], Tensor] | None = None

    def with_batch(self, sweep: Sweep, queries: object) -> Sweep:
        """Keep a batch of queries too, if it fits: it meets the cells in several calls."""

        def load() -> Tensor:
            batch = self.batch
            if batch is None or batch[0]() is not queries:
                batch = self.batch = None
                units = unit_rows(sweep.device, sweep.queries, sweep.kind, sweep.room)
                batch = self.batch = weakref.ref(queries), units
            return batch[1]

        size = len(sweep.queries.rows) * row_bytes(sweep.queries, sweep.kind)
        return replace(sweep, batch=load) if size <= sweep.room else sweep

    def peaks(self, sweep: Sweep, pairs: Pairs, slots: int) -> Iterator[Peaks]:
        for page in sweep.pages(np.arange(-(-slots // SEGMENT)), _KEY_ROOMS * sweep.room):
            yield from sweep.peaks(pairs, page, partial(self._keys, sweep, page))

    def _keys(self, sweep: Sweep, page: Array) -> Tensor:
        # Threads may share centroids, so `held` is read once and replaced whole.
        held, name = self.held, (int(page[0]), len(page))
        if held is None or held[0] != name:
            held = self.held = None
            held = self.held = name, sweep.load(page)
        return held[1]


@dataclass(frozen=True)
class Engine:
    """A device, the scorer for its float16 tiles, and the keys that are on it now."""

    device: Device
    scorer: Scorer
    stays: dict[int, Stay] = field(default_factory=dict)

    def room(self) -> int:
        return self.device.free() // _ROOMS

    def run(
        self, keys: object, attempt: Callable[[Stay], _Result], on_cpu: Callable[[], _Result]
    ) -> _Result:
        """Call `attempt` with ever less room until it fits. What it holds goes when `keys` do."""
        if (stay := self.stays.get(id(keys))) is None:
            stay = self.stays.setdefault(id(keys), Stay(self.room()))
            weakref.finalize(keys, self.stays.pop, id(keys), None)
        while True:
            try:
                return attempt(stay)
            except Exception as error:
                if not out_of_memory(error):
                    raise
            # Out here, the traceback no longer keeps the attempt's arrays alive.
            stay.held = stay.batch = None
            self.device.release()
            if stay.room <= _LEAST_ROOM:
                message = "the GPU has no memory left for even one tile, so the CPU does this work"
                warn(message, lasting=False)
                return on_cpu()
            stay.room //= 2
