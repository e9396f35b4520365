"""Divide rows into tight groups of one size, and keep sets of rows in different batches."""

import numpy as np

from daskdedup.kernels import kmeans
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.neighbors import chain, cosines, label_rows
from daskdedup.kernels.products import unit_rows

#: Groups that are formed together. More give tighter groups, at a cost per row that grows alike.
CELL_GROUPS = 256
_ROUNDS = 5
# The least rise of a bid, in standard deviations of the scores. Less is slower, and no tighter.
_BID = 0.75
_SPREAD_ROWS = 512
_SPLIT_WAYS, _SPLIT_SAMPLE = 8, 2048


def shuffled(rows: Array, seed: int, purpose: str) -> Array:
    """Distinct rows in an order that depends only on which they are."""
    return rows[np.argsort(hashes(rows, seed, purpose))]


def cover(vectors: Array, rows: Array, batch: int, group: int, seed: int) -> tuple[Array, Array]:
    """Rows in whole batches, end to end with similar batches adjacent, and the rows left over.

    A batch is a random part of a group of `group` similar rows, which is a multiple of `batch`.
    """
    placed, left, pending = [rows[:0]], [rows[:0]], [shuffled(rows, seed, "cover")]
    while pending:
        cell = pending.pop()
        if len(cell) > 2 * CELL_GROUPS * group:
            pending += _split(vectors, cell)
            continue
        whole = len(cell) - len(cell) % batch
        ordered = _grouped(vectors, cell, whole, group) if whole and len(cell) > batch else cell
        placed.append(ordered[:whole])
        left.append(ordered[whole:])
    return np.concatenate(placed), np.concatenate(left)


def _split(vectors: Array, rows: Array) -> list[Array]:
    """Smaller cells: by k-means, or by halves where the rows are too alike for that."""
    sample = unit_rows(vectors, rows[:_SPLIT_SAMPLE])
    means = kmeans.train(sample, sample[:_SPLIT_WAYS], _ROUNDS)
    labels = label_rows(vectors, rows, means)
    if np.bincount(labels).max() > 0.9 * len(rows):
        return np.array_split(rows[np.argsort(labels, kind="stable")], 2)
    return [rows[labels == label] for label in range(len(means))]


def _grouped(vectors: Array, rows: Array, whole: int, group: int) -> Array:
    """Shuffled rows, ordered by k-means with fixed sizes. Those past `whole` fit no group well.

    A row's product with a group's plain mean is its mean cosine to the members, so each round
    raises the very similarity that batches are for.
    """
    sizes = np.diff([*range(0, whole, group), whole])
    means = unit_rows(vectors, rows[: len(sizes)])
    units, everyone = unit_rows(vectors, rows), np.arange(len(rows))
    # The rows left over are one more group, which has no mean.
    room = np.append(sizes, len(rows) - whole) if whole < len(rows) else sizes
    means = np.concatenate([means, np.zeros_like(means[: len(room) - len(sizes)])])
    for _ in range(_ROUNDS):
        labels = _assign(cosines(units, everyone, means), room, len(sizes))
        _average(units, labels, sizes, means)
    # Rows of zeros have no cosines, and opposite rows can cancel.
    directions = np.where(means.any(axis=1, keepdims=True), means, np.float32(1))[: len(sizes)]
    order = chain(cosines(directions, np.arange(len(sizes)), unit_rows(directions)))
    places = np.append(np.argsort(order), len(sizes))
    return rows[np.argsort(places[labels], kind="stable")]


def _assign(scores: Array, room: Array, real: int) -> Array:
    """Each row's group. Past the `real` groups, a row scores what it does on average."""
    # Centring changes no best assignment, and spares the auction the bidding up to those levels.
    scores[:, :real] -= scores[:_SPREAD_ROWS, :real].mean(axis=0)
    scores[:, real:] = scores[:, :real].mean(axis=1, keepdims=True)
    sample = scores[:_SPREAD_ROWS]
    spread = float((sample - sample.mean(axis=1, keepdims=True)).std())
    # A sample of copies can hide the range, and bids must cross it in a bounded number of steps.
    return _auction(scores, room, max(_BID * spread, float(np.ptp(scores)) / 256, 1e-9))


