"""How fast ingest copies each input format into a run folder, on one core.

python ingest.py [--rows N] [--width D] [--formats NAME...] [--repeats R]

Beside each is the time that NumPy or pyarrow takes only to load the same file into memory.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from distributed import Client
from timing import table

import daskdedup
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources
from daskdedup.ingest.source import open_source

GOAL = 150  # MB of vectors a second, for Parquet and .npy.
# pyarrow writes float16 with a dictionary by default, and decodes that one value at a time.
NO_GOAL = ("float16.parquet", "text.jsonl", "text.csv")
TEXT_SHARE = 10  # Text files get this fraction of the rows.


def lists(vectors: np.ndarray, fixed: bool = False) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    ids = [f"{row:012}" for row in range(len(vectors))]
    kind = column.type if fixed else pa.list_(column.type.value_type)
    return pa.table({"id": ids, "embedding": column.cast(kind)})


def write_json_lines(path: Path, vectors: np.ndarray) -> None:
    with path.open("w") as file:
        for row, vector in enumerate(vectors):
            print(json.dumps({"id": row, "embedding": vector.tolist()}), file=file)


def write_csv(path: Path, vectors: np.ndarray) -> None:
    pyarrow.csv.write_csv(pa.table({f"dim_{n}": v for n, v in enumerate(vectors.T)}), path)


WRITERS: dict[str, Callable[[Path, np.ndarray], Any]] = {
    "float32.npy": np.save,
    "float16.npy": lambda path, v: np.save(path, v.astype("float16")),
    "fortran.npy": lambda path, v: np.save(path, np.asfortranarray(v)),
    "list.parquet": lambda path, v: pq.write_table(lists(v), path, 16_384),
    "fixed-list.parquet": lambda path, v: pq.write_table(lists(v, True), path, 16_384),
    "one-group.parquet": lambda path, v: pq.write_table(lists(v), path, len(v)),
    "float16.parquet": lambda path, v: pq.write_table(lists(v.astype("float16")), path, 16_384),
    "float16-no-dictionary.parquet": lambda path, v: pq.write_table(
        lists(v.astype("float16")), path, 16_384, use_dictionary=False
    ),
    "text.jsonl": write_json_lines,
    "text.csv": write_csv,
}
LOADERS: dict[str, Callable[[Path], Any]] = {
    ".npy": np.load,
    ".parquet": pq.read_table,
    ".jsonl": pyarrow.json.read_json,
    ".csv": pyarrow.csv.read_csv,
}


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ingest(path: Path, client: Client) -> float:
    """A whole run with no step: open the input, then store its ids and vectors with checksums."""
    folder = path.parent / "run"
    taken = seconds(lambda: daskdedup.read(path).run(folder, client=client, progress=False))
    shutil.rmtree(folder)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description="Time ingest on one core.")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    pa.set_cpu_count(1)
    vectors = np.random.default_rng(0).standard_normal((options.rows, options.width), np.float32)
    results = []
    cluster = local_client(Resources(workers=1, threads=1, memory=4 * 10**9), processes=False)
    with tempfile.TemporaryDirectory() as top, cluster as (client, _):
        for name in options.formats:
            path, is_text = Path(top, name), name.startswith("text")
            WRITERS[name](path, vectors[: options.rows // TEXT_SHARE] if is_text else vectors)
            source = open_source((str(path),))
            size = source.rows * source.width * np.dtype(source.dtype).itemsize / 1e6
            ours = min(ingest(path, client) for _ in range(options.repeats))
            theirs = min(seconds(LOADERS[path.suffix], path) for _ in range(options.repeats))
            verdict = "" if name in NO_GOAL else "met" if size / ours >= GOAL else "MISSED"
            rates = round(size / ours), round(size / theirs)
            results.append([name, round(path.stat().st_size / 1e6), round(size), *rates, verdict])
            path.unlink()
    header = ["Input", "File MB", "Vector MB", "Ingest MB/s", "Load alone MB/s", f"{GOAL} MB/s"]
    print(table(header, results))


if __name__ == "__main__":
    main()
