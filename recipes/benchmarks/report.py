"""The time and size of the report on a large run, with its texts in Parquet and in JSON Lines.

python report.py [--rows 10000000] [--prepare]

The report never reads vectors, so narrow ones make the run cheap and the report no easier. The
inputs and the run stay in the cache, about 3 GB for the default size.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import corpora
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import timing

import daskdedup

WIDTH, EPS, COPIES = 16, 0.02, 0.3
GROUP_ROWS, SENTENCES, WORDS = 1_000_000, 100_000, 14
MOST_SECONDS, MOST_BYTES = 10, 10_000_000


def write_inputs(folder: Path, rows: int) -> None:
    """Some rows lie near another, anywhere in the file. Texts have about 100 bytes."""
    random = np.random.default_rng(0)
    vectors = random.standard_normal((rows, WIDTH), np.float32)
    near = np.flatnonzero(random.random(rows) < COPIES)
    noise = random.uniform(0, 0.2, (len(near), 1)).astype(np.float32)
    originals = (random.random(len(near)) ** 2 * rows).astype(np.int64)
    vectors[near] = vectors[originals] + noise * vectors[near]
    letters = list("etaoinshrdlu")
    words = ["".join(random.choice(letters, size)) for size in random.integers(2, 11, 5000)]
    picks = random.integers(len(words), size=(SENTENCES, WORDS)).tolist()
    sentences = pa.array([" ".join(words[at] for at in some) for some in picks])
    schema = pa.schema({"id": pa.string(), "text": pa.string(), "v": pa.list_(pa.float32(), WIDTH)})
    with (
        pq.ParquetWriter(folder / "rows.parquet", schema, use_dictionary=False) as table,
        open(folder / "rows.jsonl", "wb") as lines,
    ):
        for start in range(0, rows, GROUP_ROWS):
            block = vectors[start : start + GROUP_ROWS]
            numbers = pa.array(np.arange(start, start + len(block))).cast(pa.string())
            ids = pc.binary_join_element_wise("doc", numbers, "-")
            texts = sentences.take(random.integers(SENTENCES, size=len(block)))
            lists = pa.FixedSizeListArray.from_arrays(block.reshape(-1), WIDTH)
            table.write_table(pa.table([ids, texts, lists], schema=schema))
            joined = pc.binary_join_element_wise('{"id":"', ids, '","text":"', texts, '"}\n', "")
            lines.write(joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()])


def prepare(rows: int) -> Path:
    folder = corpora.cache() / f"report-{rows}"
    if not (folder / "run").exists():
        folder.mkdir(exist_ok=True)
        write_inputs(folder, rows)
    if not (folder / "run/manifest.json").exists():
        pipeline = daskdedup.read(folder / "rows.parquet")
        pipeline.dedup(EPS, search="cluster", clusters=max(1, rows // 10_000)).run(folder / "run")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the report on a large run.")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--prepare", action="store_true", help="make the run, and stop")
    options = parser.parse_args()
    folder, figures = prepare(options.rows), []
    print(repr(daskdedup.open_run(folder / "run")))
    if options.prepare:
        return
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        command = [sys.executable, "-m", "daskdedup", "report", folder / "run", "--to", page]
        for name, flags in (("Parquet", []), ("JSON Lines", ["--dataset", folder / "rows.jsonl"])):
            timed, size = timing.run([*command, *flags]), page.stat().st_size
            met = "yes" if timed.seconds < MOST_SECONDS and size < MOST_BYTES else "NO"
            figures.append([name, timed.seconds, size / 10**6, timed.peak // 10**6, met])
    print(
        timing.table(["Texts in", "Seconds", "Page MB", "Peak MB", "Under 10 s and 10 MB"], figures)
    )


if __name__ == "__main__":
    main()
