"""Deal rows to ranks in equal counts and near-equal total cost."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.streams.hashing import Words
from daskdedup.streams.nodes import Indices, Mask, View
from daskdedup.streams.tables import Table
from daskdedup.streams.weights import Floats

# Swapping stops on these counts, never on time: every rank must arrive at the same plan.
CLOSE_ENOUGH = 1e-4  # of the mean load
PARTNERS = 8  # the lightest ranks that the heaviest tries to swap with
PLAN_SWAPS = 256
BATCH_SWAPS = 16


def deal(costs: Floats, world: int, swaps: int = PLAN_SWAPS) -> Indices:
    """An order of `costs` in which rank r takes positions r, r + world and so on, costliest first.

    The costliest row goes to the least loaded rank that has room, and so on down; then the heaviest
    rank swaps rows with light ones. Equal costs keep their order.
    """
    by_cost = np.argsort(-costs, kind="stable")
    if world == 1 or len(costs) <= world:
        return by_cost
    hands, loads = _greedy(costs[by_cost], world)
    _swap(costs[by_cost], hands, loads, swaps)
    order = np.empty_like(by_cost)
    for rank, hand in enumerate(hands):
        order[rank::world] = by_cost[hand]
    return order


def _greedy(descending: Floats, world: int) -> tuple[list[Indices], Floats]:
    room = [len(range(rank, len(descending), world)) for rank in range(world)]
    # Every seat will cost at least the cheapest row, so each rank starts with that much.
    floor = float(descending[-1])
    heap = sorted((seats * floor, rank) for rank, seats in enumerate(room))
    hands: list[list[int]] = [[] for _ in room]
    loads = np.empty(world)
    for place, cost in enumerate((descending - floor).tolist()):
        load, rank = heap[0]
        hand = hands[rank]
        hand.append(place)
        if len(hand) < room[rank]:
            heapq.heapreplace(heap, (load + cost, rank))
        else:
            heapq.heappop(heap)
            loads[rank] = load + cost
    return [np.array(hand) for hand in hands], loads


def _swap(descending: Floats, hands: list[Indices], loads: Floats, swaps: int) -> None:
    """Lower the heaviest load by exchanging one row at a time. Hands stay sorted."""
    goal = np.cumsum(loads)[-1] / len(loads) * (1 + CLOSE_ENOUGH)
    for _ in range(swaps):
        *others, heavy = np.argsort(loads, kind="stable")
        if loads[heavy] <= goal:
            return
        given = descending[hands[heavy]]
        for light in others[:PARTNERS]:
            gap, taken = loads[heavy] - loads[light], descending[hands[light]]
            # The best exchange moves half the gap: look on both sides of that for each given row.
            above = np.searchsorted(-taken, gap / 2 - given)
            nearest = np.clip(np.stack([above - 1, above]), 0, len(taken) - 1)
            moved = given - taken[nearest]
            side, mine = divmod(int(np.argmin(np.abs(moved - gap / 2))), len(given))
            if 0 < moved[side, mine] < gap:
                theirs = nearest[side, mine]
                hands[heavy][mine], hands[light][theirs] = hands[light][theirs], hands[heavy][mine]
                for rank, sign in (heavy, -1), (light, 1):
                    hands[rank].sort(kind="stable")
                    loads[rank] += sign * moved[side, mine]
                break
        else:
            return


@dataclass(frozen=True, eq=False)
class BalancedBatches(View):
    """The source's rows, with each global batch of `world * batch_size` dealt by cost."""

    costs: Table
    batch_size: int
    world: int

    @property
    def window(self) -> int:
        # A rank deals a whole global batch to learn its own part, so it looks only a little ahead.
        return self.batch_size * max(1, 4096 // (self.batch_size * self.world))

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        assert len(epochs) == 1, "only a sampler reads this node, an epoch at a time"
        span = self.batch_size * self.world
        batches, which = np.unique(positions // span, return_inverse=True)
        members = batches[:, None] * span + np.arange(span)
        present: Mask = members < (np.iinfo(np.int64).max if self.size is None else self.size)
        costs = np.zeros(members.shape)
        costs[present] = self._costs_of(self.source.rows(epochs, members[present]))
        for batch, cost, count in zip(members, costs, present.sum(axis=1), strict=True):
            batch[:count] = batch[deal(cost[:count], self.world, BATCH_SWAPS)]
        return epochs, members[which, positions % span]

    def _costs_of(self, rows: Indices) -> Floats:
        costs: Floats = self.costs.values
        if rows.max(initial=0) >= len(costs):
            raise InputError(
                f"the stream gives row {rows.max():,}, but there are {len(costs):,} costs: "
                "give one for each row of the dataset"
            )
        return costs[rows]

    def identity(self) -> tuple[Any, ...]:
        parts = self.source.fingerprint, self.costs.fingerprint, self.batch_size, self.world
        return "balanced batches", *parts

    def describe(self) -> str:
        return f"<{self.source.describe()} balanced in {self.world} batches of {self.batch_size}>"
