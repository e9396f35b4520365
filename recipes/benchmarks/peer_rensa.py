"""Find copies with rensa, as quickly as we could make it, and write the kept ids.

python peer_rensa.py INPUT.jsonl KEPT.txt [--permutations 64] [--band 4] [--margin 0.1]

rensa makes the signatures, in bulk. NumPy cuts the words and compares the bands, which is quicker
than Python's strings and, since it checks each candidate, more accurate than rensa's bulk index.
Everything is held in memory, and every record must have a whole-number id and five words.
"""

import argparse
import itertools
import os
import struct
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import orjson
from jaccard import GRAM, WORD
from rensa import RMinHash

THRESHOLD = 0.8
PIECE = 1 << 18  # Bytes of input in a task. Its arrays stay in the processor's cache.
ODD = np.uint64(0x9E3779B97F4A7C15)
LETTERS = bytes(c if c > 127 or chr(c).isalnum() else 32 for c in range(256)).lower()


def gram_hashes(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of the texts' 5-grams, end to end, and how many each text has."""
    plain = [(t if t.isascii() else " ".join(WORD.findall(t.lower()))).encode() for t in texts]
    data = b" ".join([b"", *plain, b" " * 8]).translate(LETTERS)
    space = np.frombuffer(data, np.uint8) == 32
    starts, stops = (np.flatnonzero(space[1:] != space[:-1]) + 1).reshape(-1, 2).T
    # A word is told by its first eight bytes, its last eight and its length.
    eights, lengths = np.ndarray(len(data) - 7, np.uint64, data, strides=1), stops - starts
    unused = (64 - 8 * np.minimum(lengths, 8)).view(np.uint64)
    words = (eights[starts] << unused >> unused) * ODD + lengths.view(np.uint64)
    words += eights[np.maximum(stops - 8, starts)] << unused
    grams = mix([words[at : len(words) - GRAM + 1 + at] for at in range(GRAM)])
    ends = starts.searchsorted(np.cumsum([len(text) + 1 for text in plain]))
    straddling = (ends[:-1, None] - np.arange(1, GRAM)).ravel()
    return np.delete(grams, straddling), np.diff(ends, prepend=0) - GRAM + 1


def mix(columns) -> np.ndarray:
    hashes = np.zeros(columns[0].shape, np.uint64)
    for column in columns:
        hashes += column
        hashes *= ODD
        hashes ^= hashes >> np.uint64(32)
    return hashes


def sketch(options: argparse.Namespace, start: int) -> tuple:
    """The ids, band keys, short signatures and grams of the lines that begin in one piece."""
    with options.input.open("rb") as file:
        file.seek(max(start - 1, 0))
        if start:
            file.readline()
        size = start + PIECE - file.tell()
        data = file.read(size - 1) + file.readline() if size > 0 else b""
    records = [orjson.loads(line) for line in data.splitlines()]
    grams, counts = gram_hashes([record["text"] for record in records])
    offsets, width = np.append(0, counts.cumsum()).view(np.uint64), options.permutations
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(grams, offsets, width, 0)
    packed = b"".join(itertools.starmap(struct.Struct(f"{width}I").pack, matrix.to_rows()))
    signatures = np.frombuffer(packed, np.uint32).reshape(-1, width)
    keys = mix(np.split(signatures, options.band, axis=1))
    ids = np.array([record["id"] for record in records], np.int64)
    return ids, keys, signatures.astype(np.uint8), grams.astype(np.uint32), counts


def candidates(keys: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row and an earlier one: the first in its bucket, or one of the last `depth`."""
    bits, pairs = len(keys).bit_length(), []
    for band in keys.view(np.int64).T:
        entries = np.sort(band << bits | np.arange(len(band)))
        buckets, rows = entries >> bits, entries & (1 << bits) - 1
        later = np.flatnonzero(buckets[1:] == buckets[:-1]) + 1
        first = buckets.searchsorted(buckets[later])
        for other in first, *(np.maximum(later - back - 1, first) for back in range(depth)):
            pairs.append(rows[later] << bits | rows[other])
    pairs = np.sort(np.concatenate(pairs))
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], 1 << bits)


def main(options: argparse.Namespace) -> None:
    with Pool(len(os.sched_getaffinity(0))) as pool:
        starts = range(0, options.input.stat().st_size, PIECE)
        pieces = pool.imap(partial(sketch, options), starts, chunksize=4)
        ids, keys, signatures, grams, counts = map(np.concatenate, zip(*pieces, strict=True))
    rows, others = candidates(keys, options.depth)
    batches = (slice(start, start + 4096) for start in range(0, len(rows), 4096))
    same = [(signatures[rows[b]] == signatures[others[b]]).sum(1, np.uint16) for b in batches]
    estimates = np.concatenate(same) / options.permutations
    removed = np.zeros(len(ids), bool)
    removed[rows[estimates >= THRESHOLD + options.margin]] = True
    # Within the margin, the grams decide. The likeliest pairs come first.
    doubtful = np.flatnonzero((estimates >= THRESHOLD - options.margin) & ~removed[rows])
    doubtful = doubtful[np.argsort(-estimates[doubtful])]
    edges = np.append(0, counts.cumsum()).tolist()
    for row, other in zip(rows[doubtful].tolist(), others[doubtful].tolist(), strict=True):
        if not removed[row]:
            mine, theirs = (set(grams[edges[r] : edges[r + 1]].tolist()) for r in (row, other))
            shared = len(mine & theirs)
            removed[row] = shared / (len(mine) + len(theirs) - shared) >= THRESHOLD
    options.output.write_text("\n".join(map(str, ids[~removed].tolist())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Find copies with rensa.")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--permutations", type=int, default=64)
    parser.add_argument("--band", type=int, default=4, help="values in a band")
    parser.add_argument("--depth", type=int, default=3, help="rows of a bucket to look back at")
    parser.add_argument("--margin", type=float, default=0.1, help="check estimates this near 0.8")
    os.environ["RAYON_NUM_THREADS"] = "1"  # There is a process for each core.
    main(parser.parse_args())
