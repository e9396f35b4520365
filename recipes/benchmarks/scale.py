"""daskdedup on generated sets of a million rows and more. Needs 60 GB of disk.

python scale.py [million] [cores] [ten_million] [honest] [flood] [billion]
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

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
# Of 48 to 128 axes, 16 to 64 codes and 400 to 2,048 lists, among those that find 99%.
FAST_SCAN = "--axes", 64, "--codes", 32, "--lists", 640, "--probes", 10, "--radius", 2.3
PROBE = "--search", "probe"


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
    fast = contest.peer("faiss-fast-scan", path, EPS, *FAST_SCAN, repeats=2)
    entries = {"daskdedup": ours, "faiss fast scan": fast, "SemDeDup": semdedup, "faiss IVF": ivf}
    found = {
        name: checked(path, e, 12_000 if e is ours or e is fast else 4000)
        for name, e in entries.items()
    }
    rows = [
        (n, e.timing.seconds, working(e), e.timing.peak // 10**6, found[n])
        for n, e in entries.items()
    ]
    print(
        timing.table(["1,000,000 x 384", "Seconds", "Cluster and search", "Peak MB", "Found"], rows)
    )
    print(ours.seconds)
    yield goal("times faiss fast scan", fast.timing.seconds / ours.timing.seconds, 3)
    yield goal("times SemDeDup", semdedup.timing.seconds / ours.timing.seconds, 4)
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
        (count, t.seconds, t.peak // 10**6, t.child_peak // 10**6, t.written // 10**6)
        for count, t in ((10**6, small.timing), (10**7, large.timing))
    ]
    header = ["Rows, float16", "Seconds", "Driver MB", "Worker MB", "MB written"]
    print(timing.table(header, rows), flush=True)
    print(large.seconds, large.summary["recall"], flush=True)
    found = checked(paths[1], large, 3000)
    print(f"Found {found} of {found.duplicates} sampled duplicates; {found.wrong} removed wrongly")
    yield goal("share found", found.share * (not found.wrong), 0.99)
    yield goal("driver, MB", large.timing.peak / 10**6, 600, most=True)
    yield goal(
        "time over the million's", large.timing.seconds / small.timing.seconds, 20, most=True
    )
    # A file system that counts nothing must not meet the goal.
    written = large.timing.written / paths[1].stat().st_size or np.inf
    yield goal("bytes written over the input's", written, 3, most=True)


def hard_cases(rows: int) -> Iterator[tuple[str, np.ndarray, contest.Entry, np.ndarray | None]]:
    """Each case's name, vectors and run, and the rows on which it is judged (all)."""

    def probed(path: Path) -> tuple[np.ndarray, contest.Entry]:
        return np.load(path, mmap_mode="r"), contest.ours(path, EPS, *PROBE)

    for share in (0, 0.5, 0.9):
        yield f"{share:.0%} exact copies", *probed(corpora.copied(rows, share)), None

    vectors, entry = probed(corpora.flood(rows // 2, rows // 2))
    flooded = vectors[np.argmax(vectors @ vectors.mean(axis=0))]
    yield "rows beside a tight flood", vectors, entry, vectors @ flooded < 0.999

    once, new = np.split(np.load(corpora.copied(rows, 0)), [rows // 2])
    with tempfile.TemporaryDirectory(dir=corpora.cache()) as scratch:
        twice, path, earlier = np.vstack([once, once]), Path(scratch, "new.npy"), f"{scratch}/run"
        np.save(path, new)
        daskdedup.read(twice).dedup(EPS, search="probe").run(earlier, progress=False)
        entry = contest.ours(path, EPS, "--extend", earlier)
    added = np.arange(len(entry.removed)) >= len(twice)
    yield "added to rows that came twice", np.vstack([twice, new]), entry, added

    yield "1,536 values a row", *probed(corpora.synthetic(rows // 2, 1536)), None
    yield "real passages", *probed(corpora.passages(rows)), None


def honest(rows: int = 400_000, sample: int = 30_000):
    """Exact copies and floods are easy to find, so neither counts towards the share."""
    lines = []
    for name, vectors, entry, among in hard_cases(rows):
        found = truth.found(
            vectors, entry.removed, entry.rank, EPS, sample=sample, near=True, among=among
        )
        low, high = (entry.summary["recall"][end] for end in ("low", "high"))
        audit = "none" if low is None else f"{low:.1%} to {high:.1%}"
        lines.append((name, len(vectors), entry.timing.seconds, found, found.wrong, audit))
        yield goal(f"{name}, share found", found.share, 0.99)
        yield goal(f"{name}, removed wrongly", found.wrong, 0, most=True)
        gap = np.inf if low is None else max(low - found.high, found.low - high, 0)
        yield goal(f"{name}, gap between the audit's interval and the truth's", gap, 0, most=True)
    header = ["Case", "Rows", "Seconds", "Near duplicates found", "Wrong", "Audit's interval"]
    print(timing.table(header, lines))


def flood(copies: int = 300_000, others: int = 100_000):
    path = corpora.flood(copies, others)
    vectors, entry = np.load(path, mmap_mode="r"), contest.ours(path, EPS, *SMALL_WORKERS)
    rows = truth.sample_rows(len(entry.removed), 1000)
    best, removed = truth.scores(vectors, entry.rank, rows), entry.removed[rows]
    print(
        f"{entry.summary['search']}, worker peak {entry.timing.child_peak // 10**6} MB",
        entry.seconds,
    )
    yield goal("seconds", entry.timing.seconds, 900, most=True)
    right = removed == truth.is_duplicate(best, EPS)
    yield goal("rows of 1,000 with the brute-force decision", right.sum(), 1000)
    score, partner = entry.score[rows], entry.partner[rows]
    true = (score == truth.cosines(vectors, rows, partner).astype(np.float32)) & (partner >= 0)
    true &= (score <= best.astype(np.float32)) & (entry.rank[partner] < entry.rank[rows])
    false = np.count_nonzero(removed & ~true)
    yield goal("scores that are not the cosine with an earlier partner", false, 0, most=True)


def billion():
    start = time.perf_counter()
    lazy = dask.array.empty((10**9, 768), dtype="float16", chunks=(10**7, -1))
    plan = daskdedup.read(lazy).dedup(EPS).plan(workers=64, memory_limit="32GB")
    print(plan)
    yield goal("seconds to plan", time.perf_counter() - start, 10, most=True)
    yield goal("units or files", max(plan.units, plan.files), 10**6, most=True)


if __name__ == "__main__":
    parts = million, cores, ten_million, honest, flood, billion
    contest.main({part.__name__: part for part in parts}, __doc__)
