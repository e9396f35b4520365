"""What the run's own selection comes to: reasons, groups, clusters and matches with references."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.report.thresholds import Pair
from daskdedup.results.groups import group_sizes, survivors
from daskdedup.results.selected import Selected
from daskdedup.store.dataset import State

_GROUPS_SHOWN, _MEMBERS_SHOWN = 10, 5
# Members are picked from a group's first rows, which is enough to see its range.
_MEMBERS_SEEN = 1000
_MATCHES_SHOWN = 4
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Group:
    """A kept row, its `head`, that stands for `size` rows. `members` are some, closest first."""

    head: int
    size: int
    members: list[Pair]


def spread(count: int, most: int) -> list[int]:
    """Up to `most` positions of `count`, evenly from the first to the last."""
    positions: list[int] = np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
    return positions


def reasons(selected: Selected) -> dict[str, int]:
    """How many rows were removed for each reason that removed any."""
    counts = np.zeros(len(State), np.int64)
    for _, state, kept in selected.blocks():
        counts += np.bincount(state[~kept], minlength=len(State))
    return {state.name.lower(): int(counts[state]) for state in State if counts[state]}


def cluster_sizes(selected: Selected) -> Array:
    """Each cluster's kept and removed rows, the largest cluster first."""
    result = selected.result
    count = result.clustering["centroids"].shape[0] if result.clustering else 0
    sizes = np.zeros(2 * count + 2, np.int64)
    for block, _, kept in selected.blocks():
        sizes += np.bincount(2 * result.column("cluster", block) + 2 + ~kept, minlength=len(sizes))
    sizes = sizes.reshape(-1, 2)[1:]
    return sizes[np.argsort(-sizes.sum(axis=1), kind="stable")]


def largest_groups(selected: Selected) -> tuple[list[Group], int]:
    """The largest groups, and how many have more than one row."""
    result, layout = selected.result, selected.result.layout
    links = survivors(selected)
    sizes, heads, total = group_sizes(result, links), np.empty(0, np.int64), 0
    for block in range(layout.blocks):
        start, stop = layout.bounds(block)
        own = start + np.flatnonzero(sizes[start:stop] > 1)
        heads, total = np.concatenate([heads, own]), total + len(own)
        heads = heads[np.argsort(-sizes[heads], kind="stable")[:_GROUPS_SHOWN]]
    seen: dict[int, list[Pair]] = {head: [] for head in heads.tolist()}
    for block in range(layout.blocks):
        start, stop = layout.bounds(block)
        open_heads = [head for head, found in seen.items() if len(found) < _MEMBERS_SEEN]
        at = np.flatnonzero(np.isin(links[start:stop], open_heads, kind="sort"))
        if len(at):
            columns = (
                result.column(name, block)[at].tolist() for name in ("duplicate_of", "score")
            )
            for pair in map(Pair, (start + at).tolist(), *columns):
                if pair.row not in seen:
                    seen[int(links[pair.row])].append(pair)
    groups = []
    for head, found in seen.items():
        found.sort(key=lambda pair: -pair.score)
        members = [found[at] for at in spread(len(found), _MEMBERS_SHOWN)]
        groups.append(Group(head, int(sizes[head]), members))
    return groups, total


def reference_matches(selected: Selected) -> list[list[Pair]]:
    """For each reference, its closest and its loosest matches, then its first matches by words.

    A partner is one of its rows, and a match by words has a NaN score.
    """
    result = selected.result
    found: list[list[Pair]] = [[] for _ in result.manifest.references]
    worded: list[list[Pair]] = [[] for _ in found]
    for block in range(result.layout.blocks) if found else ():
        which, partners, scores = (
            result.column(name, block) for name in ("reference", "reference_row", "reference_score")
        )
        columns = result.layout.numbers(block), partners, scores
        for number, pairs in enumerate(found):
            at = np.flatnonzero((which == number) & ~np.isnan(scores))
            at = at[_ends(np.argsort(-scores[at], kind="stable").tolist())]
            pairs += map(Pair, *(column[at].tolist() for column in columns))
            found[number] = _ends(sorted(pairs, key=lambda pair: -pair.score))
            at = np.flatnonzero((which == number) & np.isnan(scores))
            at = at[: _MATCHES_SHOWN - len(worded[number])]
            worded[number] += map(Pair, *(column[at].tolist() for column in columns))
    return [scored + others for scored, others in zip(found, worded, strict=True)]


def _ends(ordered: list[_Entry]) -> list[_Entry]:
    return ordered[:_MATCHES_SHOWN] + ordered[_MATCHES_SHOWN:][-_MATCHES_SHOWN:]
