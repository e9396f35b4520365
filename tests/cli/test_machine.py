"""The real program, on a machine that interrupts it or denies it something."""

import gzip
import shlex
import signal
import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests.cases import embeddings
from tests.formats.inputs import write

pytestmark = pytest.mark.system
DEDUP = [sys.executable, "-m", "daskdedup", "dedup"]


def limited(before, *arguments, prefix=()):
    script = f"{before} && exec {shlex.join(map(str, [*DEDUP, *arguments]))}"
    return subprocess.run([*prefix, "sh", "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_first_scan(tmp_path, number):
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(b"\n" * 10**6) * 9999)
    process = psutil.Popen([*DEDUP, path, "--out", tmp_path / "run"], stderr=subprocess.PIPE)
    try:
        while process.num_threads() < 2 or str(path) not in [f.path for f in process.open_files()]:
            with pytest.raises(psutil.TimeoutExpired):
                process.wait(0.1)
        process.send_signal(number)
        assert b"interrupted" in process.communicate(timeout=60)[1]
    finally:
        if process.poll() is None:
            process.kill()
    assert process.returncode == 130
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("item", "count", "cause"),
    [
        (b"0.5,", 16_000_000, "over 4,194,304 values"),
        (b"[],", 22_000_000, "over 1,048,576 lists"),
        (b"[1.5,2.5,3.5,4.5],", 1_000_000, "1,000,001 values a row"),
    ],
)
def test_a_small_file_that_holds_too_much_is_refused_within_2_gb(tmp_path, item, count, cause):
    line = b'{"embedding": [' + item * count + b"0]}\n"
    path = write(tmp_path / "a.jsonl.zst", pa.compress(line, "zstd", asbytes=True))
    ended = limited("ulimit -v 2000000", path, "--out", tmp_path / "run")
    assert (ended.returncode, cause in ended.stderr) == (2, True), ended.stderr


@pytest.mark.parametrize(
    ("before", "words"),
    [
        ("ulimit -v 250000", "ulimit -v"),
        ("ulimit -f 8", "raise ulimit -f"),
        ("ulimit -n 6", "raise ulimit -n"),
        ("mount -t tmpfs -o ro none {}", "choose a folder"),
        ("mount -t tmpfs -o nr_inodes=3 none {}", "the disk is full"),
    ],
)
def test_what_the_machine_lacks_is_said_in_a_sentence(tmp_path, before, words):
    np.save(tmp_path / "a.npy", embeddings(3000))
    (disk := tmp_path / "disk").mkdir()
    prefix = ["unshare", "-rm"] * before.startswith("mount")
    arguments = tmp_path / "a.npy", "--out", disk / "run"
    ended = limited(before.format(shlex.quote(str(disk))), *arguments, prefix=prefix)
    assert words in ended.stderr.splitlines()[-1], ended.stderr
    assert "Errno" not in ended.stderr
    assert "Traceback" not in ended.stderr
