"""What every export of records shares: the chosen rows in storage, and the writing stage."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import warn
from daskdedup.execute.stage import Facts, Runner, Work
from daskdedup.execute.tasks import Unit, run_units
from daskdedup.formats import files
from daskdedup.formats.tables.picks import Loss, Picks
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import STAGES
from daskdedup.store.records import encode_table, read_table, table_name
from daskdedup.store.units import Output, marked

#: Where in its stage's folder the dataset is written.
FILES = "files"


@dataclass(frozen=True)
class Chosen:
    """A table for each block of records: the chosen ones' places, `at`, then the columns to add."""

    folder: Folder
    layout: Layout
    schema: pa.Schema
    digest: str

    def picks(self, first: int, names: Sequence[str]) -> Picks:
        """What to copy from a file whose first record is at `first`. Added columns get `names`."""
        read = lru_cache(1)(partial(read_table, self.folder))

        def between(start: int, stop: int) -> pa.Table:
            start, stop, found = first + start, first + stop, [self.schema.empty_table()]
            for block, _ in self.layout.covering(start, stop):
                low, high = np.searchsorted(read(block)["at"].to_numpy(), [start, stop])
                found.append(read(block).slice(low, high - low))
            table = pa.concat_tables(found)
            at = table["at"].to_numpy() - start
            return pa.table([at, *table.columns[1:]], ["at", *names])

        return between


def store_chosen(
    runner: Runner,
    layout: Layout,
    schema: pa.Schema,
    tables: Callable[[], Iterable[pa.Table]],
    key: Any,
) -> Chosen:
    """Store each block's chosen rows from `tables()`, unless an earlier attempt did."""
    work = partial(_store, tables)
    done = runner.stage("select", key).run([work], here=True)
    return Chosen(done.folder, layout, schema, done.digest)


def _store(tables: Callable[[], Iterable[pa.Table]], output: Output) -> None:
    for block, table in enumerate(tables()):
        output.file(table_name(block), encode_table(table))


def write_files(runner: Runner, key: Any, works: Sequence[Work]) -> Folder:
    """Run the units that write the dataset's own files, and give the folder that holds them.

    Those files carry no checksum, so each unit reports `sizes` by name, which are checked.
    It may report `losses` too, which the user is told.
    """
    done = runner.stage("write", key).run(works)
    folder = done.folder / FILES
    spoilt = [
        Unit(number, partial(work, Output(done.folder, number)))
        for number, (work, facts) in enumerate(zip(works, done.facts, strict=True))
        if any(_size(folder.locate(name)) != size for name, size in facts["sizes"].items())
    ]
    for _ in run_units(runner.cluster, "write", spoilt):
        pass
    folder.sweep()
    _warn_of(Loss(*loss) for facts in done.facts for loss in facts.get("losses", ()))
    return folder


def _warn_of(losses: Iterable[Loss]) -> None:
    """One warning for each kind of loss, however many files have it."""
    paths: dict[str, list[str]] = {}
    for loss in losses:
        paths.setdefault(loss.what, []).append(loss.path)
    for what, (first, *others) in paths.items():
        warn(f"{first}{f' and {len(others):,} more' * bool(others)}: {what}", line=True)


def write_file(output: Output, name: str, write: Callable[[IO[bytes]], None]) -> Facts:
    """The body of a unit of `write_files` that makes one file."""
    with (output.folder / FILES).create(name) as file:
        write(file)
    return {"sizes": {name: _size((output.folder / FILES).locate(name))}}


def _size(path: str) -> int | None:
    try:
        return files.size(path)
    except FileNotFoundError:
        return None


def has_written(work: Folder) -> bool:
    """Whether an attempt in this folder finished any of the dataset's files."""
    stages = work / STAGES
    return any(marked(stages / name) for name in stages.names() if name.startswith("write-"))
