"""The records of a run over tables or tars."""

import bisect
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any

from daskdedup.errors import InputError, warn
from daskdedup.export.file_rows import file_rows
from daskdedup.formats import changes, files, partitions
from daskdedup.formats.records import FileRows, Records, Stamped
from daskdedup.paths import is_url
from daskdedup.results.result import Result
from daskdedup.training.records.cache import ShardCache
from daskdedup.training.records.shards import Shard, require_unchanged

# At the start, only this many files are read or asked for, to see whether they have changed.
_CHECKED_AT_ONCE = 4
# A process that takes fewer rows than this from each file spends its time on opening them.
_FEW_ROWS = 8


class ShardedRecords:
    """Finds each row's file by the counts that the run recorded, so no file is opened early."""

    def __init__(self, result: Result, records: Records, cache: ShardCache) -> None:
        doubtful = (
            file
            for file in records.files
            if is_url(file.path) or changes.has_changed(file, by_stamp=True)
        )
        files.each(require_unchanged, islice(doubtful, _CHECKED_AT_ONCE))
        counts = [one for one in file_rows(result) if one[1]]
        by_id = result if _needs_ids(result, records.files, counts) else None
        known = {file.path: file for file in records.files}
        folders = partitions.values(path for path, _ in counts)
        self._starts = list(accumulate((rows for _, rows in counts), initial=0))
        self._shards = [
            Shard(at, known[path], self._starts[at], rows, _as_python(folders[at]), by_id)
            for at, (path, rows) in enumerate(counts)
        ]
        self._cache, self._served, self._warned = cache, 0, False
        cache.claim()

    def read(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        wanted: dict[int, list[int]] = {}
        for at, row in enumerate(rows):
            wanted.setdefault(bisect.bisect_right(self._starts, row) - 1, []).append(at)
        found: list[Any] = [None] * len(rows)
        numbers = iter(wanted)
        while shards := [self._shards[number] for number in islice(numbers, self._cache.size)]:
            for shard, opened in zip(shards, self._cache.get(shards), strict=True):
                own = wanted[shard.number]
                for at, record in zip(own, opened.read([rows[at] for at in own]), strict=True):
                    found[at] = record
        self._served += len(rows)
        self._warn_of_waste()
        return found

    def _warn_of_waste(self) -> None:
        misses, size = self._cache.misses, self._cache.size
        large = self._starts[-1] > _FEW_ROWS**2 * len(self._shards)
        if large and not self._warned and misses > max(2 * size, self._served / _FEW_ROWS):
            self._warned = True
            warn(
                f"RecordDataset has opened {misses:,} files for only {self._served:,} rows: "
                f"use shuffle(seed, blocks=run.file_rows, window={max(size // 2, 1)}), "
                "or give it a larger cache"
            )


def _as_python(scalars: dict[str, Any]) -> dict[str, Any]:
    return {name: value.as_py() for name, value in scalars.items()}


def _needs_ids(result: Result, read: Sequence[Stamped], counts: FileRows) -> bool:
    """Whether an extension left some records out. It is an error if nothing tells which."""
    origin, paths = result.manifest.source, {path for path, _ in counts}
    known = {file.path for file in read}
    if not paths <= known:
        raise InputError(
            f"some rows of the run in {result.root.path} have no records, such as those of "
            f"{min(paths - known) or 'an array'}: give the loader a dataset of your own"
        )
    twice = len(paths) < len(counts)
    if origin.aligned is not False and not twice:
        return False
    overwritten = twice and (origin.ids_reused or len({file.stamp for file in read}) > len(known))
    if not result.manifest.ids or origin.ids is None or origin.ids_apart or overwritten:
        raise InputError(
            f"the files of the run in {result.root.path} do not match it row for row, and no "
            "column of ids tells which record is which: run dedup again on all of them, each once"
        )
    return True
