"""daskdedup on generated sets of a million rows and more. Needs 60 GB of disk.

python scale.py [million] [cores] [ten_million] [flood] [billion]
"""

import time

import contest
import corpora
import dask.array
import numpy as np
import timing
import truth
from contest import goal

import daskdedup

EPS = 0.1
SMALL_WORKERS = "--workers", 2, "--memory-limit", "1GB"
# The peers' quickest settings on the million, of k from 350 to 1,000 and, among those that find
# 99%, of 2,048 to 4,096 lists with 6 or 7 probes.
SEMDEDUP, IVF = ("--clusters", 850), ("--lists", 2048, "--probes", 7)


def checked(path, entry: contest.Entry, sample: int) -> truth.Found:
    return truth.found(np.load(path, mmap_mode="r"), entry.removed, entry.rank, EPS, sample=sample)


def working(entry: contest.Entry) -> float:
    """Seconds in clustering and search: every stage but loading. Ours includes the audit."""
    return sum(
        s for n, s in entry.seconds.items() if n not in ("import", "load", "ingest", "total")
    )


def million():
    path = corpora.synthetic(1_000_000)
    ours = contest.ours(path, EPS, repeats=2)
    semdedup = contest.peer("semdedup", path, EPS, *SEMDEDUP, repeats=2)
    ivf = contest.peer("faiss-ivf", path, EPS, *IVF)
    entries = {"daskdedup": ours, "SemDeDup": semdedup, "faiss IVF": ivf}
    found = {name: checked(path, e, 12_000 if e is ours else 4000) for name, e in entries.items()}
    rows = [
        (n, e.timing.seconds, working(e), e.timing.peak // 10**6, found[n])
        for n, e in entries.items()
    ]
    print(
        timing.table(["1,000,000 x 384", "Seconds", "Cluster and search", "Peak MB", "Found"], rows)
    )
    print(ours.seconds)
    yield goal("times SemDeDup", semdedup.timing.seconds / ours.timing.seconds, 1.5)
    yield goal("times SemDeDup, clustering and search", working(semdedup) / working(ours), 3)
    yield goal("times faiss IVF", ivf.timing.seconds / ours.timing.seconds, 5)
    yield goal("share found", found["daskdedup"].share * (not found["daskdedup"].wrong), 0.99)


def cores():
    path = corpora.synthetic(1_000_000)
    one, two = (contest.ours(path, EPS, cores=n, repeats=2).timing.seconds for n in (1, 2))
    print(f"1,000,000 rows: {one:.1f} s on one core, {two:.1f} s on two")
    yield goal("two cores, times one", one / two, 1.7)


def ten_million():
    paths = [corpora.synthetic(rows, dtype="float16") for rows in (10**6, 10**7)]
    small, large = (contest.ours(path, EPS, *SMALL_WORKERS) for path in paths)
    rows = [
        (len(e.removed), e.timing.seconds, e.timing.peak // 10**6, e.timing.child_peak // 10**6)
        for e in (small, large)
    ]
    print(timing.table(["Rows, float16", "Seconds", "Driver MB", "Worker MB"], rows), flush=True)
    print(large.seconds, large.summary["recall"], flush=True)
    found = checked(paths[1], large, 3000)
    print(f"Found {found} of {found.duplicates} sampled duplicates; {found.wrong} removed wrongly")
    yield goal("share found", found.share * (not found.wrong), 0.99)
    yield goal("driver, MB", large.timing.peak / 10**6, 600, most=True)
    yield goal(
        "time over the million's", large.timing.seconds / small.timing.seconds, 35, most=True
    )


def flood():
    path = corpora.flood()
    entry = contest.ours(path, EPS, *SMALL_WORKERS)
    rows = truth.sample_rows(len(entry.removed), 1000)
    scores = truth.scores(np.load(path, mmap_mode="r"), entry.rank, rows)
    duplicate = truth.is_duplicate(scores, EPS)
    same_score = entry.score[rows] == scores.astype(np.float32)
    print(
        f"{entry.summary['search']}, worker peak {entry.timing.child_peak // 10**6} MB",
        entry.seconds,
    )
    yield goal("seconds", entry.timing.seconds, 900, most=True)
    right = (entry.removed[rows] == duplicate) & (same_score | ~duplicate)
    yield goal("rows of 1,000 with the brute-force decision and score", right.sum(), 1000)


def billion():
    start = time.perf_counter()
    lazy = dask.array.empty((10**9, 768), dtype="float16", chunks=(10**7, -1))
    plan = daskdedup.read(lazy).dedup(EPS).plan(workers=64, memory_limit="32GB")
    print(plan)
    yield goal("seconds to plan", time.perf_counter() - start, 10, most=True)
    yield goal("units or files", max(plan.units, plan.files), 10**6, most=True)


if __name__ == "__main__":
    parts = million, cores, ten_million, flood, billion
    contest.main({part.__name__: part for part in parts}, __doc__)
