"""Split Fashion-MNIST at eps 0.05, and look for duplicates across the parts by brute force.

python splits.py [pixels] [features]
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import contest
import corpora
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import timing
import truth
from contest import goal

import daskdedup

EPS = 0.05
TWO, THREE = {"train": 0.9, "validation": 0.1}, {"train": 0.8, "validation": 0.1, "test": 0.1}


def classes() -> np.ndarray:
    corpora.fashion_images()
    folder = corpora.cache() / "dataset-fashion-mnist"
    files = (folder / f"{part}-labels-idx1-ubyte.gz" for part in ("train", "t10k"))
    return np.concatenate([np.frombuffer(gzip.decompress(f.read_bytes())[8:], "u1") for f in files])


def leaking(vectors: np.ndarray, part: np.ndarray) -> int:
    """How many rows have a duplicate in a part of a lower number. A row in no part has -1."""
    vectors, part = vectors[part >= 0], part[part >= 0]
    return int(truth.is_duplicate(truth.scores(vectors, part, np.flatnonzero(part)), EPS).sum())


def measure(vectors: np.ndarray):
    labels, rows, goals = classes(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "in.parquet"), Path(scratch, "split.parquet")
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pq.write_table(pa.table({"embedding": lists, "label": labels}), source)
        run = daskdedup.read(source).dedup(EPS).run(Path(scratch, "run"), progress=False)
        drawn, by_groups = (
            np.random.default_rng(0).random(len(vectors)) < 0.1,
            np.zeros_like(labels),
        )
        for head, members in run.select().groups():
            by_groups[members] = drawn[head]
        for name, part in ("a shuffle", drawn), ("groups()", by_groups):
            print(f"By {name}, {leaking(vectors, part):,} of {np.count_nonzero(part):,} rows leak")
        for sizes, flags in (TWO, []), (THREE, []), (THREE, ["--stratify", "label"]):
            shares = ",".join(f"{name}={share}" for name, share in sizes.items())
            line = ["-m", "daskdedup", "split", run.path, output, "--json", "--sizes", shares]
            took = timing.run([sys.executable, *line, *flags])
            names = pq.read_table(output)["split"].to_pylist()
            part = np.array([-1 if name is None else list(sizes).index(name) for name in names])
            counts, leaks = np.bincount(part[part >= 0]), leaking(vectors, part)
            found, own = json.loads(took.output), np.bincount(labels[part == 1], minlength=10)
            facts = found["left_out"], found["largest_group"], f"{own.min()} to {own.max()}"
            rows.append((" ".join([shares, *flags]), took.seconds, str(counts), leaks, *facts))
            off = 100 * np.abs(counts / counts.sum() - list(sizes.values())).max()
            goals.append((leaks, counts.sum() / len(part), off))
    header = ["Split", "Seconds", "Parts", "Leaks", "Left out", "Largest group", "Of a class"]
    print(timing.table(header, rows))
    leaks, inside, off = zip(*goals, strict=True)
    yield goal("rows with a duplicate in another part", max(leaks), 0, most=True)
    yield goal("share of the rows in a part", min(inside), 0.95)
    yield goal("points from a share", max(off), 2, most=True)


def pixels():
    yield from measure(corpora.fashion_images().reshape(-1, 784).astype("float32"))


def features():
    yield from measure(np.load(corpora.fashion()))


if __name__ == "__main__":
    contest.main({part.__name__: part for part in (pixels, features)}, __doc__)
