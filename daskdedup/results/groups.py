"""Groups: each kept row with the duplicates that it stands for, and weights from their sizes."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array
from daskdedup.results.kept_rows import writable
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.store.dataset import State

_HELD_ROWS = 1 << 22


def row_zeros(result: Result, dtype: str) -> Array:
    """One entry a row. A large array maps a file that has no name and goes when it does."""
    if (rows := result.layout.rows) <= _HELD_ROWS:
        return np.zeros(rows, dtype)
    with tempfile.TemporaryFile(dir=writable(result).path) as file:
        # Written out, since a full disk under a sparse map is a bus error.
        for part in row_slices(result):
            file.write(np.zeros(part.stop - part.start, dtype).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=rows))


def row_slices(result: Result) -> list[slice]:
    layout = result.layout
    return [slice(*layout.bounds(block)) for block in range(layout.blocks)]


def survivors(selected: Selected) -> Array:
    """For each row, the kept row that stands for it: itself if it is kept, -1 if none does."""
    result = selected.result
    links, parts = row_zeros(result, "int64"), row_slices(result)
    for block, state, kept in selected.blocks():
        partners = np.where(state == State.DUPLICATE, result.column("duplicate_of", block), -1)
        links[parts[block]] = np.where(kept, result.layout.numbers(block), partners)
    # Each pass at least halves the chains that are left.
    while parts := [part for part in parts if _jump(links, links[part])]:
        pass
    return links


def _jump(links: Array, own: Array) -> bool:
    further = np.where(own < 0, own, links[own])
    if moved := not np.array_equal(further, own):
        own[:] = further
    return moved


def successors(
    result: Result, levels_of: Callable[[int], Array], never: int
) -> tuple[Array, Array]:
    """The survivors of several selections, each of which removes all that the one before does.

    `levels_of(block)` gives the first selection that removes each row as a duplicate, or `never`.
    Returns those levels, and for each row the first of a higher level on the chain of its matches.
    That is the row itself if its level is `never`.
    """
    levels, links = row_zeros(result, "uint8"), row_zeros(result, "int64")
    parts = row_slices(result)
    for block, part in enumerate(parts):
        levels[part], partners = levels_of(block), result.column("duplicate_of", block)
        links[part] = np.where(levels[part] < never, partners, result.layout.numbers(block))

    def climb(part: slice) -> bool:
        rows = part.start + np.flatnonzero(levels[part] < never)
        rows = rows[levels[links[rows]] <= levels[rows]]
        links[rows] = links[links[rows]]
        return bool(len(rows))

    while parts := list(filter(climb, parts)):
        pass
    return levels, links


def group_sizes(result: Result, links: Array) -> Array:
    """By row, how many rows it stands for."""
    sizes = row_zeros(result, "int64")
    for part in row_slices(result):
        np.add.at(sizes, links[part][links[part] >= 0], 1)
    return sizes


def groups(selected: Selected, min_size: int) -> Iterator[tuple[int, Array]]:
    result = selected.result
    with result.reading():
        links = survivors(selected)
    sizes, parts = group_sizes(result, links), row_slices(result)
    ends, members, total = row_zeros(result, "int64"), row_zeros(result, "int64"), 0
    for part in parts:
        ends[part] = total + np.cumsum(sizes[part]) - sizes[part]
        total += int(sizes[part].sum())
    # A counting sort: `ends` advances from each group's start to its end.
    for part in parts:
        rows = part.start + np.flatnonzero(links[part] >= 0)
        rows = rows[np.argsort(links[rows], kind="stable")]
        heads = links[rows]
        members[ends[heads] + np.arange(len(rows)) - np.searchsorted(heads, heads)] = rows
        np.add.at(ends, heads, 1)
    for part in parts:
        for head in (part.start + np.flatnonzero(sizes[part] >= min_size)).tolist():
            yield head, members[ends[head] - sizes[head] : ends[head]].copy()


def group_weights(selected: Selected, power: float) -> Array:
    result, links = selected.result, survivors(selected)
    sizes, weights = group_sizes(result, links), row_zeros(result, "float64")
    for part in row_slices(result):
        grouped = links[part] >= 0
        weights[part][grouped] = sizes[links[part][grouped]] ** -power
    return weights


def cluster_weights(selected: Selected, power: float) -> Array:
    result = selected.result
    if not (arrays := result.clustering):
        raise InputError('the run has no clusters: add a dedup or prune step, or weigh by "group"')
    # The last entry is that of cluster -1: invalid rows that were kept.
    sizes = np.zeros(arrays["centroids"].shape[0] + 1)
    for block, _, kept in selected.blocks():
        np.add.at(sizes, result.column("cluster", block)[kept], 1)
    each = np.maximum(sizes, 1) ** -power
    each[-1] = np.average(each[:-1], weights=sizes[:-1]) if sizes[:-1].any() else 1
    weights, parts = row_zeros(result, "float64"), row_slices(result)
    for block, _, kept in selected.blocks():
        weights[parts[block]] = kept * each[result.column("cluster", block)]
    return weights
