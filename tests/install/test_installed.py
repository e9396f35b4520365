"""The core install, used as a user would, from a folder of the user's own."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import daskdedup
from tests.cases import write_parquet
from tests.install.environments import ROOT, WAYS, execute, lacking

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

IDS = [f"{row:05}" for row in range(3000)]
DEDUP = "dedup", "in.parquet", "--ids", "key", "--eps", "0.1", "--keep", "first", "--out", "run"
SCRIPT = """
import json, numpy, zarr, daskdedup
from daskdedup import streams

zarr.save_array("in.zarr", daskdedup.open_run("run").vectors.compute())
run = daskdedup.read("in.zarr").dedup(eps=0.1, keep="first").run("other")
kept = run.select(eps=0.01).stream().shuffle(seed=0)
mixed = streams.mix([kept, streams.arange(10).offset(run.rows)], weights=[3, 1], size=40)
print(json.dumps([daskdedup.__file__, list(kept), list(mixed)]))
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    """2,500 unrelated rows; then the first 250 again, and the next 250 at a cosine of 0.96."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    vectors = np.zeros((3000, 64), np.float32)
    vectors[:2500, 1:] = np.random.default_rng(0).normal(size=(2500, 63))
    vectors[2500:] = vectors[:500]
    vectors[2750:, 0] = np.linalg.norm(vectors[2750:], axis=1) * 7 / 24
    write_parquet("in.parquet", vectors, key=IDS)


def contents(package):
    names = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {name for name in names if not any(p.startswith((".", "__pyc")) for p in name.parts)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_the_core_install_does_the_main_job(installed, version, way):
    environment = installed(version, way)
    assert not any(map(environment.has, ["torch", "cupy", "pytest"]))
    assert contents(environment.package) == contents(ROOT / "daskdedup")
    assert (environment.package / "py.typed").exists()

    def command(*arguments):
        return execute(environment.program, *arguments).stdout

    assert command("--version") == f"daskdedup, version {daskdedup.__version__}\n"
    summary = json.loads(command(*DEDUP, "--json", "--performance-report", "dask.html"))
    assert (summary["rows"], summary["kept"]) == (3000, 2500)
    assert "Dask Performance Report" in Path("dask.html").read_text("utf-8")
    assert "Every chunk is whole" in command("status", "run", "--verify")

    command("export", "run", "removed.parquet", "--rows", "removed")
    removed = pq.read_table("removed.parquet").to_pydict()
    assert (removed["id"], removed["duplicate_of"]) == (IDS[2500:], list(range(500)))
    np.testing.assert_allclose(removed["score"], [1] * 250 + [0.96] * 250, rtol=1e-6)
    command("export", "run", "clean.parquet", "--dataset")
    assert pq.read_table("clean.parquet")["key"].to_pylist() == IDS[:2500]
    command("report", "run")
    assert "2,500" in Path("run/report.html").read_text("utf-8")

    origin, kept, mixed = json.loads(execute(environment.python, "-c", SCRIPT).stdout)
    assert Path(origin).parent == environment.package
    assert sorted(kept) == [*range(2500), *range(2750, 3000)] != kept
    assert sorted(mixed)[30:] == list(range(3000, 3010))


def read_only(*folders):
    """What goes before a command to mount the folders read-only for it. That binds root too."""
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        lacking("unshare, and the right to make user and mount namespaces")
    mounts = [shlex.join(["mount", "--bind", "-o", "ro", str(f), str(f)]) for f in folders]
    checks = [shlex.join(["test", "!", "-w", str(folder)]) for folder in folders]
    return "unshare", "-rm", "sh", "-c", " && ".join([*mounts, *checks, 'exec "$@"']), "sh"


def test_workers_run_from_a_read_only_install_with_a_read_only_home(installed, tmp_path):
    environment, home, temporary = installed(), tmp_path / "home", tmp_path / "tmp"
    home.mkdir()
    temporary.mkdir()
    variables = {"HOME": str(home), "TMPDIR": str(temporary)}

    line = *read_only(environment.folder, home), environment.program, *DEDUP, "--json"
    assert json.loads(execute(*line, "--workers", 2, variables=variables).stdout)["kept"] == 2500
    assert any(temporary.glob("daskdedup-*/kernels-*/*/*.nbi"))

    script = "import daskdedup; print(list(daskdedup.open_run('run').select().stream()))"
    line = *read_only(environment.folder, home, "run"), environment.python, "-c", script
    assert json.loads(execute(*line, variables=variables).stdout) == list(range(2500))


def refusal(environment, line):
    """The one line of a command that exits with 2, having written nothing."""
    before = set(Path().rglob("*"))
    errors = execute(environment.program, *line.split(), code=2).stderr
    assert set(Path().rglob("*")) == before
    assert "Traceback" not in errors
    (message,) = (line for line in errors.splitlines() if line.startswith("daskdedup: "))
    return message


def test_without_torch_training_names_the_commands_that_install_it(installed):
    errors = execute(installed().python, "-c", "import daskdedup.training", code=1).stderr
    message = errors.splitlines()[-1]
    assert 'needs PyTorch: run pip install ".[torch]" in the daskdedup checkout' in message
    anywhere = shlex.split(message.partition("or anywhere pip install ")[2])
    assert [package.partition(">=")[0] for package in anywhere] == ["torch"]


def test_without_models_embedding_names_the_commands_that_install_them(installed):
    environment = installed()
    assert not environment.has("huggingface_hub")
    Path("texts.jsonl").write_text('{"body": "a text"}\n')
    for folder in "images/cats", "model":
        Path(folder).mkdir(parents=True)
    Image.new("RGB", (8, 8)).save("images/cats/0.png")
    Path("model/config.json").write_text("{}")
    for line in (
        "dedup texts.jsonl --text body --out run",
        "dedup images --out run",
        "embed texts.jsonl --model ./model --out store",
        "embed texts.jsonl --model ./model --dim 8 --out store",
    ):
        message = refusal(environment, line)
        assert 'pip install ".[embed]"' in message
        assert '"sentence-transformers>=' in message


def test_without_a_gpu_library_a_worker_names_the_commands_for_each_cuda(installed):
    # The command line would stop sooner on a machine with no GPU.
    script = "from daskdedup.kernels.gpu.choice import choose; choose(required=True)"
    message = execute(installed().python, "-c", script, code=1).stderr.splitlines()[-1]
    for part in 'pip install ".[cuda13]"', '"cupy-cuda13x', '"torch>=2.11', '".[cuda12]" or':
        assert part in message


def test_without_a_stores_package_its_url_names_the_command_that_installs_it(installed):
    environment = installed()
    assert not environment.has("s3fs")  # So nothing below can open a connection.
    for line in (
        "dedup s3://bucket/in.npy --out run",
        "dedup in.parquet --out s3://bucket/run",
        "status s3://bucket/run",
        "export s3://bucket/run kept.txt",
    ):
        assert refusal(environment, line).endswith("run pip install s3fs")
