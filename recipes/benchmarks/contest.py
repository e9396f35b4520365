"""Run daskdedup or a peer as a whole process, and read back what it removed."""

import compileall
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import corpora
import numpy as np
import peers
import pyarrow.parquet as pq
import timing

import daskdedup


@dataclass(frozen=True)
class Entry:
    """`rank` is the priority that the method itself used; a peer has none of the last three."""

    timing: timing.Timing
    seconds: dict[str, float]
    removed: np.ndarray
    rank: np.ndarray
    score: np.ndarray | None = None
    partner: np.ndarray | None = None
    summary: dict | None = None


def _warm(path: Path) -> None:
    """Every method finds its input in the page cache."""
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 24):
            pass


def decisions(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A `keep="hard"` run's removed rows, priority ranks, scores and partners (or -1).

    The run has no ids, and may be the first extension of another.
    """
    run = daskdedup.open_run(folder)
    run.select().export(folder.with_suffix(".parquet"), rows="all")
    table = pq.read_table(folder.with_suffix(".parquet"))
    rows, rank = np.arange(len(table)), np.empty(len(table), np.int64)
    added = rows >= (run.summary["extends"] or {"rows": 0})["rows"]
    rank[np.lexsort((-table["distance"].to_numpy(), added))] = rows
    partner = table["duplicate_of"].fill_null(-1).to_numpy()
    return ~table["keep"].to_numpy(), rank, table["score"].to_numpy(), partner


def ours(
    path: Path, eps: float, *flags: object, cores: int | None = None, repeats: int = 1
) -> Entry:
    """The quickest of `repeats` runs, each into a new folder."""
    with tempfile.TemporaryDirectory(dir=corpora.cache()) as scratch:
        folder, runs = Path(scratch, "run"), []
        line = [sys.executable, "-m", "daskdedup", "dedup", path, "--out", folder, "--eps", eps]
        for _ in range(repeats):
            shutil.rmtree(folder, ignore_errors=True)
            _warm(path)
            runs.append(timing.run([*line, "--json", *flags], cores=cores))
        best = min(runs, key=lambda run: run.seconds)
        summary = json.loads(best.output)
        return Entry(best, summary["seconds"], *decisions(folder), summary)


def peer(name: str, path: Path, eps: float, *flags: object, repeats: int = 1) -> Entry:
    """The quickest of `repeats` runs."""
    with tempfile.TemporaryDirectory() as scratch:
        out, entries = Path(scratch, "result.npz"), []
        for _ in range(repeats):
            _warm(path)
            run = timing.run(
                [sys.executable, peers.__file__, name, path, "--eps", eps, "--out", out, *flags]
            )
            result = peers.read_result(out)
            entries.append(Entry(run, result.seconds, result.removed, result.rank))
        return min(entries, key=lambda entry: entry.timing.seconds)


def compile_kernels() -> None:
    """Fill the caches of numba and Python, as an install and a first run do."""
    compileall.compile_dir(Path(daskdedup.__file__).parent, quiet=1)
    ours(corpora.synthetic(20_000), 0.1, "--search", "probe")


def goal(name: str, measured: float, target: float, most: bool = False) -> bool:
    met = measured <= target if most else measured >= target
    wanted = f"{'at most' if most else 'at least'} {target:g}"
    print(f"{'met   ' if met else 'MISSED'} {name}: {measured:.4g} ({wanted})", flush=True)
    return met


def main(parts: dict, description: str) -> None:
    """Run the parts named on the command line, or all. Exits with 1 if a goal is missed."""
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"{description}\nUnknown: {', '.join(unknown)}. The parts: {', '.join(parts)}")
    compile_kernels()
    met = [goal for name in sys.argv[1:] or parts for goal in parts[name]()]
    sys.exit(not all(met))
