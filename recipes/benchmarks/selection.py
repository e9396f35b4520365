"""Time extending a run, choosing again from a large one, and the other ways to choose.

python selection.py [extend] [select] [steps] [--rows 1000000] [--large 10000000] [--repeats 3]

Exits with 1 if a goal is missed. The goals are set for the default sizes.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import corpora
import numpy as np
import timing

import daskdedup

EPS = 0.1
EXTEND_GOAL, SELECT_GOAL = 0.30, 2.0  # Of the first run's time; in seconds.
# A selection reads no vectors, so the large run has narrow ones, which are quick to deduplicate.
LARGE_WIDTH = 32


def dedup(source, out, *flags):
    """The command's seconds as a whole process, and its summary."""
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "daskdedup", "dedup", source, "--out", out, "--json", *flags]
    ended = timing.run(command)
    return ended.seconds, json.loads(ended.output)


def extend(options, scratch):
    """Add a tenth more rows to a run, beside that first run and beside starting over."""
    whole = corpora.synthetic(options.rows * 11 // 10)
    vectors, old, new = np.load(whole, mmap_mode="r"), scratch / "old.npy", scratch / "new.npy"
    np.save(old, vectors[: options.rows])
    np.save(new, vectors[options.rows :])
    runs = {"first run": [], "extend by 10%": []}
    for _ in range(options.repeats):
        runs["first run"].append(dedup(old, scratch / "first", "--eps", EPS))
        runs["extend by 10%"].append(dedup(new, scratch / "next", "--extend", scratch / "first"))
    runs["all rows afresh, once"] = [dedup(whole, scratch / "first", "--eps", EPS)]
    lines = []
    for name, each in runs.items():
        process = statistics.median(seconds for seconds, _ in each)
        work = statistics.median(summary["seconds"]["total"] for _, summary in each)
        lines.append([name, each[0][1]["rows"], each[0][1]["removed"], process, work])
    print(timing.table(["Command", "Rows", "Removed", "Seconds", "Without start-up"], lines))
    share = lines[1][3] / lines[0][3]
    print(f"Extending takes {share:.0%} of the first run (goal {EXTEND_GOAL:.0%}),", end=" ")
    print(f"or {lines[1][4] / lines[0][4]:.0%} without start-up\n")
    return share <= EXTEND_GOAL


def select(options, scratch):
    """Open a finished run and choose again, up to the kept rows as a stream."""
    folder = corpora.cache() / f"selection-{options.large}"
    pipeline = daskdedup.read(corpora.synthetic(options.large, LARGE_WIDTH, "float16"))
    summary = pipeline.dedup(EPS, search="cluster").run(folder).summary
    copies = summary["curve"][-1]["removed"]
    choices = {
        "eps": {"eps": EPS / 2},
        "size": {"count": summary["rows"] - summary["removed"] * 3 // 4},
        "size, among tied scores": {"count": summary["rows"] - copies // 2},
    }
    lines = []
    for name, choice in choices.items():
        counting, streaming = [], []
        for _ in range(options.repeats):
            shutil.rmtree(folder / "selections", ignore_errors=True)
            start = time.perf_counter()
            selection = daskdedup.open_run(folder).select(**choice)
            kept = len(selection)
            counting.append(time.perf_counter() - start)
            assert len(selection.stream()) == kept
            streaming.append(time.perf_counter() - start)
        lines.append([name, kept, *map(statistics.median, (counting, streaming))])
    print(timing.table(["Selection by", "Kept", "Seconds", "With its stream"], lines))
    slowest = max(line[3] for line in lines)
    print(f"The slowest takes {slowest:.2f} s (goal {SELECT_GOAL:g} s)\n")
    return slowest < SELECT_GOAL


def steps(options, scratch):
    """What each way of choosing costs on the real sets. These have no goal."""
    lines = []
    for source in (corpora.descriptions(), corpora.fashion()):
        train, test = scratch / "train.npy", scratch / "test.npy"
        np.save(train, np.load(source)[:-10_000])
        np.save(test, np.load(source)[-10_000:])
        for name, path, flags in [
            ("--eps 0.1", source, ["--eps", EPS]),
            ("--eps 0.1 --rule greedy", source, ["--eps", EPS, "--rule", "greedy"]),
            ("--fraction 0.5", source, ["--fraction", 0.5]),
            ("--eps 0.1 --prune 0.5", source, ["--eps", EPS, "--prune", 0.5]),
            ("--eps 0.1 --against its last 10,000", train, ["--eps", EPS, "--against", test]),
        ]:
            seconds, summary = dedup(path, scratch / "run", *flags)
            lines.append([source.stem, name, summary["rows"], summary["kept"], seconds])
    print(timing.table(["Set", "Flags", "Rows", "Kept", "Seconds"], lines))
    return True


def main(arguments=None):
    parts = {"extend": extend, "select": select, "steps": steps}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all if left out")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--large", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {unknown.pop()}")
    with tempfile.TemporaryDirectory(dir=corpora.cache()) as scratch:
        met = [parts[name](options, Path(scratch)) for name in options.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
