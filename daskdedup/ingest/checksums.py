"""Take the checksums of an input's files, so that work on them outlives `chmod` and `touch`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice

import numpy as np
from msgspec import structs

from daskdedup.execute.stage import Facts, Runner
from daskdedup.formats import changes, files
from daskdedup.formats.changes import Piece
from daskdedup.formats.files import Found
from daskdedup.formats.records import Stamped
from daskdedup.ingest.source import Source
from daskdedup.store.units import Output

# A unit's share. An input that is no larger takes less time here than a stage takes to start.
_UNIT_BYTES = 1 << 28
_MOST_UNITS = 2048


def with_checksums(runner: Runner, source: Source, known: Iterable[Stamped] = ()) -> Source:
    """The source with its files' checksums. The runner then watches those files.

    A file that still has the stamp of a `known` one is not read.
    """
    records, zarr = source.records, {found.path for found in source.found if found.zarr}
    own = [*source.files, *filter(None, [source.ids_file])]
    runner.watched.add([*(records.files if records else ()), *own], zarr)
    done = {file.stamp: file for file in known if file.checksum}
    done |= _summed(runner, [file for file in own if file.stamp not in done], zarr)
    runner.watched.add(done[file.stamp] for file in own if file.stamp in done)
    if records:
        records = structs.replace(records, files=[done.get(f.stamp, f) for f in records.files])
    checksums = {file.stamp: file.checksum for file in done.values()}
    return replace(source, records=records, checksums=checksums)


def _summed(runner: Runner, stamped: Sequence[Stamped], zarr: set[str]) -> dict[str, Stamped]:
    """By stamp, those of the files that can have a checksum, with it."""
    found = [Found(file.path, file.path in zarr) for file in stamped]
    each = files.each(changes.pieces_of, found)
    local = [file for file, pieces in zip(stamped, each, strict=True) if pieces]
    hashes = iter(_hashes(runner, local, [piece for pieces in each for piece in pieces]))
    return {
        file.stamp: structs.replace(
            file, checksum=changes.checksum(one, pieces, islice(hashes, len(pieces)))
        )
        for file, one, pieces in zip(stamped, found, each, strict=True)
        if pieces
    }


def _hashes(runner: Runner, stamped: Sequence[Stamped], pieces: Sequence[Piece]) -> list[str]:
    ends, stamps = np.cumsum([0, *(piece.size for piece in pieces)]), [f.stamp for f in stamped]
    if ends[-1] <= _UNIT_BYTES:
        hashes = files.each(changes.hash_piece, pieces)
        runner.watched.named_in(stamps).require_unchanged()
        return hashes
    units = ends[:-1] // max(_UNIT_BYTES, ends[-1] // _MOST_UNITS)
    shares = groupby(range(len(pieces)), units.__getitem__)
    works = [partial(_hash, [pieces[at] for at in share]) for _, share in shares]
    done = runner.stage("checksums", stamps, len(works)).run(works)
    return [one for facts in done.facts for one in facts["hashes"]]


def _hash(pieces: Sequence[Piece], output: Output) -> Facts:
    return {"hashes": list(map(changes.hash_piece, pieces))}
