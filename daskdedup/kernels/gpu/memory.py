"""How a worker's threads share a device: their turns, what stays on it, and the retreats."""

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskdedup.kernels.gpu.closest import Closest, batched
from daskdedup.kernels.gpu.devices import Device, Tensor, out_of_memory
from daskdedup.kernels.gpu.fallbacks import warn
from daskdedup.kernels.gpu.operands import row_bytes, unit_rows
from daskdedup.kernels.gpu.sweep import Peaks, Sweep
from daskdedup.kernels.gpu.tiles import SEGMENT, Scorer
from daskdedup.kernels.pairs import Pairs

_Result = TypeVar("_Result")

#: Threads that use the device at once: some prepare and copy while another's kernels run.
TURNS = 4
# Free memory is cut into rooms. Keys get several, and each turn's launch about four.
_ROOMS, KEY_ROOMS = 24, 8
# Below this, halving frees less than the one tile that every launch needs.
_LEAST_ROOM = 1 << 20
# Work of fewer multiply-adds, about a fifth of a second of one core, does not wait for a turn.
_BRIEF = 2e10
_LINGER_SECONDS = 30


@dataclass
class Stay:
    """What one set of keys has on the device: all of them, or the page last used."""

    room: int
    held: tuple[tuple[int, int], Tensor] | None = None
    batch: tuple[Callable[[], object], Tensor] | None = None
    _loading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def size(self) -> int:
        return sum(int(kept[1].nbytes) for kept in (self.held, self.batch) if kept)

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
        for page in sweep.pages(np.arange(-(-slots // SEGMENT)), KEY_ROOMS * sweep.room):
            keys = partial(self.page, (int(page[0]), len(page)), partial(sweep.load, page))
            yield from sweep.peaks(pairs, page, keys)

    def page(self, name: tuple[int, int], load: Callable[[], Tensor]) -> Tensor:
        """Threads that share keys wait for one copy, since the device may have room for no more."""
        with self._loading:
            held = self.held  # Read once: a retreat may drop it at any moment.
            if held is None or held[0] != name:
                held = self.held = None
                held = self.held = name, load()
        return held[1]


@dataclass(frozen=True)
class Engine:
    """A device, its kernels for float16 tiles and for codes, and the keys that are on it now."""

    device: Device
    scorer: Scorer
    closest: Closest = batched
    stays: dict[int | str, Stay] = field(default_factory=dict)
    turns: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(TURNS))
    _timers: dict[str, threading.Timer] = field(default_factory=dict)

    def room(self) -> int:
        """What other keys hold counts as free, since they give way."""
        held = sum(stay.size for stay in list(self.stays.values()))
        return (self.device.free() + held) // _ROOMS

    def run(
        self,
        keys: object,
        cost: float,
        attempt: Callable[[Stay], _Result],
        on_cpu: Callable[[], _Result],
    ) -> _Result:
        """Call `attempt` in this thread's turn, with ever less room until it fits.

        `on_cpu` gives the same result for about `cost` multiply-adds. If that is brief, it is
        called where every turn is taken, so that a busy device never leaves cores idle.
        """
        if not self.turns.acquire(blocking=cost > _BRIEF):
            return on_cpu()
        try:
            stay = self._stay(keys)
            while True:
                room = stay.room
                try:
                    return attempt(stay)
                except Exception as error:
                    if not out_of_memory(error):
                        raise
                # Out here, the traceback no longer keeps the attempt's arrays alive.
                if not self._retreat(stay, room):
                    break
        finally:
            self.turns.release()
        warn("the GPU has no memory left for even one tile, so the CPU does this work", False)
        return on_cpu()

    def _stay(self, keys: object) -> Stay:
        """What an object has here goes when it does. What a name has goes once it lies unused."""
        name = keys if isinstance(keys, str) else id(keys)
        if (stay := self.stays.get(name)) is None:
            stay = self.stays.setdefault(name, Stay(self.room()))
            if not isinstance(name, str):
                weakref.finalize(keys, self.stays.pop, name, None)
        if isinstance(name, str):
            timer = threading.Timer(_LINGER_SECONDS, self.stays.pop, (name, None))
            timer.daemon = True
            if earlier := self._timers.pop(name, None):
                earlier.cancel()
            self._timers[name] = timer
            timer.start()
        return stay

    def _retreat(self, stay: Stay, room: int) -> bool:
        """Free the device, and halve the `room` that failed unless other keys were in the way.

        Threads that share keys run out together, and so halve it only once.
        """
        stays = list(self.stays.values())
        crowded = sum(other.size for other in stays if other is not stay) > stay.room
        for each in stay, *stays:
            each.held = each.batch = None
        self.device.release()
        if not crowded and room <= _LEAST_ROOM:
            return False
        stay.room = min(stay.room, room if crowded else room // 2)
        return True
