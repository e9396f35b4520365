"""Find copies with rensa's own index and plain Python, and write the kept ids.

python peer_rensa_plain.py INPUT.jsonl KEPT.txt [--permutations 128] [--bands 16]

This is the script that rensa's manual leads to, spread over the cores. See also peer_rensa.py.
"""

import argparse
import itertools
import os
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import orjson
from jaccard import GRAM, WORD
from rensa import RMinHash, RMinHashDeduplicator

BATCH = 500
LETTERS = bytes(c if chr(c).isalnum() else 32 for c in range(256)).lower()


def grams(text: str) -> list[bytes]:
    if text.isascii():
        words = text.encode().translate(LETTERS).split()
    else:
        words = [word.encode() for word in WORD.findall(text.lower())]
    return list(map(b" ".join, zip(*(words[at:] for at in range(GRAM)), strict=False)))


def sketch(permutations: int, lines: list[bytes]) -> list[tuple[str, RMinHash]]:
    records = [orjson.loads(line) for line in lines]
    sketches = RMinHash.from_token_sets((grams(r["text"]) for r in records), permutations, 42)
    return [(str(record["id"]), one) for record, one in zip(records, sketches, strict=True)]


def main(options: argparse.Namespace) -> None:
    index = RMinHashDeduplicator(options.cut, options.permutations, True, options.bands)
    with (
        Pool(len(os.sched_getaffinity(0))) as pool,
        options.input.open("rb") as file,
        options.output.open("w") as kept,
    ):
        batches = iter(lambda: list(itertools.islice(file, BATCH)), [])
        for pairs in pool.imap(partial(sketch, options.permutations), batches):
            new = itertools.compress(pairs, index.add_pairs(pairs))
            kept.writelines(f"{name}\n" for name, _ in new)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Find copies with rensa's own index.")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--permutations", type=int, default=128)
    parser.add_argument("--bands", type=int, default=16)
    parser.add_argument("--cut", type=float, default=0.8, help="the estimate that removes")
    os.environ["RAYON_NUM_THREADS"] = "1"  # There is a process for each core.
    main(parser.parse_args())
