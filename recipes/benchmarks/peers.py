"""Other ways to deduplicate embeddings, each runnable as a whole process.

    python peers.py semdedup  INPUT.npy --eps 0.1 --out RESULT.npz --rows-per-cluster 9000
    python peers.py faiss-ivf INPUT.npy --eps 0.1 --out RESULT.npz --lists 256 --probes 8
    python peers.py faiss-fast-scan INPUT.npy --eps 0.1 --out RESULT.npz --lists 640 --probes 10
    python peers.py semhash   INPUT.npy --eps 0.1 --out RESULT.npz

A peer imports its libraries when called, so that no process pays for another peer's imports.
"""

import argparse
import functools
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

IVF_STEPS = 32  # The index grows in steps, so a query scans few rows that come after it.
IVF_QUERIES = 256  # A range search returns every neighbour of every query in the call.
PCA_ROWS = 16_384


@dataclass(frozen=True)
class Result:
    """What a peer did. `removed` and `rank` have one entry a row; the lower rank stays."""

    removed: np.ndarray
    rank: np.ndarray
    seconds: dict[str, float]

    def save(self, path: str | Path) -> None:
        np.savez(path, removed=self.removed, rank=self.rank, seconds=json.dumps(self.seconds))


def read_result(path: str | Path) -> Result:
    """The result that a peer's process saved."""
    with np.load(path) as saved:
        return Result(saved["removed"], saved["rank"], json.loads(saved["seconds"].item()))


def semdedup(
    path: str | Path,
    eps: float,
    *,
    clusters: int | None = None,
    rows_per_cluster: int = 9000,
    iterations: int = 20,
    seed: int = 0,
) -> Result:
    """SemDeDup's method: spherical k-means, then all pairs inside each cluster, farthest first."""
    seconds: dict[str, float] = {}
    with _stage(seconds, "import"):
        faiss = _import_faiss()
        import torch  # noqa: F401 (the kernel's import belongs to this stage)
    with _stage(seconds, "load"):
        unit = _load_normalised(path)
    with _stage(seconds, "cluster"):
        clusters = clusters or max(1, round(len(unit) / rows_per_cluster))
        kmeans = faiss.Kmeans(unit.shape[1], clusters, niter=iterations, spherical=True, seed=seed)
        kmeans.train(unit)
        similarity, cluster = (column[:, 0] for column in kmeans.index.search(unit, 1))
    with _stage(seconds, "search"):
        order = np.argsort(similarity, kind="stable")
        grouped = order[np.argsort(cluster[order], kind="stable")]
        removed = np.zeros(len(unit), bool)
        for rows in np.split(grouped, np.cumsum(np.bincount(cluster))[:-1]):
            if len(rows) > 1:
                removed[rows] = semdedup_kernel(unit[rows]) > 1 - eps
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return Result(removed, rank, seconds)


def semdedup_kernel(unit: np.ndarray) -> np.ndarray:
    """Each row's largest product with an earlier row, or 0. Rows are normalised float32."""
    import torch

    rows = torch.from_numpy(unit)
    # In place, and with no argmax: the cheapest way to write these three steps.
    return (rows @ rows.T).triu_(diagonal=1).amax(dim=0).numpy()


