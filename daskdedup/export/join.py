"""Matching a run's rows to a source's records by id, through storage.

Both sides spread their ids over buckets by a hash. A bucket's unit pairs them, and sends each
chosen row to the block of its record's place in the source.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.execute.shuffle import Shuffled, table_pieces
from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.export.chosen import Chosen
from daskdedup.ingest.id_buckets import bucket_count, by_key
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.ids import Column, positions
from daskdedup.store.chunks import Record
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.records import encode_table, read_table, table_name
from daskdedup.store.units import Output

_BLOCK_ROWS, _MOST_BLOCKS = 1 << 16, 2048
#: Spells the run's ids as the source's keys are spelt, where the two may differ.
Comparable = Callable[[pa.Array], pa.Array] | None
_SAME_RECORDS = "name the records that the run was made from"


@dataclass(frozen=True)
class Surveyed:
    """The source's files, their ids in buckets, and the place of each file's first record.

    With `samples`, the source may hold more than the run, and may lack rows that are not chosen.
    With `first_stands`, an id's surplus records are passed over, unless the run has `reused` that
    id for another record. Without it, samples may repeat no id.
    """

    paths: Sequence[str]
    ids: Shuffled
    starts: Array
    samples: bool = False
    first_stands: bool = False
    reused: bool = False

    def file(self, place: int) -> str:
        return self.paths[int(np.searchsorted(self.starts, place, "right")) - 1]


@dataclass(frozen=True)
class Joined:
    """The chosen records, how many each block has, and how many records no row has."""

    chosen: Chosen
    counts: list[int]
    unknown: int


def spread(keys: Iterable[pa.Array], buckets: int) -> Iterator[Record]:
    """A file's ids, as text, in a piece for each bucket."""
    column = pa.chunked_array(list(keys), pa.large_string())
    return by_key(pa.table({"key": column, "place": np.arange(len(column))}), buckets)


def starts_of(survey: Done) -> Array:
    """The place of each file's first record, and then the number of records."""
    return np.cumsum([0, *(facts["rows"] for facts in survey.facts)])


