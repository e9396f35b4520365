"""Inputs, and plain computations of the right answers, shared by the tests."""

import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskdedup
from daskdedup.kernels import reference

COMMAND = [sys.executable, "-m", "daskdedup"]


def embeddings(rows, width=32, dtype="float32", seed=0, copies=0.3):
    """Topics with a decaying spectrum; the share `copies` lie near another row, at any distance."""
    random = np.random.default_rng(seed)
    scale = np.arange(1, width + 1) ** -0.3
    topics = random.normal(size=(40, width))
    vectors = (
        0.6 * topics[random.integers(40, size=rows)] + random.normal(size=(rows, width))
    ) * scale
    near = np.flatnonzero(random.random(rows) < copies)
    noise = random.uniform(-0.1, 0.7, size=(len(near), 1)).clip(0)
    originals = vectors[random.integers(max(rows, 1), size=len(near))]
    vectors[near] = originals + noise * scale * random.normal(size=(len(near), width))
    return vectors.astype(dtype)


def write_parquet(path, vectors, row_group_size=None, **columns):
    lists = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    pq.write_table(pa.table({"embedding": lists, **columns}), path, row_group_size=row_group_size)
    return path


def decisions(run, **selection):
    """Every row's exported columns as NumPy arrays; a null `duplicate_of` is -1."""
    path = Path(run.path).parent / f"{uuid.uuid4().hex}.parquet"
    run.select(**selection).export(path, rows="all")
    table = pq.read_table(path)
    path.unlink()
    found = {name: table[name].to_numpy() for name in table.column_names}
    found["duplicate_of"] = table["duplicate_of"].fill_null(-1).to_numpy()
    return found


def brute_force(vectors, eps, order=None, groups=None):
    """Scores and partners of rows taken in `order`, compared only inside equal `groups`."""
    order = np.arange(len(vectors)) if order is None else np.asarray(order)
    groups = np.zeros(len(vectors)) if groups is None else np.asarray(groups)
    scores, partners = np.full(len(vectors), np.nan, np.float32), np.full(len(vectors), -1)
    for group in np.unique(groups):
        rows = order[groups[order] == group]
        scores[rows], found = reference.triangular_max(vectors[rows], eps)
        partners[rows] = np.where(found < 0, -1, rows[found])
    return scores, partners


def hard_order(found):
    return np.lexsort((found["row"], -found["distance"]))


def assert_matches(found, expected):
    scores, partners = expected
    np.testing.assert_array_equal(found["score"], scores)
    np.testing.assert_array_equal(found["duplicate_of"], partners)
    np.testing.assert_array_equal(found["keep"], partners < 0)


def assert_same(left, right):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name)


def snapshot(folder):
    """Every file under a folder, with its bytes."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def command(*arguments, **options):
    """Run the real program in its own process."""
    line = [*COMMAND, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=280, **options)


def without_file_rows(run):
    """The run as release 0.1.0 would have left it, which did not count each file's rows."""
    from daskdedup.store import manifest
    from daskdedup.store.folder import Folder

    root = Folder(run.path)
    stored = manifest.read_manifest(root)
    del stored["source"]["file_rows"]
    manifest.commit(root, stored)
    return daskdedup.open_run(run.path)
