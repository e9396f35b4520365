"""Time a command as a whole process, and print tables.

python timing.py [--cores N] COMMAND...
"""

import argparse
import os
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# Where these are set, they override OpenBLAS's own choice of kernels and block sizes.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Timing:
    """One run. Memory is peak resident bytes, which include the touched pages of mapped files."""

    seconds: float
    peak: int
    child_peak: int  # Of the largest descendant; 0 if there was none.
    output: str  # Standard output.
    written: int  # Bytes, by the command and each descendant that was waited for; 0 on tmpfs.


def run(command: Sequence[object], *, cores: int | None = None) -> Timing:
    """Run the command to its end, on `cores` cores if given. A failure raises, with its messages.

    Linux only. Peaks are the kernel's high-water marks, read ten times a second, so only growth in
    a process's last tenth of a second goes unseen.
    """
    words = [str(word) for word in command]
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    allowed = sorted(os.sched_getaffinity(0))
    if cores is not None and not 1 <= cores <= len(allowed):
        raise ValueError(f"cores is {cores}; this machine allows 1 to {len(allowed)}")
    peaks: dict[int, int] = {}
    ended, before = threading.Event(), _written()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        os.sched_setaffinity(0, allowed[:cores])  # The child inherits this thread's cores.
        try:
            start = time.perf_counter()
            process = subprocess.Popen(words, env=environment, stdout=output, stderr=messages)
        finally:
            os.sched_setaffinity(0, allowed)
        watcher = threading.Thread(target=_watch, args=(process.pid, peaks, ended))
        watcher.start()
        try:
            status = process.wait()
            seconds = time.perf_counter() - start
        finally:
            process.kill()
            ended.set()
            watcher.join()
        output.seek(0)
        messages.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(words)} ended with {status}:\n{messages.read()[-4000:]}")
        own, written = peaks.pop(process.pid, 0), _written() - before
        return Timing(seconds, own, max(peaks.values(), default=0), output.read(), written)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table, padded to read well in a terminal too. Floats get two decimals."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    return f"{value:,}" if type(value) is int else str(value)


def _written() -> int:
    """Linux counts a page when it is made dirty, so also those of files that are soon deleted."""
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock


def _watch(pid: int, peaks: dict[int, int], ended: threading.Event) -> None:
    while not ended.wait(POLL_SECONDS):
        with suppress(psutil.NoSuchProcess):
            for each in [pid, *(child.pid for child in psutil.Process(pid).children(True))]:
                # The last reading stands: between fork and exec a child shows its parent's mark.
                if mark := _high_water_mark(each):
                    peaks[each] = mark


def _high_water_mark(pid: int) -> int:
    """0 for a process that has ended. `getrusage` would mix a process with its children."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time a command as a whole process.")
    parser.add_argument("--cores", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("give a command")
    timing = run(options.command, cores=options.cores)
    sizes = [size // 10**6 for size in (timing.peak, timing.child_peak, timing.written)]
    header = ["Seconds", "Peak MB", "Largest child's MB", "MB written"]
    print(timing.output + table(header, [[timing.seconds, *sizes]]))
