"""Write a run folder, an embedding store and a weight table in today's formats, for the tests.

    python tests/stored/make.py [--replace]

A folder that a release wrote is the proof that later ones open it, and is never made again.
`--replace` is for a format that no release has had yet.
"""

import shutil
import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskdedup
from daskdedup.execute.cluster import Where
from daskdedup.pipeline.storing import write_store
from daskdedup.stages import embed_store
from daskdedup.store import manifest, tables

#: Id, language, quality and vector. The cosines are ratios of small whole numbers.
ROWS = [
    ("007", "en", 5, [1, 0, 0, 0]),  # row 1 again, of lower quality
    ("7", "en", 9, [1, 0, 0, 0]),
    ("café", "en", 3, [24, 7, 0, 0]),  # 24/25 with rows 0 and 1
    ("a b", "fr", 1, [1, 0, 0, 0]),  # row 1 again, in another language
    ("e", "fr", 4, [0, 0, 1, 0]),
    ("f", "fr", 2, [0, 0, 12, 5]),  # 12/13 with row 4
    ("g", "en", 7, [0, 0, 0, 0]),  # invalid
    ("h", "en", 6, [0, 1, 0, 0]),  # the reference's second row
    ("i", "en", 8, [0, 0, 0, 1]),
    ("j", "en", 0, [4, 3, 0, 0]),  # 117/125 with row 2
]
REFERENCE = [[0, 0, -1, 0], [0, 1, 0, 0]]


def table_of(rows):
    ids, languages, qualities, vectors = zip(*rows, strict=True)
    lists = pa.FixedSizeListArray.from_arrays(np.array(vectors, np.float16).reshape(-1), 4)
    return pa.table({"id": ids, "language": languages, "quality": qualities, "embedding": lists})


def in_memory(name, table):
    """The table's URL. Folders record their inputs, and must hold no path of this machine."""
    with fsspec.open(url := f"memory://inputs/{name}.parquet", "wb") as file:
        pq.write_table(table, file)
    return url


def make_run(folder):
    pipeline = daskdedup.read(in_memory("rows", table_of(ROWS)), ids="id", on_invalid="drop")
    options = {"keep": "quality:desc", "within": "language", "search": "probe", "clusters": 2}
    pipeline.against(np.array(REFERENCE, np.float16)).dedup(0.1, **options).run(folder)


def look_up(texts):
    """A model whose texts are the ids of `ROWS`."""
    vectors = {row[0]: row[3] for row in ROWS}
    return [vectors[text] for text in texts]


def make_store(folder):
    ids = [row[0] for row in ROWS]
    texts = in_memory("texts", pa.table({"id": ids, "text": ids}))
    pipeline = daskdedup.embed(texts, look_up, text="text", ids="id", version="1", dtype="float16")
    write_store(pipeline._input, folder, Where())


def make_weights(folder):
    daskdedup.weight_table([float(row[2]) for row in ROWS], folder)


#: By kind: today's format, and what writes it.
KINDS = {
    "run-folder": (manifest.FORMAT, make_run),
    "embedding-store": (embed_store.FORMAT, make_store),
    "weight-table": (tables.WEIGHT_FORMAT, make_weights),
}

if __name__ == "__main__":
    for kind, (version, make) in KINDS.items():
        folder = Path(__file__).parent / kind / f"format-{version}"
        if folder.exists() and sys.argv[1:] == ["--replace"]:
            shutil.rmtree(folder)
        if not folder.exists():
            make(folder)