def join(
    runner: Runner, chosen: Chosen, ids: Ids, source: Surveyed, comparable: Comparable = None
) -> Joined:
    """The chosen rows at the places of their records."""
    buckets, total = bucket_count(chosen.layout.rows), int(source.starts[-1])
    layout = Layout(total, max(_BLOCK_ROWS, -(-total // _MOST_BLOCKS)))
    key = chosen.digest, source.ids.folder.path, ids.folder and ids.folder.path
    spread_rows = partial(_spread_rows, chosen, ids, comparable, buckets)
    sent = runner.stage("ids", key).run([partial(spread_rows, s) for s in chosen.layout.spans()])
    works = [partial(_pair, Shuffled.of(sent, buckets), source, layout)] * buckets
    paired = runner.stage("match", key).run(works)
    _require_matched(paired, source)
    works = [partial(_gather, Shuffled.of(paired, layout.blocks))] * layout.blocks
    done = runner.stage("order", key).run(works)
    placed = Chosen(done.folder, layout, chosen.schema, done.digest)
    return Joined(placed, [facts["rows"] for facts in done.facts], paired.total("unknown"))


def _spread_rows(
    chosen: Chosen, ids: Ids, comparable: Comparable, buckets: int, span: range, output: Output
) -> None:
    tables = []
    for block in span:
        rows, picked = chosen.layout.numbers(block), read_table(chosen.folder, block)
        keys, index = ids.block(block).cast(pa.large_string()), np.full(len(rows), -1)
        index[picked["at"].to_numpy() - rows[0]] = np.arange(len(picked))
        table = picked.take(pa.array(index, mask=index < 0))
        table = table.append_column("key", comparable(keys) if comparable else keys)
        tables.append(table.append_column("place", pa.array(rows)))
    output.pieces(by_key(pa.concat_tables(tables), buckets))


def _pair(rows: Shuffled, source: Surveyed, layout: Layout, output: Output) -> Facts:
    ours, keys, places = rows.table(output.unit), [], [np.empty(0, np.int64)]
    for file in np.flatnonzero(np.diff(source.starts)).tolist():
        piece = source.ids.table(output.unit, [file])
        keys += piece["key"].chunks
        places.append(piece["place"].to_numpy() + source.starts[file])
    # From here on, an id is known by its first position among the names.
    names = pa.chunked_array([*ours["key"].chunks, *keys], pa.large_string())
    place = np.concatenate(places)
    mine, theirs = np.split(positions(names, names), [len(ours)])
    at = _places(mine, theirs, place, len(names))
    if not source.first_stands:
        _require_clear(at == ours["place"].to_numpy(), mine, theirs, place, names, source)
    elif source.reused:
        _require_no_surplus(mine, theirs, names, source)
    wanted = ours["at"].is_valid().to_numpy()
    missing = np.flatnonzero((at < 0) & (wanted | (not source.samples)))
    unknown = np.flatnonzero(np.bincount(mine, minlength=len(names))[theirs] == 0)
    taken = np.flatnonzero(wanted & (at >= 0))
    table = ours.drop_columns(["key", "place"]).take(taken).set_column(0, "at", [at[taken]])
    output.pieces(table_pieces(table, at[taken] // layout.block, layout.blocks))
    return {
        "missing": len(missing),
        "missing example": names.take(mine[missing[:1]]).to_pylist(),
        "unknown": len(unknown),
        "unknown example": names.take(theirs[unknown[:1]]).to_pylist(),
    }


def _places(mine: Array, theirs: Array, places: Array, count: int) -> Array:
    """The place of each row's record, or -1. The nth row with an id gets the nth record with it."""
    sizes, order = np.bincount(theirs, minlength=count), np.argsort(mine, kind="stable")
    nth = np.empty(len(mine), np.int64)
    nth[order] = np.arange(len(mine)) - np.searchsorted(mine[order], mine[order])
    grouped = np.append(places[np.argsort(theirs, kind="stable")], -1)
    at: Array = grouped[np.where(nth < sizes[mine], (np.cumsum(sizes) - sizes)[mine] + nth, -1)]
    return at


def _require_clear(
    unmoved: Array, mine: Array, theirs: Array, places: Array, names: Column, source: Surveyed
) -> None:
    """An id may repeat only in a table that has it in the very rows where the run does."""
    ours, others = (np.bincount(codes, minlength=len(names)) for codes in (mine, theirs))
    unclear = (ours > 1) | (others > 1)
    if not source.samples:
        unclear &= (ours != others) | (np.bincount(mine[~unmoved], minlength=len(names)) > 0)
    if not unclear.any():
        return
    ours, others = ours * unclear, others * unclear
    if others.max() < 2:
        raise InputError(
            f"the run has the id {names[ours.argmax()].as_py()!r} more than once, so its record "
            "cannot be told: run dedup again with ids that are all different"
        )
    files = dict.fromkeys(map(source.file, places[theirs == others.argmax()][:2]))
    what, remedy = ("key", "give each sample its own") if source.samples else ("id", _SAME_RECORDS)
    name = names[others.argmax()].as_py()
    raise InputError(f"the {what} {name!r} is repeated in {' and '.join(files)}: {remedy}")


def _require_no_surplus(mine: Array, theirs: Array, names: Column, source: Surveyed) -> None:
    ours, others = (np.bincount(codes, minlength=len(names)) for codes in (mine, theirs))
    if len(unclear := np.flatnonzero((ours > 1) & (ours != others))):
        name, rows, records = names[unclear[0]].as_py(), ours[unclear[0]], others[unclear[0]]
        raise InputError(unclear_records(name, rows, records))


def unclear_records(name: str, rows: int, records: int) -> str:
    return (
        f"the run has {rows} rows with the id {name!r}, and its files have it in {records} of "
        "their records, so which is which cannot be told: run dedup again on all the files"
    )


def _require_matched(paired: Done, source: Surveyed) -> None:
    def some(fact: str) -> str:
        example = next(name for facts in paired.facts for name in facts[f"{fact} example"])
        return f"{paired.total(fact):,} of the ids, such as {example!r}"

    more = len(source.paths) - 1
    files = source.paths[0] + f" and {more:,} more" * bool(more)
    if paired.total("missing") and source.samples:
        raise InputError(
            f"no tar holds {some('missing')}: name all the tars, and check that the run's ids "
            f"are the samples' keys (read {files})"
        )
    if paired.total("missing"):
        raise InputError(f"{files}: no record has {some('missing')}: {_SAME_RECORDS}")
    if paired.total("unknown") and not source.samples:
        raise InputError(f"{files}: the run never saw {some('unknown')}: {_SAME_RECORDS}")


def _gather(paired: Shuffled, output: Output) -> Facts:
    table = paired.table(output.unit).sort_by("at")
    output.file(table_name(output.unit), encode_table(table))
    return {"rows": len(table)}
