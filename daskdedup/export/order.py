"""Whether records that are matched to a run's rows by position are in those rows' order."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, Runner
from daskdedup.export.originals import Originals
from daskdedup.formats import changes, files
from daskdedup.formats.files import Found
from daskdedup.formats.naming import VECTOR_NAMES, folded
from daskdedup.formats.records import Stamped
from daskdedup.formats.table_files import census, column_names
from daskdedup.results.result import Result
from daskdedup.store.units import Output

# Each costs a pass over both sides.
_MOST_COLUMNS = 3
# NeMo Curator numbers the documents as it reads them, and keeps the number only with the vector.
_CURATOR_ID = "_curator_dedup_id"
_FACTOR, _MODULUS = 0x9E3779B97F4A7C15, 1 << 64


def check_order(runner: Runner, result: Result, originals: Originals) -> None:
    """Refuse records that are in another order, and warn unless something shows the same one."""
    if originals.aligned or result.layout.rows < 2 or _is_copy(result, originals):
        return
    agree, fault = _by_columns(runner, result, originals)
    if agree:
        return
    more, column = len(originals.paths) - 1, result.manifest.source.ids
    source = originals.paths[0] + f" and {more:,} more" * bool(more)
    remedy = f'give the records the run\'s column of ids, "{column}"'
    if not result.manifest.ids:
        remedy = "give the vectors and the records one column of ids, and run dedup again"
    if fault := fault or _by_names_and_ids(result, originals):
        raise InputError(
            f"{source}: the records are in another order than the run's rows, since {fault}. "
            f"Name the files in the run's order, or {remedy}"
        )
    runner.progress.warn(
        f"{source}: the records were matched to the run's rows by position, and nothing shows "
        f"that they are in the same order. To be sure, {remedy}"
    )


def _is_copy(result: Result, originals: Originals) -> bool:
    origin = result.manifest.source
    if origin.aligned is False or len(origin.tables) != len(originals.paths):
        return False
    return all(
        then.checksum and changes.has_checksum(Found(path), stamp, then.checksum)
        for then, path, stamp in zip(origin.tables, originals.paths, originals.stamps, strict=True)
    )


def _by_columns(runner: Runner, result: Result, originals: Originals) -> tuple[bool, str | None]:
    """Whether a column that the run's own tables have too shows the same order, or another."""
    origin, fault = result.manifest.source, None
    if origin.aligned is False or not origin.tables or changes.first_changed(origin.tables):
        return False, None
    runner.watched.add(origin.tables)
    sides = origin.tables, originals.files
    ours, theirs = (column_names(file.path for file in side) for side in sides)
    passed = {*VECTOR_NAMES} | {folded(name.rpartition(".")[0]) for name in ours}
    shared = [name for name in ours if folded(name) in {*map(folded, theirs)} - passed]
    telling = [*(origin.records.text if origin.records else ()), "text", "url"]
    for name in sorted(shared, key=lambda name: folded(name) not in telling)[:_MOST_COLUMNS]:
        mine, other = (_tally(runner, side, name) for side in sides)
        if mine is None or other is None or mine["values"] != other["values"]:
            continue
        if mine["order"] != other["order"]:
            fault = fault or f'their column "{name}" has the same values in another order'
        # Labels, or the rows' own numbers, are often alike in tables that are not.
        elif 2 * mine["distinct words"] > result.layout.rows:
            return True, None
    return False, fault


def _tally(runner: Runner, side: Sequence[Stamped], name: str) -> dict[str, int] | None:
    """Hashes of a column's `values` in any order, and of their `order`, however it is split."""
    stage = runner.stage("tally", [file.stamp for file in side], name)
    done = stage.run([partial(_tally_file, file.path, name) for file in side])
    if not all(done.facts):
        return None
    order, weight = 0, 1
    for facts in done.facts:
        order += weight * facts["order"]
        weight = weight * pow(_FACTOR, facts["rows"], _MODULUS) % _MODULUS
    totals = {fact: done.total(fact) % _MODULUS for fact in ("values", "distinct words")}
    return {**totals, "order": order % _MODULUS}


def _tally_file(path: str, name: str, output: Output) -> Facts:
    """The facts are empty if the file lacks the column, or its values are not plain ones."""
    found, each, words = census(path, name, named=False), [np.empty(0, np.uint64)], 0
    if found.rows and found.ids is None:
        return {}
    for table in found.ids or ():
        try:
            cells = table.column(0).cast(pa.large_string()).cast(pa.large_binary())
        except pa.ArrowException:
            return {}
        texts = [(cell or b"").strip() for cell in cells.to_pylist()]
        each.append(np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts)))
        words += sum(not text.isdigit() for text in set(texts))
    hashes = np.concatenate(each)
    powers = np.cumprod(np.full(len(hashes), _FACTOR, np.uint64))
    sums = {"values": int(hashes.sum()), "order": int((hashes * powers).sum())}
    return {"rows": len(hashes), "distinct words": words, **sums}


def _by_names_and_ids(result: Result, originals: Originals) -> str | None:
    """What the files' names, or else the run's ids, tell against the records' order."""
    origin = result.manifest.source
    ours, theirs = [file.path for file in origin.tables or origin.files], originals.paths
    if len(ours) == len(theirs) > 1:
        for mine, other in zip(_spellings(ours), _spellings(theirs), strict=True):
            if len(set(mine)) == len(mine) and set(mine) == set(other):
                at = next((n for n in range(len(mine)) if mine[n] != other[n]), None)
                return None if at is None else f"{theirs[at]} comes where the run read {ours[at]}"
    # Files that are listed in an order of the user's own may well follow the ids.
    chosen = any(files.natural(one) > files.natural(other) for one, other in pairwise(theirs))
    falls = 0 if chosen else _falls(result)
    if falls and (origin.ids == _CURATOR_ID or falls < len(ours)):
        return f'its ids in "{origin.ids}" number the records, and it read them out of turn'
    return None


def _spellings(paths: Sequence[str]) -> tuple[list[object], list[object]]:
    """The files by their names below the folder that holds them all, and by the numbers there."""
    names = list(map(files.stem, files.below_top(paths)))
    return [*names], [tuple(map(int, re.findall("[0-9]+", name))) for name in names]


def _falls(result: Result) -> int:
    """How often an id is less than the one before, if the ids are one stretch of integers."""
    if not result.manifest.ids or not pa.types.is_integer(result.ids.kind):
        return 0
    falls, ends, last = 0, [], result.ids.block(0).to_numpy()[:0]
    for block in range(result.layout.blocks):
        ids = np.concatenate([last, result.ids.block(block).to_numpy()])
        falls, last = falls + int(np.count_nonzero(ids[1:] < ids[:-1])), ids[-1:]
        ends += [int(ids.min()), int(ids.max())]
    return falls if max(ends) - min(ends) + 1 == result.layout.rows else 0
