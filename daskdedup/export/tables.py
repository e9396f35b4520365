"""Exporting records from table files: count each file, then copy its chosen records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Facts, Runner
from daskdedup.export.chosen import Chosen, write_file, write_files
from daskdedup.export.join import Surveyed, join, spread, starts_of
from daskdedup.formats import partitions
from daskdedup.formats.naming import INDEX_COLUMN, folded
from daskdedup.formats.table_files import census, copy_tables
from daskdedup.formats.tables.picks import Loss, Original, Picks
from daskdedup.ingest.id_buckets import bucket_count
from daskdedup.store.folder import Folder
from daskdedup.store.ids import Ids
from daskdedup.store.units import Output

_PREFIX = "dedup_"
#: By file, the value of each column that its records gain from the names of its folders.
Partitions = Mapping[str, Mapping[str, pa.Scalar]]


@dataclass(frozen=True)
class ById:
    """Records that may not be in the run's order, and are matched by `column` if they have it."""

    ids: Ids
    column: str
    first_stands: bool
    reused: bool


def export_tables(
    runner: Runner,
    chosen: Chosen,
    outputs: Mapping[str, Sequence[str]],
    by: ById | None,
    key: Any,
    folders: Partitions,
    check_order: Callable[[], None],
) -> Folder:
    """Write each of `outputs` from its originals. `key` changes whenever they do.

    `check_order` is called before records are matched by position.
    """
    paths, added = [path for some in outputs.values() for path in some], chosen.schema.names[1:]
    buckets, column = bucket_count(chosen.layout.rows), by.column if by else None
    named = bool(added) or any(folders.values())
    works = [partial(_survey, path, column, named, buckets) for path in paths]
    survey = runner.stage("count", key, column, named, buckets).run(works)
    starts = starts_of(survey)
    if by is not None and all(facts["keyed"] for facts in survey.facts if facts["rows"]):
        ids = Shuffled.of(survey, buckets)
        source = Surveyed(paths, ids, starts, first_stands=by.first_stands, reused=by.reused)
        chosen = join(runner, chosen, by.ids, source).chosen
    elif starts[-1] != chosen.layout.rows:
        raise InputError(
            f"{paths[0]}{' and the other files' * (len(paths) > 1)}: {starts[-1]:,} records, and "
            f"the run has {chosen.layout.rows:,} rows: name the records that it was made from"
        )
    else:
        check_order()
    taken = {folded(name) for facts in survey.facts for name in facts["columns"]}
    gained = {
        path: {
            name: value
            for name, value in folders.get(path, {}).items()
            if folded(name) not in taken
        }
        for path in paths
    }
    taken |= {folded(name) for path in paths for name in partitions.named_by(path)}
    names = [_free(name, taken) for name in added]
    found = iter(zip(starts.tolist(), (facts["quoted"] for facts in survey.facts), strict=False))
    write = partial(_write, chosen, names, _are_labelled(survey.facts, starts.tolist()))
    works = [
        partial(write, name, [(path, gained[path], *next(found)) for path in some])
        for name, some in outputs.items()
    ]
    return write_files(runner, [key, chosen.digest, list(outputs)], works)


def _are_labelled(surveyed: Sequence[Facts], starts: Sequence[int]) -> bool:
    """Whether pandas' unnamed index does more than count the rows of a file, or of them all."""
    return any(
        INDEX_COLUMN.format(0) in facts["columns"] or facts["labels"] not in (None, [0, 1], [at, 1])
        for facts, at in zip(surveyed, starts, strict=False)
    )


def _free(name: str, taken: set[str]) -> str:
    return _free(_PREFIX + name, taken) if name in taken else name


def _survey(path: str, column: str | None, named: bool, buckets: int, output: Output) -> Facts:
    found = census(path, column, named)
    if found.ids is not None:
        output.pieces(spread((_as_text(table.column(0), path) for table in found.ids), buckets))
    return {
        "rows": found.rows,
        "columns": found.columns,
        "quoted": found.quoted,
        "keyed": found.ids is not None,
        "labels": [found.labels.start, found.labels.step] if found.labels else None,
    }


def _as_text(ids: pa.ChunkedArray, path: str) -> pa.Array:
    try:
        return ids.cast(pa.large_string()).fill_null("").combine_chunks()
    except pa.ArrowException:
        raise InputError(f"{path} has ids of type {ids.type}, not integers or strings") from None


def _write(
    chosen: Chosen,
    names: Sequence[str],
    labelled: bool,
    name: str,
    files: Sequence[tuple[str, Mapping[str, pa.Scalar], int, bool]],
    output: Output,
) -> Facts:
    originals = [
        Original(path, partial(_with_values, chosen.picks(at, names), values), quoted, labelled)
        for path, values, at, quoted in files
    ]
    losses: list[Loss] = []
    facts = write_file(output, name, lambda file: losses.extend(copy_tables(originals, file, name)))
    return {**facts, "losses": list(map(list, losses))}


def _with_values(picks: Picks, values: Mapping[str, pa.Scalar], start: int, stop: int) -> pa.Table:
    table = picks(start, stop)
    for at, (name, value) in enumerate(values.items(), 1):
        plain = value if value.type == pa.int64() else value.cast(pa.string())
        table = table.add_column(at, name, pa.repeat(plain, len(table)))
    return table
