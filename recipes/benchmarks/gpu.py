"""Whole runs on a GPU beside the same runs on this machine's cores.

    python gpu.py [--rows 1000000 10000000] [--exact-rows 2000000] [--seconds 240]

Goals, beside 16 cores: three times as fast for the default search, and ten times for `exact`.
It needs no network, and no installed daskdedup. Ten million rows take 30 GB of disk under TMPDIR.
Each pair of runs is printed as it ends, and none starts after `--seconds`.
`--device torch:cpu` runs the same steps without a card, to try the script out.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import generator
import numpy as np
import timing
from threadpoolctl import threadpool_limits

WIDTH, SHARDS, GOALS = 384, 16, {"auto": 3, "exact": 10}
CHECKOUT = Path(__file__).resolve().parents[2]
RUN = """
import json, sys, daskdedup
rows, out, search, device = sys.argv[1:]
run = daskdedup.read(rows).dedup(eps=0.1, search=search).run(out, device=device, progress=False)
print(json.dumps(run.summary))
"""
DIGEST = """
import hashlib, sys, daskdedup
daskdedup.open_run(sys.argv[1]).select().export(table := sys.argv[1] + ".parquet", rows="all")
print(hashlib.sha256(open(table, "rb").read()).hexdigest())
"""
BACKEND = "import sys, daskdedup.kernels.backend as b; print(b.backend(sys.argv[1]).name)"


def write_shard(folder: Path, rows: int, shard: int) -> None:
    with threadpool_limits(1):
        blocks = [part.astype("f2") for part in generator.topical(rows, WIDTH, 0, shard, SHARDS)]
    if blocks:
        np.save(folder / f"{shard:02}.npy", np.concatenate(blocks))


@contextlib.contextmanager
def generated(rows: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "rows")).mkdir()
        with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(partial(write_shard, folder, rows), range(SHARDS)))
        yield folder


@contextlib.contextmanager
def utilisation() -> Iterator[list[int]]:
    """NVIDIA's readings of the percentage of the time that a kernel runs, ten a second a card."""
    readings: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield readings
        return
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen([*query, "-lms", "100"], stdout=log) as watcher:
            try:
                yield readings
            finally:
                watcher.terminate()
        log.seek(0)
        readings += map(int, filter(str.isdigit, log.read().split()))


def python(code: str, *arguments: object) -> timing.Timing:
    return timing.run([sys.executable, "-c", code, *arguments])


def one_run(rows: Path, search: str, device: str) -> tuple[dict[str, float], list[int], str]:
    """The seconds of each stage and of the process, the card's readings, and the result's hash."""
    with utilisation() as readings:
        done = python(RUN, rows, out := rows.with_name("run"), search, device)
    digest = python(DIGEST, out).output
    shutil.rmtree(out)
    out.with_suffix(".parquet").unlink()
    return {**json.loads(done.output)["seconds"], "process": done.seconds}, readings, digest


def compare(rows: int, search: str, device: str) -> None:
    with generated(rows) as folder:
        card, readings, found = one_run(folder, search, device)
        cores, _, expected = one_run(folder, search, "cpu")
    busy = f"{np.mean(readings):.0f}% of the time" if readings else "for an unknown share"
    times = cores["process"] / card["process"]
    print(f"{rows:,} rows, search {search}: {times:.2f} times the cores (goal {GOALS[search]});")
    print(f"the card was busy {busy}; the results {'agree' if found == expected else 'DIFFER'}\n")
    long = [n for n in cores if max(cores[n], card.get(n, 0)) > 0.02 * cores["process"]]
    lines = [(name, cores[name], card.get(name, 0.0)) for name in long]
    print(timing.table(["Seconds", "cpu", device], lines), end="\n\n", flush=True)
    if found != expected:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--exact-rows", type=int, default=2_000_000)
    parser.add_argument("--seconds", type=float, default=240)
    parser.add_argument("--device", default="cuda")
    options, start = parser.parse_args(), time.monotonic()
    paths = str(CHECKOUT), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # Kernels are compiled on first use, which no timing is to include.
    name = python(BACKEND, options.device).output.strip()
    with generated(min(options.rows[0], 20_000)) as folder:
        python(RUN, folder, folder.with_name("run"), "probe", "cpu")
    print(f"{name} beside {len(os.sched_getaffinity(0))} cores; {WIDTH} float16 values a row\n")
    jobs = [(rows, "auto") for rows in options.rows]
    for rows, search in [jobs[0], (options.exact_rows, "exact"), *jobs[1:]]:
        if time.monotonic() - start > options.seconds:
            print(f"{rows:,} rows, search {search}: left out, as --seconds have passed")
        else:
            compare(rows, search, options.device)


if __name__ == "__main__":
    main()
