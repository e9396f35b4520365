"""A split from start to finish: deal the groups, search for leaks, join what leaked, and repeat.

A run stores only each row's best match, so the groups that those give may still touch each other.
Each round compares only the pairs that the last one did not clear. Once few rows leak, or the
rounds run out, those rows are left out.
"""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from daskdedup.execute.attempt import attempt
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.results.groups import row_zeros
from daskdedup.results.result import Result
from daskdedup.splitting.deal import Dealer
from daskdedup.splitting.groups import Groups
from daskdedup.splitting.leaks import Searcher
from daskdedup.splitting.options import SplitOptions
from daskdedup.splitting.stored import Outcome, StoredSplit, store_split
from daskdedup.splitting.strata import Strata
from daskdedup.store.dataset import State, is_kept
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import ATTEMPT, MANIFEST, STAGES
from daskdedup.wording import rows_text

_MOST_ROUNDS = 20
# Leaks up to this share of the smallest part are not worth another round.
_FEW_LEAKS = 0.001
# A part is far from its share beyond this, or with under half of its due.
_TOLERANCE = 0.02
# A label is worth a warning if a part should have this many of its rows.
_FEW_DUE = 10


def make_split(
    result: Result,
    folder: Folder,
    options: SplitOptions,
    strata: Strata,
    where: Where,
    progress: Progress,
) -> StoredSplit:
    """Work out a split in `folder`, going on from what an interrupted attempt left there."""
    inputs = [result.root.locate(MANIFEST)]
    progress.expect(["split"])
    with (
        choose(where, progress) as launch,
        attempt(launch, folder, _tidied, inputs, progress) as (runner, lease),
    ):
        progress.step("split")
        parts, outcome = _rounds(runner, result, options, strata)
        lease.check(fresh=True)
        return store_split(folder, result.layout, parts, outcome)


@contextlib.contextmanager
def _tidied(folder: Folder) -> Iterator[Folder]:
    yield folder
    folder.remove(ATTEMPT)
    folder.remove(STAGES)


def _states(result: Result, duplicates: bool, block: int) -> Array:
    """The run's states, in which the `duplicates` of its last dedup may be alive again."""
    states = result.dataset.state.read(block)
    back = duplicates & (result.column("duplicate_of", block, last_only=True) >= 0)
    return np.where(back & (states == State.DUPLICATE), State.ALIVE, states)


def _stored_pairs(result: Result, options: SplitOptions) -> Iterator[tuple[Array, Array]]:
    for block in range(result.layout.blocks if options.duplicates else 0):
        close = result.column("score", block, last_only=True) > threshold(options.eps)
        partners = result.column("duplicate_of", block, last_only=True)
        yield result.layout.numbers(block)[close], partners[close]


def _rounds(
    runner: Runner, result: Result, options: SplitOptions, strata: Strata
) -> tuple[Array, Outcome]:
    progress = runner.progress
    states = partial(_states, result, options.duplicates)
    dataset = restate(runner.stage("members"), result.dataset, states)
    groups, shares = Groups.apart(result), np.array(list(options.shares.values()))
    groups.join(partial(_stored_pairs, result, options))

    def members(block: int) -> Array:
        return is_kept(dataset.state.read(block), result.manifest.keep_invalid)

    dealer = Dealer(groups, members, strata, shares, options.seed, row_zeros(result, "int64"))
    parts, before, unsure = (row_zeros(result, dtype) for dtype in ("int8", "int8", "bool"))
    counts, exact, left_out = dealer.deal(parts), True, 0
    searcher = Searcher.of(runner, dataset, options) if dataset.alive else None
    unsure[:] = True
    for number in range(_MOST_ROUNDS if searcher else 0):
        assert searcher is not None
        with progress.within(f"split round {number + 1}"):
            leaks = searcher.leaks(runner, number, parts, unsure)
        exact, left_out = exact and leaks.exact, leaks.count
        progress.say(f"round {number + 1}: {rows_text(left_out)} with a duplicate in another part")
        if left_out <= _FEW_LEAKS * counts[-1].sum() or number + 1 == _MOST_ROUNDS:
            for rows, _ in leaks.pairs():
                np.subtract.at(counts, (parts[rows], strata.numbers[rows]), 1)
                parts[rows] = -1
            break
        groups.join(leaks.pairs)
        parts, before = before, parts
        counts = dealer.deal(parts)
        for block in groups.blocks:
            unsure[block] = parts[block] != before[block]
        for rows, _ in leaks.pairs():
            unsure[rows] = True
    sizes = dict(zip(options.shares, counts.sum(axis=1).tolist(), strict=True))
    largest = int(dealer.sizes.max(initial=0))
    warnings = [*_missed_shares(options, counts, largest), *_missed_labels(options, counts, strata)]
    return parts, Outcome(sizes, left_out, largest, options.eps, exact, warnings)


def _missed_shares(options: SplitOptions, counts: Array, largest: int) -> Iterator[str]:
    total = int(counts.sum())
    for (name, share), rows in zip(options.shares.items(), counts.sum(axis=1), strict=True):
        if total and (
            share * total - rows > max(_TOLERANCE * total, 1) or rows < share * total / 2
        ):
            cause = (
                f"duplicates chain {largest:,} rows into one group, which a smaller eps would part"
                if largest > 1
                else "there are too few"
            )
            yield (
                f'"{name}" has {rows:,} of {rows_text(total)}, which is {rows / total:.1%} and '
                f"not {100 * share:g}%: {cause}"
            )


def _missed_labels(options: SplitOptions, counts: Array, strata: Strata) -> Iterator[str]:
    for (name, share), rows in zip(options.shares.items(), counts, strict=True):
        due = share * counts.sum(axis=0)
        short = np.flatnonzero((due >= _FEW_DUE) & (rows < 0.8 * due))
        if len(short) and len(strata.labels) > 1:
            worst = short[(rows[short] / due[short]).argmin()]
            yield (
                f'"{name}" is short of {len(short):,} of the {len(due):,} labels, whose rows are '
                f"chained to other parts by duplicates: it has {rows[worst]:,} rows of "
                f"{strata.labels[worst]!r:.60} and not {due[worst]:,.0f}. A smaller eps would help"
            )
