"""daskdedup beside its peers on two real sets.

python real_sets.py [kernel] [text] [images] [startup] [recall] [audit]
"""

import os

# Before NumPy loads: see timing.UNSET.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import sys
import tempfile
import time
from pathlib import Path

import contest
import corpora
import numpy as np
import peers
import timing
import truth
from contest import goal
from threadpoolctl import threadpool_limits

import daskdedup
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import local_resources
from daskdedup.kernels.search import triangular_max

EPS = 0.1
KERNEL_ROWS = 8800
# Fast scan's quickest settings that find 99%, of 16 to 128 axes and 16 to 256 lists.
TEXT_FAST_SCAN = "--lists 32 --probes 6 --radius 2.8 --training 60 --iterations 6 --block 4096"
IMAGE_FAST_SCAN = (
    "--lists 128 --probes 5 --radius 2.4 --training 30 --iterations 6 --block 1024 --nearest 20"
)
# The peers that a run with no flags has to be quicker than.
TO_BEAT = "SemDeDup, 9,000 a cluster", "SemDeDup, 1,000 a cluster", "faiss IVF, 256 lists, 8 probes"
IDLE_CLUSTER = """
from distributed import Client, LocalCluster
here = "127.0.0.1:0"
options = dict(host="127.0.0.1", protocol="tcp://", dashboard_address=here)
with LocalCluster(processes=False, **options) as cluster, Client(cluster): pass
"""


def quickest(function, *arguments) -> float:
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def plain_tiles(unit: np.ndarray, size: int) -> np.ndarray:
    """One triangle in float32 tiles through BLAS, with no recheck and no `duplicate_of`."""
    best, above = np.full(len(unit), -np.inf, np.float32), np.triu(np.ones((size, size), bool))
    for row in range(0, len(unit), size):
        mine = best[row : row + size]
        for column in range(0, row + 1, size):
            tile = unit[row : row + size] @ unit[column : column + size].T
            if column == row:
                tile[above[: len(tile), : len(tile)]] = -np.inf
            np.maximum(mine, tile.max(axis=1), out=mine)
    return best


def kernel():
    text = np.load(corpora.descriptions())[:KERNEL_ROWS]
    noise = np.load(corpora.isotropic(20_000))
    theirs = quickest(peers.semdedup_kernel, text)
    with threadpool_limits(1):
        ours, ours_on_noise = (quickest(triangular_max, rows, EPS) for rows in (text, noise))
        tiles = min(quickest(plain_tiles, noise, size) for size in (512, 1024))
    rows = [
        ("8,800 descriptions", "daskdedup, one core", ours * 1000),
        ("8,800 descriptions", "SemDeDup's kernel, every core", theirs * 1000),
        ("20,000 isotropic", "daskdedup, one core", ours_on_noise * 1000),
        ("20,000 isotropic", "plain triangular tiles, one core", tiles * 1000),
    ]
    print(timing.table(["Rows", "Kernel", "Milliseconds"], rows))
    yield goal("kernel, times SemDeDup's", theirs / ours, 12)
    yield goal("isotropic, time over plain tiles'", ours_on_noise / tiles, 1.15, most=True)


def field(path: Path, fast_scan: str, repeats: int) -> dict[str, tuple[float, truth.Found]]:
    vectors, results = np.load(path), {}
    entries = {
        "daskdedup": contest.ours(path, EPS, repeats=repeats),
        "daskdedup, exact": contest.ours(path, EPS, "--search", "exact", repeats=repeats),
        "daskdedup, probe": contest.ours(path, EPS, "--search", "probe", repeats=repeats),
        "SemDeDup, 9,000 a cluster": contest.peer("semdedup", path, EPS, repeats=repeats),
        "SemDeDup, 1,000 a cluster": contest.peer(
            "semdedup", path, EPS, "--rows-per-cluster", 1000, repeats=repeats
        ),
        "faiss IVF, 256 lists, 8 probes": contest.peer("faiss-ivf", path, EPS, repeats=repeats),
        "faiss fast scan": contest.peer(
            "faiss-fast-scan", path, EPS, *fast_scan.split(), repeats=repeats
        ),
        "SemHash": contest.peer("semhash", path, EPS, repeats=repeats),
    }
    for name, entry in entries.items():
        results[name] = entry.timing.seconds, truth.found(vectors, entry.removed, entry.rank, EPS)
    rows = [(name, seconds, f"{f.share:.2%}", f.wrong) for name, (seconds, f) in results.items()]
    print(timing.table([path.stem, "Seconds", "Duplicates found", "Removed wrongly"], rows))
    return results


