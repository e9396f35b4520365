"""Exporting WebDataset samples: list each tar, match keys to ids, and fill tars evenly."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.execute.shuffle import Shuffled, as_piece
from daskdedup.execute.stage import Facts, Runner
from daskdedup.export.chosen import Chosen, write_file, write_files
from daskdedup.export.join import Joined, Surveyed, join, spread, starts_of
from daskdedup.formats.tars import webdataset
from daskdedup.formats.text.spelling import json_objects
from daskdedup.ingest.id_buckets import bucket_count
from daskdedup.store.folder import Folder
from daskdedup.store.ids import Ids
from daskdedup.store.records import read_table
from daskdedup.store.units import Output

_SIZES = "sizes.json"

#: A tar's number in the source, its path, and the places of its first sample and the next tar's.
_Tar = tuple[int, str, int, int]


def export_tars(
    runner: Runner,
    chosen: Chosen,
    paths: Sequence[str],
    ids: Ids | None,
    shards: int | None,
    key: Any,
    first_stands: bool,
    reused: bool,
) -> tuple[Folder, int]:
    """The new tars' folder, and the number of samples that the run does not know.

    Without `ids`, the samples are the run's rows in their order. `key` changes whenever a tar does.
    `Surveyed` explains the last two arguments.
    """
    buckets = bucket_count(chosen.layout.rows) if ids else 1
    numeric = ids is not None and pa.types.is_integer(ids.kind)
    works = [partial(_survey, path, numeric, buckets) for path in paths]
    survey = runner.stage("list", key, numeric, buckets).run(works)
    starts = starts_of(survey)
    source = Surveyed(paths, Shuffled.of(survey, buckets + 1), starts, True, first_stands, reused)
    if ids is None:
        counts = [len(read_table(chosen.folder, block)) for block in range(chosen.layout.blocks)]
        joined = Joined(chosen, counts, 0)
    else:
        joined = join(runner, chosen, ids, source, partial(webdataset.comparable, numeric=numeric))
    before, block = np.cumsum([0, *joined.counts]), joined.chosen.layout.block
    total = int(before[-1])
    if shards is None:
        shards = -(-total // max(1, int(np.diff(starts).max())))
    elif shards > total:
        raise InputError(f"shards is {shards:,}, and there are {total:,} samples: give fewer")
    cuts = [total * number // max(shards, 1) for number in range(shards + 1)]
    sizes, works = {}, []
    for number, (first, last) in enumerate(pairwise(cuts)):
        low, high = np.searchsorted(before, [first, last - 1], "right") - 1
        near = np.searchsorted(starts, [low * block, (high + 1) * block - 1], "right") - 1
        numbers = range(near[0], min(near[1] + 1, len(paths)))
        tars = [(n, paths[n], int(starts[n]), int(starts[n + 1])) for n in numbers]
        name = f"{number:0{max(5, len(str(shards - 1)))}}.tar"
        sizes[name] = last - first
        picked = partial(
            _picked, joined.chosen, range(low, high + 1), first - before[low], sizes[name]
        )
        works.append(partial(_write, name, picked, tars, source.ids))
    folder = write_files(runner, [key, joined.chosen.digest, shards], works)
    folder.write_json(_SIZES, sizes)
    return folder, joined.unknown


def _survey(path: str, numeric: bool, buckets: int, output: Output) -> Facts:
    """Send a tar's keys to the buckets. A last piece has every sample's own key and bytes."""
    listed = webdataset.list_samples(path)
    keys = webdataset.comparable(listed["key"].combine_chunks(), numeric)
    output.pieces(chain(spread([keys], buckets), [as_piece(listed)]))
    return {"rows": len(listed)}


def _picked(chosen: Chosen, blocks: range, skipped: int, count: int) -> pa.Table:
    return pa.concat_tables(read_table(chosen.folder, b) for b in blocks).slice(skipped, count)


def _write(
    name: str, picked: "partial[pa.Table]", tars: Sequence[_Tar], survey: Shuffled, output: Output
) -> Facts:
    table = picked()
    places = table["at"].to_numpy()

    def write(file: IO[bytes]) -> None:
        for number, path, first, last in tars:
            low, high = np.searchsorted(places, [first, last])
            if low == high:
                continue
            listed = survey.table(survey.pieces - 1, [number]).take(places[low:high] - first)
            keys, starts, stops = (column.to_pylist() for column in listed.columns)
            more = [b""] * len(keys)
            if table.num_columns > 1:
                decisions = json_objects(table.slice(low, high - low).drop_columns("at"))
                more = list(map(webdataset.decision_member, keys, decisions))
            webdataset.copy_samples(path, zip(starts, stops, more, strict=True), file)
        webdataset.end_archive(file)

    return write_file(output, name, write)
