import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from daskdedup import cli
from tests.cases import COMMAND, brute_force, command, embeddings, snapshot, write_parquet


@pytest.fixture
def daskdedup(client, capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in a folder of inputs."""
    monkeypatch.chdir(tmp_path)
    vectors = embeddings(300)
    np.save("good.npy", vectors)
    np.save("flat.npy", vectors[0])
    np.save("narrow.npy", vectors[:, :5])
    write_parquet("good.parquet", vectors, quality=np.arange(300))
    vectors[[7, 9]] = np.nan
    np.save("nan.npy", vectors)
    for name in ("busy/thesis.tex", "flat/lease/2024", "download/film.mp4.partial"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("{}")

    def run(line):
        with client.as_current():
            code = cli.run(line.split())
        return code, *capsys.readouterr()

    return run


@pytest.mark.system
def test_dedup_export_and_status_as_a_real_process(tmp_path):
    vectors = embeddings(2000)
    np.save(tmp_path / "in.npy", vectors)
    done = command(
        "dedup", "in.npy", "--out", "run", "--eps", 0.1, "--keep", "first", "--json", cwd=tmp_path
    )
    summary, kept = json.loads(done.stdout), brute_force(vectors, 0.1)[1] < 0
    assert done.returncode == 0
    assert (summary["rows"], summary["kept"], summary["invalid"]) == (2000, kept.sum(), 0)
    assert (summary["eps"], summary["search"], summary["recall"]["high"]) == (0.1, "exact", 1)
    assert summary["seconds"]["search"] > 0
    assert done.stderr.startswith("Plan: 2,000 rows x 32 float32")
    assert "ingest: 2 of 2 units" in done.stderr
    assert "\x1b" not in done.stderr
    assert command("export", "run", "kept.npy", "--eps", 0.03, cwd=tmp_path).returncode == 0
    kept = brute_force(vectors, 0.03)[1] < 0
    np.testing.assert_array_equal(np.load(tmp_path / "kept.npy"), np.flatnonzero(kept))
    shown = command("status", "run", "--verify", cwd=tmp_path).stdout
    assert "complete" in shown
    assert f"0.03   removes {(~kept).sum():,}" in shown


@pytest.mark.system
def test_a_terminal_gets_progress_bars(tmp_path):
    np.save(tmp_path / "in.npy", embeddings(100))
    reader, terminal = pty.openpty()
    line, environment = (
        [*COMMAND, "dedup", "in.npy", "--out", "run"],
        {**os.environ, "TERM": "xterm"},
    )
    with subprocess.Popen(line, cwd=tmp_path, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += os.read(reader, 1 << 16) or os.read(-1, 1)
    os.close(reader)
    assert process.returncode == 0
    assert "━" in shown.decode()


def test_help_and_import_load_nothing_heavy():
    script = (
        "import sys, daskdedup; from daskdedup.cli import run\n"
        "assert run(['--help']) == run(['dedup', '--help']) == run(['--version']) == 0\n"
        "assert not {'numpy', 'dask', 'numba', 'pyarrow', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dedup missing.npy", "missing.npy: no such file"),
        ("dedup nothing-*.npy", "matches no file"),
        ("dedup flat.npy", "flat.npy has shape (32,)"),
        ("dedup good.npy narrow.npy", "narrow.npy has 5 values a row, earlier files have 32"),
        ("dedup good.npy nan.npy", "nan.npy: row 7 (row 307 of the input) is invalid"),
        ("dedup nan.npy", "2 in all"),
        ("dedup good.npy --eps 1.5", "eps is 1.5"),
        ("dedup good.npy --eps=-0.1", "eps is -0.1"),
        ("dedup good.npy --eps nan", "eps is nan"),
        ("dedup good.npy --eps wide", "'wide' is not a valid float"),
        ("dedup good.npy --search fast", "choose from auto, exact, probe, cluster"),
        ("dedup good.npy --keep hardest", '"hardest"'),
        ("dedup good.parquet --keep quality:up", "quality:up"),
        ("dedup good.parquet --within lang", "within= (--within) takes a column of labels"),
        ("dedup good.npy --within lang", 'none is "lang"; within= (--within) takes'),
        ("dedup good.parquet --within quality --keep age", 'keep= takes "hard"'),
        ("dedup nan.npy --out run/in/depth", "2 in all"),
        ("dedup good.parquet --ids name", 'no column "name"'),
        ("dedup good.npy --on-invalid skip", "choose from error, drop, keep"),
        ("dedup good.npy --clusters 0", "clusters is 0"),
        ("dedup good.npy --centroids narrow.npy", "5 values a row, the vectors have 32"),
        ("dedup good.npy --centroids nan.npy", "centroid 7"),
        ("dedup good.npy --workers 0", "workers is 0"),
        ("dedup good.npy --memory-limit lots", "memory limit is 'lots'"),
        ("dedup good.npy --out busy", 'holds something else, such as "thesis.tex"'),
        ("dedup good.npy --out good.npy", "is a file"),
        ("dedup good.npy --out flat", 'holds something else, such as "lease"'),
        ("dedup good.npy --out download", "film.mp4.partial"),
        ("status good.npy", "not a daskdedup run"),
        ("status busy", "not a daskdedup run"),
        ("export missing kept.txt", "not a daskdedup run"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(daskdedup, tmp_path, line, cause):
    before = snapshot(tmp_path)
    code, out, err = daskdedup(line.replace("dedup", "dedup --out run", 1))
    assert (code, out) == (2, "")
    assert cause in err.splitlines()[-1]
    assert "Traceback" not in err
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("first", ["good.npy", "good.npy nan.npy --on-invalid drop"])
def test_bad_input_leaves_a_finished_run_as_it_was(daskdedup, tmp_path, first):
    assert daskdedup(f"dedup {first} --out run")[0] == 0
    before = snapshot(tmp_path)
    lines = (
        "dedup good.npy nan.npy --out run",
        "export run good.npy",
        "export run x.doc",
        "export run x.txt --eps 0.5",
    )
    assert [daskdedup(line)[0] for line in lines] == [2] * 4
    assert snapshot(tmp_path) == before


def test_a_dry_run_prints_the_plan_and_writes_nothing(daskdedup, tmp_path):
    code, out, _ = daskdedup("dedup good.npy --out run --dry-run")
    assert code == 0
    assert all(word in out for word in ("300 rows", "1 cluster", "units", "memory", "scratch"))
    assert json.loads(daskdedup("dedup good.npy --out run --dry-run --json")[1])["rows"] == 300
    assert not (tmp_path / "run").exists()


def test_damage_exits_with_one_and_names_the_chunk(daskdedup, tmp_path):
    daskdedup("dedup good.npy --out run")
    chunk = next(tmp_path.glob("run/stages/merge-*/state/c.0"))
    chunk.unlink()
    for line in ("status run --verify", "export run kept.txt"):
        code, _, err = daskdedup(line)
        assert code == 1
        assert str(chunk) in err
    assert not list(tmp_path.glob("*kept*"))


def test_an_export_never_overwrites_the_centroids(daskdedup):
    np.save("centroids.npy", embeddings(3))
    assert daskdedup("dedup good.npy --centroids centroids.npy --out run")[0] == 0
    assert daskdedup("export run centroids.npy")[0] == 2
    assert np.load("centroids.npy").shape == (3, 32)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--out run --eps 0.95", "for a cosine above 0.95, give --eps 0.05"),
        ("--out run --against good.npy --against-eps 0.9", "give --against-eps 0.1"),
        ("--out kept.parquet", "is a folder for the run"),
        ("--out run --eps 0.3", None),
    ],
)
def test_a_likely_slip_is_named_before_the_work(daskdedup, flags, warning):
    code, _, err = daskdedup(f"dedup good.npy --dry-run {flags}")
    assert code == 0
    assert warning in err if warning else "warning" not in err
