"""`dedup --copies` beside rensa and datatrove, on real passages from Debian's packages.

python copies.py [--rows 1000000] [--peers rensa,rensa-plain,datatrove] [--peer-python PYTHON]

A time covers whole processes, from JSON Lines to a file of the kept ids. A row is a true duplicate
if an earlier row has a word 5-gram Jaccard similarity of 0.8 or more with it.
"""

import argparse
import itertools
import os
import sys
import tempfile
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

import corpora
import jaccard
import numpy as np
import texts
import timing
from contest import goal

THRESHOLD = 0.8
SMALL_WORKERS = "--workers", 2, "--memory-limit", "1GB"
SPEEDUPS = {"rensa": 1.5, "rensa-plain": 1.5, "datatrove": 5}  # Our goals.


@dataclass(frozen=True)
class Entry:
    timing: timing.Timing
    removed: np.ndarray


def duplicates(rows: int) -> np.ndarray:
    """Whether each of the first passages is a true duplicate."""

    def matches() -> list[bytes]:
        found = jaccard.earlier_matches(texts.read(texts.passages(rows)), THRESHOLD)
        return [found.astype(np.int64).tobytes()]

    return np.fromfile(texts.cached(f"passages-{rows}.matches", matches), np.int64) >= 0


def not_in(kept: Path, rows: int) -> np.ndarray:
    return ~np.isin(np.arange(rows), np.loadtxt(kept, np.int64))


def copy_input(rows: int, folder: Path, files: int = 1) -> list[Path]:
    """The passages as equal files in a new folder, and so in the page cache."""
    folder.mkdir()
    paths = [folder / f"{part:05}.jsonl" for part in range(files)]
    with texts.passages(rows).open("rb") as source:
        for path in paths:
            with path.open("wb") as file:
                file.writelines(itertools.islice(source, -(-rows // files)))
    os.sync()
    return paths


def ours(rows: int, scratch: Path, flags: tuple = ()) -> Entry:
    (path,), run, kept = copy_input(rows, scratch / "input"), scratch / "run", scratch / "kept.txt"
    command = [sys.executable, "-m", "daskdedup"]
    dedup = timing.run([*command, "dedup", path, "--ids", "id", "--copies", "--out", run, *flags])
    export = timing.run([*command, "export", run, kept])
    both = replace(
        dedup,
        seconds=dedup.seconds + export.seconds,
        peak=max(dedup.peak, export.peak),
        child_peak=max(dedup.child_peak, export.child_peak),
    )
    return Entry(both, not_in(kept, rows))


def peer(name: str, python: str, rows: int, scratch: Path) -> Entry:
    script = Path(__file__).with_name(f"peer_{name.replace('-', '_')}.py")
    folder, kept = scratch / "input", scratch / "kept.txt"
    if name != "datatrove":
        (path,) = copy_input(rows, folder)
        return Entry(timing.run([python, script, path, kept]), not_in(kept, rows))
    files = len(copy_input(rows, folder, len(os.sched_getaffinity(0))))
    took = timing.run([python, script, folder, kept])
    # datatrove keeps any one row of a chain of pairs, which the truth would hold against it. So
    # it is judged as if it removed the later row of each pair. A row is (file, line).
    pairs = np.concatenate([np.fromfile(path, "<u4") for path in scratch.glob("pairs/*.dups")])
    later = (pairs.reshape(-1, 2, 2) @ [-(-rows // files), 1]).max(axis=1)
    return Entry(took, np.isin(np.arange(rows), later))


def quickest(method, rows: int, repeats: int) -> Entry:
    entries = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=corpora.cache()) as scratch:
            entries.append(method(rows, Path(scratch)))
    return min(entries, key=lambda entry: entry.timing.seconds)


def compare(rows: int, peers: list[str], python: str, repeats: int):
    truth = duplicates(rows)
    print(f"{truth.sum():,} of {rows:,} passages are true duplicates", flush=True)
    quickest(ours, min(rows, 20_000), 1)  # Compiles, which is not timed.
    tenth = quickest(ours, rows // 10, repeats).timing.seconds
    methods = {"daskdedup": ours, "daskdedup, 2 x 1 GB": partial(ours, flags=SMALL_WORKERS)}
    methods |= {name: partial(peer, name, python) for name in peers}
    took, accuracy, lines = {}, {}, []
    for name, method in methods.items():
        entry = quickest(method, rows, 1 if name == "datatrove" else repeats)
        took[name], accuracy[name] = entry.timing, jaccard.accuracy(entry.removed, truth)
        shares = [f"{share:.4f}" for share in astuple(accuracy[name])]
        peaks = entry.timing.peak // 10**6, entry.timing.child_peak // 10**6
        lines.append((name, entry.timing.seconds, *shares, *peaks))
        print(f"{name}: {entry.timing.seconds:.1f} s, F1 {shares[-1]}", flush=True)
    header = ["Method", "Seconds", "Precision", "Recall", "F1", "Driver MB", "Worker MB"]
    print(timing.table(header, lines))
    print(f"daskdedup on {rows // 10:,} rows: {tenth:.2f} s")
    seconds = took["daskdedup"].seconds
    for name in peers:
        yield goal(f"times {name}", took[name].seconds / seconds, SPEEDUPS[name])
        yield goal(f"F1 against {name}'s", accuracy["daskdedup"].f1, accuracy[name].f1)
    yield goal("worker, MB", took["daskdedup, 2 x 1 GB"].child_peak / 10**6, 1000, most=True)
    yield goal("time over a tenth's", seconds / tenth, 15, most=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peers", default=",".join(SPEEDUPS), help="with commas; '' for none")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has the peers")
    parser.add_argument("--repeats", type=int, default=1, help="datatrove runs once")
    options = parser.parse_args()
    peers = [name for name in options.peers.split(",") if name]
    if not set(peers) <= set(SPEEDUPS):
        parser.error(f"choose peers from {', '.join(SPEEDUPS)}")
    met = list(compare(options.rows, peers, options.peer_python, options.repeats))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
