"""The files that the manual supposes its reader to have, made small, in the current folder."""

import io
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import daskdedup
from tests.cases import embeddings, write_parquet
from tests.models import pixels, prose, sentences, write_images, write_jsonl

ROWS = 300
VECTORS = embeddings(ROWS)
IDS = [f"doc{row:04}" for row in range(ROWS)]


def provide(text):
    """Make each file or folder that `text` names."""
    for name, make in _MAKERS.items():
        if re.search(rf"(?<![\w/]){re.escape(name)}", text):
            make(Path(name))


def _shards(folder, names=("part-0", "part-1"), vectors=VECTORS):
    folder.mkdir(parents=True)
    for name, rows in zip(names, np.array_split(np.arange(ROWS), len(names)), strict=True):
        write_parquet(folder / f"{name}.parquet", vectors[rows], key=rows, width=rows * 4)


def _clip_shards(folder):
    folder.mkdir()
    pq.write_table(pa.table({"key": IDS, "clip": list(VECTORS)}), folder / "0.parquet")


def _posts(path):
    ids = [f"post-{number}" for number in range(40)]
    parents = [None, 1] * 20  # As in most real files, some value is null.
    write_jsonl(path, id=ids, body=sentences(30) + sentences(10), votes=range(40), parent=parents)


def _photos(folder):
    write_images(folder, {"cat/0.png": 0, "cat/1.png": 0, "dog/0.png": 1})


def _tars(folder):
    folder.mkdir()
    for number, keys in enumerate(np.array_split(IDS, 10)):
        with tarfile.open(folder / f"{number:05}.tar", "w") as tar:
            for key in keys:
                tar.addfile(tarfile.TarInfo(f"{key}.txt"), io.BytesIO())


def _imagenet(archive):
    classes = "n01440764", "n01443537"
    names = [f"{label}/{label}_{number}.JPEG" for label in classes for number in range(4)]
    for split in ("train", "val"):
        write_images(Path("imagenet", split), {name: at // 2 for at, name in enumerate(names)})
    Path("kept.txt").write_text("\n".join(names[::2]))
    shutil.make_archive(archive.name.split(".")[0], "gztar", base_dir="imagenet")
    daskdedup.embed("imagenet/train", pixels).dedup().run("runs/imagenet", progress=False)


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _clustered():
    """Unit vectors, centroids, and each row's cluster and cosine distance to its centroid."""
    vectors, centroids = _unit(embeddings(ROWS, 512)), _unit(embeddings(40, 512, seed=1, copies=0))
    # Summed row by row, so that identical rows get identical distances.
    cosines = (vectors[:, None].astype("float64") * centroids).sum(axis=2)
    return vectors, centroids, cosines.argmax(axis=1), 1 - cosines.max(axis=1)


def removed_inside_clusters(eps, last_first):
    """The ids that SemDeDup removes; Curator, which puts the last of equals first."""
    vectors, _, clusters, distances = _clustered()
    order = np.lexsort((np.arange(ROWS) * (-1 if last_first else 1), -distances))
    removed = set()
    for rows in (order[clusters[order] == cluster] for cluster in np.unique(clusters)):
        scores = np.triu(vectors[rows] @ vectors[rows].T, 1).max(axis=0)
        removed |= {IDS[row] for row in rows[scores > 1 - eps]}
    return removed


def _semdedup(path):
    vectors, centroids, _, _ = _clustered()
    vectors.tofile(path)
    np.array(IDS, "S24").tofile("paths.npy")
    np.save("kmeans_centroids.npy", centroids)


def _curator(folder):
    vectors, _, clusters, distances = _clustered()
    for name in ("embeddings", "documents"):
        (folder / name).mkdir(parents=True)
    table = {"id": IDS, "embeddings": list(vectors)}
    pq.write_table(pa.table(table), folder / "embeddings/0.parquet")
    write_jsonl(folder / "documents/0.jsonl", id=IDS[::-1], text=sentences(ROWS))
    table |= {"cosine_dist_to_cent": distances, "centroid": clusters}
    pq.write_to_dataset(pa.table(table), folder / "cache/kmeans_results", ["centroid"])


_MAKERS = {
    "embeddings.npy": lambda path: np.save(path, VECTORS),
    "vectors.npy": lambda path: np.save(path, VECTORS),
    "test.npy": lambda path: np.save(path, embeddings(ROWS, seed=1)[:20]),
    "names.txt": lambda path: path.write_text("\n".join(IDS)),
    "web.jsonl": lambda path: write_jsonl(
        path, id=IDS, embedding=VECTORS.tolist(), text=IDS, meta=[{"lang": "en"}] * ROWS
    ),
    "weights.zarr": lambda path: zarr.save_array(path, np.arange(100.0)),
    "posts.jsonl": _posts,
    "questions.jsonl": lambda path: write_jsonl(path, question=prose(3, 20)),
    "embeddings/": _shards,
    "train/": lambda folder: _shards(folder, vectors=embeddings(ROWS, seed=1)),
    "data/": lambda folder: _shards(folder, ("january", "february")),
    "shards/": _clip_shards,
    "photos/": _photos,
    "tars/": _tars,
    "imagenet.tar.gz": _imagenet,
    "embs.npy": _semdedup,
    "curator/": _curator,
}
