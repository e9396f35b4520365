"""Routing and cutting with a device, exactly as `kernels.leaves` does them.

The CPU divides one group at a time. Here all the groups of many bins are divided at once, a level
at a time, and then all their leaves are compared in one launch. The codes stay on the device
through all of a bin's cuts. The host sees only the groups' sizes, and the candidates at the end.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskdedup.kernels import leaves
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.gpu.closest import Visits, lowest
from daskdedup.kernels.gpu.devices import Tensor
from daskdedup.kernels.gpu.memory import KEY_ROOMS, Engine, Stay
from daskdedup.kernels.gpu.operands import gathered
from daskdedup.kernels.gpu.tiles import spread
from daskdedup.kernels.leaves import KEY_BITS, KEY_MASK, NONE, Bin, Reach

# Bins are searched together up to this many rows, and a row takes this much of each of four rooms.
_MOST_ROWS, _ROW_BYTES = 1 << 21, 250
# The multiply-adds of one cut for each row.
_CUTTING = 40_000


def route(engine: Engine, codes: Array, cuts: Sequence[Array]) -> Array:
    device, edges = engine.device, np.cumsum([0, *map(len, cuts)])

    def attempt(stay: Stay) -> Array:
        """One launch, in which each code visits the directions of each cut."""
        steps, middles = map(np.concatenate, zip(*map(leaves.as_steps, cuts), strict=True))
        visits, ends = device.arange(len(cuts) * len(codes)), device.put(edges)
        low, high = ends[visits // len(codes)], ends[visits // len(codes) + 1]
        operands = device.put(codes.view(np.int8)), visits % len(codes), device.put(steps)
        given = Visits(*operands, device.put(middles.astype(np.int64)), low, high)
        cells = (engine.closest(device, given, 1, stay.room)[:, 0] & KEY_MASK) - low
        return device.get(device.cast(cells, "int16")).view(np.uint16).reshape(len(cuts), -1)

    return engine.run(codes, codes.size * edges[-1], attempt, partial(leaves.route, codes, cuts))


def nominate(
    engine: Engine, codes: Array, bins: Iterable[Bin], within: Reach, name: str | None = None
) -> Iterator[tuple[Array, Array]]:
    waiting, bins = deque[Bin](), iter(bins)

    def attempt(stay: Stay) -> list[tuple[Array, Array]]:
        ends = np.cumsum([len(own.rows) for own in waiting])
        batch = list(waiting)[: max(1, int(np.sum(ends <= stay.room // _ROW_BYTES)))]
        rows, signed = np.concatenate([own.rows for own in batch]), codes.view(np.int8)
        if not len(rows):
            return list(leaves.nominate(codes, batch, within))
        if name is not None and codes.nbytes <= KEY_ROOMS * stay.room:
            whole = stay.page((0, len(codes)), partial(engine.device.put, signed))
            return _search(engine, whole[engine.device.put(rows)], batch, within, stay.room)
        return _search(engine, gathered(engine.device, signed, rows), batch, within, stay.room)

    while True:
        rows = sum(len(own.rows) for own in waiting)
        while rows < _MOST_ROWS and (following := next(bins, None)) is not None:
            waiting.append(following)
            rows += len(following.rows)
        if not waiting:
            return
        # A thread that gets no turn searches one bin itself, and then asks again.
        cost, alone = _CUTTING * len(waiting[0].rows), leaves.nominate(codes, [waiting[0]], within)
        for found in engine.run(name or codes, cost, attempt, partial(list, alone)):
            waiting.popleft()
            yield found


def _search(
    engine: Engine, codes: Tensor, bins: list[Bin], within: Reach, room: int
) -> list[tuple[Array, Array]]:
    """Search bins whose codes lie one after another."""
    device, xp = engine.device, engine.device.xp
    halves = device.full((len(codes),), 0, "int64")
    for start in range(0, len(codes), step := max(1, room // (8 * codes.shape[1]))):
        wide = device.cast(codes[start : start + step], "float32")
        halves[start : start + step] = device.cast((wide * wide).sum(1) + 1, "int64") >> 1
    roles = device.cast(device.put(np.concatenate([own.roles for own in bins])), "int64")
    batch = _Batch(engine, codes, halves, roles, room)
    labelled = np.concatenate([np.diff(own.edges) for own in bins])
    label = batch.owners(labelled)
    homes, slots = spread(np.array([len(own.edges) - 1 for own in bins]))
    seeds = np.array([own.seeds for own in bins])[homes]
    candidates = device.full((len(codes), within.most), NONE, "int64")
    for seed, settled in zip(seeds.T, leaves.settled_gaps(within, seeds.shape[1]), strict=True):
        (items,) = xp.where(candidates[:, 0] >> KEY_BITS > settled)
        if len(items):
            groups = batch.counted(label[items], items, leaves.draw(seed, slots))
            batch.compare(items, *batch.divide(items, groups), within, candidates)
    (rows,) = xp.where(candidates[:, 0] < NONE)
    at, found = leaves.within_reach(device.get(candidates[rows]), within)
    queries, starts = device.get(rows)[at], np.cumsum([0, *(len(own.rows) for own in bins)])
    parts = map(slice, ends := np.searchsorted(queries, starts), ends[1:])
    return [(queries[own] - at, found[own] - at) for own, at in zip(parts, starts, strict=False)]


class _Groups(NamedTuple):
    """Runs of a list of items, on the host."""

    starts: Array
    sizes: Array
    keys: Array
    queries: Array
    seeds: Array

    def take(self, which: Array) -> "_Groups":
        return _Groups(*(column[which] for column in self))


@dataclass(frozen=True)
class _Batch:
    """The rows of some bins on the device. An *item* is the number of one."""

    engine: Engine
    codes: Tensor
    halves: Tensor
    roles: Tensor
    room: int

    def owners(self, sizes: Array) -> Tensor:
        """For runs of these sizes, the run of each place."""
        device, ends = self.engine.device, np.cumsum(sizes)
        return device.xp.searchsorted(device.put(ends), device.arange(int(ends[-1])), side="right")

    def counted(self, owners: Tensor, items: Tensor, seeds: Array) -> _Groups:
        """A group for each seed, of the items that it owns, as they lie once they are sorted."""
        device = self.engine.device
        tally = device.xp.bincount(4 * owners + self.roles[items], minlength=4 * len(seeds))
        idle, keys, queries, both = device.get(tally).reshape(-1, 4).T
        sizes = idle + keys + queries + both
        return _Groups(np.cumsum(sizes) - sizes, sizes, keys + both, queries + both, seeds)

    def closest(self, rows: Tensor, keys: Tensor, low: Tensor, high: Tensor, most: int) -> Tensor:
        visits = Visits(self.codes, rows, self.codes[keys], self.halves[keys], low, high)
        return self.engine.closest(self.engine.device, visits, most, self.room)

    def divide(self, items: Tensor, groups: _Groups) -> tuple[Array, Array]:
        """Sort the items into leaves. Returns each leaf's size, and how many of its keys count."""
        flooded, ended = np.zeros(len(groups.sizes), bool), []
        for depth in range(leaves.DEEPEST + 1):
            counts = leaves.leader_count(groups.keys, groups.queries, leaves.LEAF_ROWS)
            # No leader parts a flood's rows. Its first keys speak for all.
            flooded = (counts > 0) & (flooded | (depth == leaves.DEEPEST))
            most = np.where(flooded, np.minimum(groups.keys, leaves.LEAF_ROWS), groups.keys)
            most *= groups.queries > 0
            going = (counts > 0) & ~flooded
            ended.append(np.array([groups.starts, groups.sizes, most])[:, ~going])
            if not going.any():
                break
            groups, flooded = self._children(items, groups.take(going), counts[going])
        starts, sizes, most = np.hstack(ended)
        order = np.argsort(starts)
        return sizes[order], most[order]

    def _children(self, items: Tensor, groups: _Groups, counts: Array) -> tuple[_Groups, Array]:
        """Sort each group by its nearest leaders. Also says which children hold a whole group."""
        device, firsts = self.engine.device, np.cumsum(counts) - counts
        parent, slots = spread(counts)
        parents = groups.take(parent)
        seeds = leaves.draw(parents.seeds, slots)
        leaders = items[device.put(parents.starts + seeds % parents.sizes)]
        shifts = groups.starts - (np.cumsum(groups.sizes) - groups.sizes)
        table = device.put(np.array([shifts, firsts, firsts + counts]))
        shift, low, high = table[:, self.owners(groups.sizes)]
        rows = items[places := device.arange(len(shift)) + shift]
        owners = self.closest(rows, leaders, low, high, 1)[:, 0] & KEY_MASK
        # A child's items stay in order of priority.
        items[places] = rows[device.xp.argsort(owners * len(self.codes) + rows)]
        children = self.counted(owners, rows, seeds)
        children = children._replace(starts=children.starts + shifts[parent])
        return children, children.sizes == parents.sizes

    def compare(
        self, items: Tensor, sizes: Array, most: Array, within: Reach, candidates: Tensor
    ) -> None:
        """Offer each query the earlier of its leaf's first `most` keys."""
        device, xp, roles = self.engine.device, self.engine.device.xp, self.roles[items]
        table = np.array([np.cumsum(sizes) - sizes, np.cumsum(most) - most, most])
        start, low, limit = device.put(table)[:, self.owners(sizes)]
        earlier = xp.cumsum(roles & 1, 0) - (roles & 1)
        earlier = earlier - earlier[start]
        keys = items[((roles & 1) > 0) & (earlier < limit)]
        (asking,) = xp.where((roles > 1) & (earlier > 0))
        if not len(asking):
            return
        rows, high = items[asking], (low + xp.minimum(earlier, limit))[asking]
        found = self.closest(rows, keys, low[asking], high, within.most)
        gaps = (found >> KEY_BITS) + self.halves[rows][:, None]
        (near,) = xp.where(xp.amin(gaps, 1) <= within.radius)
        rows, gaps, columns = rows[near], gaps[near], found[near] & KEY_MASK
        inside = gaps <= within.radius
        fresh = xp.where(inside, gaps << KEY_BITS | keys[xp.where(inside, columns, 0)], NONE)
        candidates[rows] = lowest(device, candidates[rows], fresh)