def lead(results: dict[str, tuple[float, truth.Found]]):
    seconds, found = results["daskdedup"]
    for peer in TO_BEAT:
        yield goal(f"times {peer}", results[peer][0] / seconds, 1)
    yield goal("share found", found.share * (not found.wrong), 0.99)


def text():
    results = field(corpora.descriptions(), TEXT_FAST_SCAN, repeats=2)
    yield from lead(results)
    seconds, found = results["daskdedup, exact"]
    yield goal(
        "exact, times SemDeDup at 9,000", results["SemDeDup, 9,000 a cluster"][0] / seconds, 2
    )
    yield goal("exact, times SemHash", results["SemHash"][0] / seconds, 4)
    yield goal("exact, share found", found.share * (not found.wrong), 1)


def images():
    results = field(corpora.fashion(), IMAGE_FAST_SCAN, repeats=1)
    yield from lead(results)
    _, found = results["daskdedup, exact"]
    yield goal("exact, share found", found.share * (not found.wrong), 1)


def startup():
    def seconds(*line: str) -> float:
        return min(timing.run([sys.executable, *line]).seconds for _ in range(3))

    small = contest.ours(corpora.synthetic(1000), EPS, repeats=3).timing.seconds
    idle = seconds("-c", IDLE_CLUSTER)
    print(f"1,000 rows: {small:.2f} s; an idle cluster: {idle:.2f} s")
    yield goal("--help, seconds", seconds("-m", "daskdedup", "--help"), 0.4, most=True)
    yield goal("1,000 rows, seconds over an idle cluster", small - idle, 1.5, most=True)


def recall():
    rows, goals = [], []
    for path in (corpora.descriptions(), corpora.fashion()):
        scores = None  # The priority does not depend on eps.
        for eps in (0.05, 0.1):
            entry = contest.ours(path, eps, "--search", "probe")
            scores = truth.scores(np.load(path), entry.rank) if scores is None else scores
            duplicate, audit = truth.is_duplicate(scores, eps), entry.summary["recall"]
            near = duplicate & ~truth.is_duplicate(scores, eps / 100)
            share, wrong = entry.removed[near].mean(), int(entry.removed[~duplicate].sum())
            interval = f"{audit['low']:.2%} to {audit['high']:.2%}"
            rows.append((path.stem, eps, f"{share:.2%}", wrong, interval))
            goals.append((f"probe, {path.stem}, eps {eps}", share * (not wrong), 0.99))
    print(timing.table(["Set", "eps", "Found", "Removed wrongly", "Audit's interval"], rows))
    yield from (goal(*one) for one in goals)


def audit():
    """With keep="first" every seed has the same near duplicates."""
    path, held, shares = corpora.descriptions(), 0, []
    scores = truth.scores(np.load(path))
    near = truth.is_duplicate(scores, EPS) & ~truth.is_duplicate(scores, EPS / 100)
    cluster = local_client(local_resources(None, None), processes=False)
    with tempfile.TemporaryDirectory() as scratch, cluster as (client, _):
        for seed in range(100):
            pipeline = daskdedup.read(path).dedup(EPS, keep="first", search="probe", seed=seed)
            summary = pipeline.run(Path(scratch, "run"), client=client, progress=False).summary
            shares.append(contest.decisions(Path(scratch, "run"))[0][near].mean())
            held += summary["recall"]["low"] <= shares[-1] <= summary["recall"]["high"]
    reached = sum(share >= 0.99 for share in shares)
    print(f"Found {min(shares):.2%} to {max(shares):.2%}; 99% or more in {reached} of 100 seeds")
    yield goal("seeds of 100 whose interval holds the truth", held, 90)


if __name__ == "__main__":
    parts = kernel, text, images, startup, recall, audit
    contest.main({part.__name__: part for part in parts}, __doc__)