@compiled
def _average(units: Array, labels: Array, sizes: Array, means: Array) -> None:
    means[:] = 0
    for i in range(len(units)):
        if labels[i] < len(sizes):
            mean, unit, share = means[labels[i]], units[i], np.float32(1 / sizes[labels[i]])
            for j in range(len(mean)):
                mean[j] += share * unit[j]


@compiled
def _auction(scores: Array, room: Array, step: float) -> Array:
    """Each row's group, filling group g with `room[g]` rows, for nearly the largest total score.

    Bertsekas's auction. A group's seats are a heap by price; a row outbids the holder of the
    cheapest seat in the group that is worth most to it, by its lead over the next best.
    """
    count, groups = scores.shape
    labels = np.zeros(count, np.int64)
    if groups == 1:
        return labels
    paid, holders = np.zeros((groups, room.max())), np.full((groups, room.max()), -1)
    prices = np.zeros(groups)
    for first in range(count):
        row = first
        while row >= 0:
            best, top, second = 0, -np.inf, -np.inf
            for g in range(groups):
                worth = scores[row, g] - prices[g]
                if worth > second:
                    if worth > top:
                        best, top, second = g, worth, top
                    else:
                        second = worth
            labels[row] = best
            bid = prices[best] + top - second + step
            row = _take_seat(paid[best], holders[best], room[best], row, bid)
            prices[best] = paid[best, 0]
    return labels


@compiled
def _take_seat(paid: Array, holders: Array, seats: int, row: int, bid: float) -> int:
    """Replace the top of a heap of seats, and return its holder."""
    ousted: int = holders[0]
    seat, child = 0, 1
    while child < seats:
        if child + 1 < seats and paid[child + 1] < paid[child]:
            child += 1
        if paid[child] >= bid:
            break
        paid[seat], holders[seat] = paid[child], holders[child]
        seat = child
        child = 2 * seat + 1
    paid[seat], holders[seat] = bid, row
    return ousted


def separate(order: Array, batch: int, sets: Array) -> Array:
    """Swap rows between near batches until no batch holds more of a set than it must.

    A set of n rows among b batches must put ceil(n / b) in some. Only a short last batch can keep
    that bound out of reach. `sets` labels rows from 0.
    """
    order, sizes = order.copy(), np.bincount(sets)
    members, starts = np.argsort(sets, kind="stable"), np.cumsum([0, *sizes[sizes > 1]])
    members = members[sizes[sets[members]] > 1]
    limits = -(-sizes // -(-len(order) // batch))
    places = np.argsort(order)
    while _separate(order, places, batch, np.array(sets, np.int64), limits, members, starts):
        pass
    return order


@compiled
def _separate(
    order: Array,
    places: Array,
    batch: int,
    sets: Array,
    limits: Array,
    members: Array,
    starts: Array,
) -> int:
    """One pass over the sets. Each swap lowers the total excess, so the passes end."""
    batches, swaps = -(-len(order) // batch), 0
    held = np.zeros(batches, np.int64)
    for s in range(len(starts) - 1):
        rows = members[starts[s] : starts[s + 1]]
        rows = rows[np.argsort(places[rows])]
        limit, home, tried = limits[sets[rows[0]]], -1, 0
        for row in rows:
            held[places[row] // batch] += 1
        for row in rows:
            if places[row] // batch != home:
                home, tried = places[row] // batch, 0
            while held[home] > limit and tried < 2 * batches:
                other = home + (tried // 2 + 1) * (1 - 2 * (tried % 2))  # +1, -1, +2, -2, ...
                if 0 <= other < batches and held[other] < limit:
                    place = _partner(order, batch, sets, limits, home, other)
                    if place >= 0:
                        partner = order[place]
                        order[place], order[places[row]] = row, partner
                        places[partner], places[row] = places[row], place
                        held[home] -= 1
                        held[other] += 1
                        swaps += 1
                        break
                tried += 1
        for row in rows:
            held[places[row] // batch] = 0
    return swaps


@compiled
def _partner(order: Array, batch: int, sets: Array, limits: Array, home: int, other: int) -> int:
    """The place of a row of batch `other` that adds no excess by moving to `home`, or -1."""
    here, there = order[home * batch :][:batch], order[other * batch :][:batch]
    for place in range(len(there)):
        label, at_home, away = sets[there[place]], 0, 0
        for row in here:
            at_home += sets[row] == label
        for row in there:
            away += sets[row] == label
        if at_home < limits[label] or away > limits[label]:
            return other * batch + place
    return -1
