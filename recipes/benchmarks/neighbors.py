"""Measure neighbour batches of 32 from 64 candidates, beside faiss's exact search.

python neighbors.py [quality] [speed] [--rows 1000000] [--mode cover]

Exits with 1 if a goal is missed. The speed goal is for the default size and mode, on two cores.
"""

import argparse
import sys
import time

import corpora
import faiss
import numpy as np
from generator import normalised
from timing import table

from daskdedup.sampling.neighbors.options import plan_options
from daskdedup.sampling.neighbors.plan import anchor_rows
from daskdedup.training import NeighborBatchSampler

BATCH, CANDIDATES = 32, 64
RECALL, GAIN, SECONDS = 0.95, 0.8, 60
TIE = 1e-6  # A row as near as the last true neighbour is as good as that one.


def planned(vectors, mode: str) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    plan = NeighborBatchSampler(vectors, BATCH, CANDIDATES, mode=mode).stream.to_numpy()
    return plan, time.perf_counter() - start


def similarity(units: np.ndarray, batches: np.ndarray) -> float:
    """The mean cosine between two rows of a batch."""
    squares = np.square(units[batches].sum(axis=1)).sum(axis=1)
    return float((squares.mean() - BATCH) / (BATCH * (BATCH - 1)))


def recall(units: np.ndarray, plan: np.ndarray, checked: slice) -> tuple[float, float]:
    """The share of batch rows among their anchor's true neighbours, and faiss's seconds.

    A batch is a random half of the candidates found, so this estimates the share of true
    neighbours among those.
    """
    anchors = units[anchor_rows(plan_options(len(units), BATCH, CANDIDATES, "anchors", 0), 0)]
    start = time.perf_counter()
    true = faiss.knn(anchors[checked], units, CANDIDATES, faiss.METRIC_INNER_PRODUCT)[0]
    seconds = time.perf_counter() - start
    found = np.einsum("ad,abd->ab", anchors[checked], units[plan[checked]])
    return float((found >= true[:, -1:] - TIE).mean()), seconds


def quality() -> bool:
    rows, met = [], True
    for corpus in corpora.descriptions, corpora.fashion:
        vectors = np.load(corpus())
        units = normalised(vectors)
        (anchored, searching), (covering, grouping) = (
            planned(vectors, mode) for mode in ("anchors", "cover")
        )
        random = np.random.default_rng(0).permutation(len(units))[: anchored.size]
        chance, near, tight = (
            similarity(units, plan.reshape(-1, BATCH)) for plan in (random, anchored, covering)
        )
        found, exact = recall(units, anchored, slice(None))
        gain, seen = (tight - chance) / (near - chance), len(np.unique(anchored)) / len(units)
        shares = [f"{share:.1%}" for share in (found, seen, gain)]
        rows.append([corpus.__name__, chance, near, tight, *shares, searching, grouping, exact])
        met &= found >= RECALL and gain >= GAIN
    cosines = ["Cosine: random", "anchors", "cover"]
    seconds = ["Seconds: anchors", "cover", "faiss, exact"]
    print(table(["Set", *cosines, "Neighbours found", "Rows seen", "Cover's gain", *seconds], rows))
    return met


def speed(rows: int, mode: str) -> bool:
    path = corpora.synthetic(rows)
    plan, seconds = planned(path, mode)
    print(f"{mode}, {rows:,} x 384 from a mapped file: {seconds:.1f} s")
    if mode == "cover":
        return seconds < SECONDS and len(np.unique(plan)) == rows
    found, exact = recall(np.load(path), plan, slice(-1000, None))
    print(f"{found:.1%} of the neighbours of the last 1,000 anchors; faiss took {exact:.1f} s")
    return found >= RECALL


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure neighbour batches.")
    parser.add_argument("parts", nargs="*", help="quality, speed, or by default both")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--mode", choices=["cover", "anchors"], default="cover")
    options = parser.parse_args()
    parts = {"quality": quality, "speed": lambda: speed(options.rows, options.mode)}
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{unknown.pop()} is not a part; choose from {', '.join(parts)}")
    for mode in "anchors", "cover":  # Load or compile the kernels outside the timings.
        planned(np.random.default_rng(0).standard_normal((40_000, 8), np.float32), mode)
    met = [parts[name]() for name in options.parts or parts]
    sys.exit(0 if all(met) else "A goal is missed.")


if __name__ == "__main__":
    main()
