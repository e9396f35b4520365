"""Hold the time left that `status` shows against the time that a run's longest stage then took.

python progress.py [embed] [exact] [probe] [--texts 10000] [--rows 300000] [--many 4000000]

It counts every reading from a tenth of the stage on, but for those of its last two seconds.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpora
import timing
from embedding import write_input

from daskdedup.errors import InputError
from daskdedup.results.status import status

CASES = "embed", "exact", "probe"


def watch(arguments: list[object], out: Path) -> tuple[list[dict], str]:
    """Run a command, and give each stage record that `status` showed, and the log."""
    line, seen = [sys.executable, "-m", "daskdedup", *map(str, arguments), "--out", out], []
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=log) as program:
            while program.poll() is None:
                time.sleep(1)
                try:
                    progress = status(out, verifying=False)["progress"]
                except InputError:  # It has not begun, or has just ended.
                    continue
                if progress and progress["stage"] and progress["stage"] not in seen:
                    seen.append(progress["stage"])
        log.seek(0)
        if program.returncode:
            sys.exit(log.read())
        return seen, log.read()


def judge(seen: list[dict], log: str) -> list[object]:
    ends = re.findall(r"(?m)^\[.*?\] ([\w-]+)(?: \((.*)\))?: .* (\d+\.\d) s(?:;.*)?$", log)
    name, detail, seconds = max(ends, key=lambda end: float(end[2]))
    own = [one for one in seen if (one["name"], one["detail"]) == (name, detail)]
    ratios = [
        (one["seconds_left"] or 0) / left
        for one in own
        if one["share"] >= 0.1 and (left := float(seconds) - one["seconds"]) > 2
    ]
    spread = [f"{pick(ratios):.2f}" if ratios else "-" for pick in (min, statistics.median, max)]
    return [name, seconds, len(ratios), *spread]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=CASES, metavar="|".join(CASES))
    parser.add_argument("--texts", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--many", type=int, default=4_000_000)
    options, rows = parser.parse_args(), []
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            if case == "embed":
                arguments = ["embed", write_input("text", options.texts, Path(folder))]
            else:
                source = corpora.synthetic(options.rows if case == "exact" else options.many)
                arguments = ["dedup", source, "--eps", 0.1, "--search", case]
            rows.append([case, *judge(*watch(arguments, Path(folder) / "out.zarr"))])
    header = "Run", "Stage", "Seconds", "Readings", "Least shown/true", "Median", "Most"
    print(timing.table(header, rows))


if __name__ == "__main__":
    main()
