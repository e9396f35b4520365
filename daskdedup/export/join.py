"""Matching a run's rows to a source's records by id, through storage.

Both sides spread their ids over buckets by a hash. A bucket's unit pairs them, and sends each
chosen row to the block of its record's place in the source.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.errors import InputError
from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.export.chosen import Chosen
from daskdedup.kernels.arrays import Array
from daskdedup.store.chunks import Record
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.records import encode_table, read_table, table_name
from daskdedup.store.units import Output, read_pieces

_BUCKET_ROWS = 1 << 20
_BLOCK_ROWS, _MOST_BLOCKS = 1 << 16, 2048
_SAME_RECORDS = "name the records that the run was made from"


@dataclass(frozen=True)
class Ids:
    """A run's stored ids, or None where they are the rows. `key` makes them comparable."""

    folder: Folder | None
    key: Callable[[pa.Array], pa.Array] | None = None


@dataclass(frozen=True)
class Surveyed:
    """The source's files, each with a unit that wrote `spread` and reported its `rows`.

    With `samples`, the source may hold more than the run, may lack rows that are not chosen,
    and may repeat no id. With `first_stands`, an id's surplus records are passed over.
    """

    paths: Sequence[str]
    folder: Folder
    starts: Array
    pieces: int
    samples: bool = False
    first_stands: bool = False

    def file(self, place: int) -> str:
        return self.paths[int(np.searchsorted(self.starts, place, "right")) - 1]


@dataclass(frozen=True)
class Joined:
    """`counts` has the chosen records of each block; `unknown` counts those that no row has."""

    chosen: Chosen
    counts: list[int]
    unknown: int


def bucket_count(rows: int) -> int:
    return max(1, -(-rows // _BUCKET_ROWS))


def as_piece(table: pa.Table) -> Record:
    return {"table": np.frombuffer(encode_table(table)[0], np.uint8)}


def read_piece(folder: Folder, unit: int, count: int, piece: int) -> pa.Table:
    (record,) = read_pieces(folder, unit, count, [piece])
    return pa.ipc.open_stream(pa.py_buffer(record["table"])).read_all()


def _split(table: pa.Table, targets: Array, count: int) -> Iterator[Record]:
    order = np.argsort(targets, kind="stable")
    cuts = np.searchsorted(targets[order], np.arange(count + 1))
    return (as_piece(table.take(order[cuts[n] : cuts[n + 1]])) for n in range(count))


def _by_key(table: pa.Table, buckets: int) -> Iterator[Record]:
    keys = table["key"].cast(pa.large_binary())
    hashes = (xxhash.xxh32_intdigest(key) for chunk in keys.chunks for key in chunk.to_pylist())
    targets = np.fromiter(hashes, np.int64) % buckets if buckets > 1 else np.zeros(len(table))
    return _split(table, targets, buckets)


def spread(keys: Iterable[pa.Array], buckets: int) -> Iterator[Record]:
    """A file's ids, as text, in a piece for each bucket."""
    column = pa.chunked_array(list(keys), pa.large_string())
    return _by_key(pa.table({"key": column, "place": np.arange(len(column))}), buckets)


def starts_of(survey: Done) -> Array:
    """The place of each file's first record, and then the number of records."""
    return np.cumsum([0, *(facts["rows"] for facts in survey.facts)])


def join(runner: Runner, chosen: Chosen, ids: Ids, source: Surveyed) -> Joined:
    """The chosen rows at the places of their records."""
    buckets, spans, total = (
        bucket_count(chosen.layout.rows),
        chosen.layout.spans(),
        source.starts[-1],
    )
    layout = Layout(int(total), max(_BLOCK_ROWS, -(-int(total) // _MOST_BLOCKS)))
    key = chosen.digest, source.folder.path, ids.folder and ids.folder.path
    works = [partial(_spread_rows, chosen, ids, span, buckets) for span in spans]
    rows = runner.stage("ids", key).run(works).folder
    works = [partial(_pair, rows, len(spans), source, layout, buckets)] * buckets
    paired = runner.stage("match", key).run(works)
    _require_matched(paired, source)
    works = [partial(_gather, paired.folder, buckets, layout.blocks)] * layout.blocks
    done = runner.stage("order", key).run(works)
    placed = Chosen(done.folder, layout, chosen.schema, done.digest)
    return Joined(placed, [facts["rows"] for facts in done.facts], paired.total("unknown"))


def _spread_rows(chosen: Chosen, ids: Ids, span: range, buckets: int, output: Output) -> Facts:
    tables = []
    for block in span:
        rows, picked = chosen.layout.numbers(block), read_table(chosen.folder, block)
        own = pa.array(rows) if ids.folder is None else read_table(ids.folder, block).column(0)
        keys, index = own.cast(pa.large_string()), np.full(len(rows), -1)
        index[picked["at"].to_numpy() - rows[0]] = np.arange(len(picked))
        table = picked.take(pa.array(index, mask=index < 0))
        table = table.append_column("key", ids.key(keys) if ids.key else keys)
        tables.append(table.append_column("place", pa.array(rows)))
    output.pieces(_by_key(pa.concat_tables(tables), buckets))
    return {}


def _pair(
    rows: Folder, units: int, source: Surveyed, layout: Layout, buckets: int, output: Output
) -> Facts:
    bucket = output.unit
    ours = pa.concat_tables(read_piece(rows, unit, buckets, bucket) for unit in range(units))
    keys, places = [], []
    for unit in np.flatnonzero(np.diff(source.starts)):
        piece = read_piece(source.folder, int(unit), source.pieces, bucket)
        keys += piece["key"].chunks
        places.append(piece["place"].to_numpy() + source.starts[unit])
    both = pa.chunked_array([*ours["key"].chunks, *keys], pa.large_string())
    encoded, place = both.combine_chunks().dictionary_encode(), np.concatenate(places or [[]])
    mine, theirs = np.split(encoded.indices.to_numpy(), [len(ours)])
    names, place = encoded.dictionary, place.astype(np.int64)
    at = _places(mine, theirs, place, len(names))
    if not source.first_stands:
        _require_clear(at == ours["place"].to_numpy(), mine, theirs, place, names, source)
    wanted = ours["at"].is_valid().to_numpy()
    missing = np.flatnonzero((at < 0) & (wanted | (not source.samples)))
    unknown = np.flatnonzero(np.bincount(mine, minlength=len(names))[theirs] == 0)
    taken = np.flatnonzero(wanted & (at >= 0))
    table = ours.drop_columns(["key", "place"]).take(taken).set_column(0, "at", [at[taken]])
    output.pieces(_split(table, at[taken] // layout.block, layout.blocks))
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
    unmoved: Array, mine: Array, theirs: Array, places: Array, names: pa.Array, source: Surveyed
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


def _gather(paired: Folder, buckets: int, blocks: int, output: Output) -> Facts:
    pieces = (read_piece(paired, bucket, blocks, output.unit) for bucket in range(buckets))
    table = pa.concat_tables(pieces).sort_by("at")
    output.file(table_name(output.unit), encode_table(table))
    return {"rows": len(table)}