def faiss_ivf(path: str | Path, eps: float, *, lists: int = 256, probes: int = 8) -> Result:
    """Range search in an IVF flat index. A row goes if it has a neighbour earlier in the input."""
    seconds: dict[str, float] = {}
    with _stage(seconds, "import"):
        faiss = _import_faiss()
        from faiss.contrib.ivf_tools import add_preassigned
    with _stage(seconds, "load"):
        unit = _load_normalised(path)
    with _stage(seconds, "cluster"):
        index = faiss.index_factory(unit.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
        index.nprobe, probes = 1, min(probes, lists)
        index.cp.max_points_per_centroid = 40  # The default of 256 costs more time than it saves.
        index.train(unit)
    removed = np.zeros(len(unit), bool)
    for step in np.array_split(np.arange(len(unit)), min(IVF_STEPS, len(unit))):
        block = unit[step[0] : step[-1] + 1]
        with _stage(seconds, "cluster"):
            closeness, nearest = index.quantizer.search(block, probes)
            add_preassigned(index, block, np.ascontiguousarray(nearest[:, 0]))
        with _stage(seconds, "search"):
            # One probe at a time, sorted by list: a list stays in the cache for all its queries.
            visits = np.argsort(nearest, axis=None)
            for batch in np.array_split(visits, -(-len(visits) // IVF_QUERIES)):
                rows, probe = np.divmod(batch, probes)
                limits, _, found = index.range_search_preassigned(
                    block[rows], 1 - eps, nearest[rows, probe, None], closeness[rows, probe, None]
                )
                asked = np.repeat(step[rows], np.diff(limits.astype(np.int64)))
                removed[np.maximum(asked, found)[asked != found]] = True
    return Result(removed, np.arange(len(unit)), seconds)


def faiss_fast_scan(
    path: str | Path,
    eps: float,
    *,
    axes: int = 64,
    codes: int = 32,
    lists: int = 640,
    probes: int = 10,
    radius: float = 2.3,
    training: int = 50,
    iterations: int = 8,
    block: int = 8192,
    nearest: int | None = None,
) -> Result:
    """Range search among 4-bit codes of the leading `axes`, then the exact product of each find.

    A row has that many `codes`, and finds are within a squared distance of `radius` times eps.
    Where those are many, it is quicker to take only that many of the `nearest`. k-means is given
    `training` rows a list. A row goes if it has a neighbour earlier in the input.
    """
    seconds: dict[str, float] = {}
    with _stage(seconds, "import"):
        faiss = _import_faiss()
    with _stage(seconds, "load"):
        # Mapped, and never scaled at full width, which saves a copy of the input.
        rows = np.ascontiguousarray(np.load(path, mmap_mode="r"), np.float32)
        lengths = np.empty(len(rows), np.float32)
        faiss.fvec_norms_L2(faiss.swig_ptr(lengths), faiss.swig_ptr(rows), *rows.shape[::-1])
    with _stage(seconds, "cluster"):
        step = max(1, len(rows) // (training * lists))
        sample = rows[::step] / lengths[::step, None]
        pca = faiss.PCAMatrix(rows.shape[1], axes)
        pca.train(sample[:: max(1, len(sample) // PCA_ROWS)])
        pca.have_bias = False  # Distances do not need the mean, and rows can then be scaled later.
        index = faiss.index_factory(axes, f"IVF{lists},PQ{codes}x4fs")
        index.nprobe, index.cp.niter, index.cp.min_points_per_centroid = probes, iterations, 1
        index.pq.cp.niter = iterations
        index.train(pca.apply(sample))
    removed = np.zeros(len(rows), bool)
    for start in range(0, len(rows), block):
        with _stage(seconds, "cluster"):
            short = pca.apply(rows[start : start + block]) / lengths[start : start + block, None]
            index.add(short)
        with _stage(seconds, "search"):
            if nearest:
                distances, found = index.search(short, nearest)
                within = distances < radius * eps
                found, counts = found[within], within.sum(axis=1)
            else:
                limits, _, found = index.range_search(short, radius * eps)
                counts = np.diff(limits.astype(np.int64))
            asked = start + np.repeat(np.arange(len(short)), counts)
            removed[_confirmed(rows, lengths, asked[found < asked], found[found < asked], eps)] = 1
    return Result(removed, np.arange(len(rows)), seconds)


def _confirmed(
    rows: np.ndarray, lengths: np.ndarray, later: np.ndarray, earlier: np.ndarray, eps: float
) -> np.ndarray:
    """Those of `later`, which ascend, that are duplicates of their row in `earlier`.

    A row's first find often settles it, so its finds are tried in rounds of growing size.
    """
    faiss, tried, duplicates = _import_faiss(), 1, later[:0]
    place = np.arange(len(later)) - np.searchsorted(later, later)
    while len(later):
        now = place < tried
        left, right, products = later[now], earlier[now], np.empty(now.sum(), np.float32)
        pointers = map(faiss.swig_ptr, (rows, left, rows, right, products))
        faiss.pairwise_indexed_inner_product(rows.shape[1], len(left), *pointers)
        close = products > (1 - eps) * lengths[left] * lengths[right]
        duplicates = np.concatenate([duplicates, left[close]])
        waiting = ~now & ~np.isin(later, left[close])
        later, earlier, place, tried = later[waiting], earlier[waiting], place[waiting], 8 * tried
    return duplicates


def semhash(path: str | Path, eps: float) -> Result:
    """SemHash with its defaults; the stage `cluster` builds its index.

    Its rule is greedy, in input order: only a kept row removes another. It therefore removes fewer
    rows than have an earlier neighbour, even where its index misses nothing.
    """
    seconds: dict[str, float] = {}
    with _stage(seconds, "import"):
        from semhash import SemHash
    with _stage(seconds, "load"):
        vectors = np.load(path).astype(np.float32, copy=False)
    with _stage(seconds, "cluster"):
        records = [str(row) for row in range(len(vectors))]
        index = SemHash.from_embeddings(vectors, records, model=None)
    with _stage(seconds, "search"):
        kept = index.self_deduplicate(threshold=1 - eps).selected
        removed = np.ones(len(vectors), bool)
        removed[[int(record) for record in kept]] = False
    return Result(removed, np.arange(len(vectors)), seconds)


@functools.cache
def _import_faiss():
    """Import faiss, with the BLAS kernels of this processor.

    The wheel's OpenBLAS 0.3.15 takes a newer processor for one without AVX, and then multiplies
    four times slower. It reads the variable once, as it loads.
    """
    description = Path("/proc/cpuinfo")
    flags = description.read_text().split() if description.exists() else []
    if "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512vl" in flags else "Haswell"
    import faiss

    return faiss


def _load_normalised(path: str | Path) -> np.ndarray:
    unit = np.ascontiguousarray(np.load(path), np.float32)
    _import_faiss().normalize_L2(unit)
    return unit


@contextmanager
def _stage(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run one peer and save what it removed.")
    names = parser.add_subparsers(required=True)
    for peer, flags in [
        (semdedup, ["--clusters", "--rows-per-cluster", "--iterations", "--seed"]),
        (faiss_ivf, ["--lists", "--probes"]),
        (faiss_fast_scan, [f"--{name}" for name in faiss_fast_scan.__kwdefaults__]),
        (semhash, []),
    ]:
        command = names.add_parser(peer.__name__.replace("_", "-"), description=peer.__doc__)
        command.set_defaults(peer=peer)
        command.add_argument("path", metavar="INPUT.npy")
        command.add_argument("--eps", type=float, required=True)
        command.add_argument("--out", metavar="RESULT.npz", required=True)
        for flag in flags:
            kind = float if flag == "--radius" else int
            command.add_argument(flag, type=kind, default=argparse.SUPPRESS)
    options = vars(parser.parse_args(arguments))
    peer, out = options.pop("peer"), options.pop("out")
    result = peer(**options)
    result.save(out)
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in result.seconds.items())
    print(f"removed {result.removed.sum():,} of {len(result.removed):,} rows; {stages}")


if __name__ == "__main__":
    main()
