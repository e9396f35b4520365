"""Choosing a cluster, and checking the workers of one that exists."""

import logging
import os
import socket
import subprocess
import sys
import threading
from functools import partial

import fsspec
import pytest
from distributed import Client, LocalCluster

import daskdedup
from daskdedup import DaskdedupError, InputError
from daskdedup.cli import run
from daskdedup.execute.clusters import preflight
from daskdedup.execute.clusters.choice import Cluster, Where, choose
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.progress import Progress
from daskdedup.execute.resources import Resources
from daskdedup.execute.tasks import Unit, run_units
from daskdedup.kernels.gpu import fallbacks
from daskdedup.store.folder import Folder
from tests.cases import assert_same, decisions

ONE = Resources(workers=1, threads=1, memory=2 * 10**9)


def plain_cluster(**options):
    pages = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=1, protocol="tcp", silence_logs=logging.CRITICAL, **pages, **options
    )


@pytest.fixture(scope="module")
def remote():
    """A client whose one worker is another process."""
    with local_client(ONE, processes=True) as (client, _):
        yield client


def refusal(client, source, folder, **where):
    """The error of a run, which must have started no unit."""
    count = partial(client.run, lambda dask_worker: dask_worker.state.executed_count)
    before = count()
    with pytest.raises(InputError) as caught:
        daskdedup.read(source).dedup().run(folder, client=client, progress=False, **where)
    assert count() == before
    assert next(iter(before)) in str(caught.value)
    assert not os.path.exists(folder)
    return str(caught.value)


def test_a_worker_that_cannot_see_the_input_is_reported(remote, vectors_file, tmp_path):
    fsspec.filesystem("memory").pipe(url := "memory://only-here.npy", vectors_file.read_bytes())
    assert f"cannot read the input {url}" in refusal(remote, url, tmp_path / "run")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_sees_other_files_at_the_same_paths_is_reported(
    remote, vectors_file, tmp_path, monkeypatch
):
    here, there = tmp_path / "here", tmp_path / "there"
    for folder, extra in ((here, b""), (there, b"more")):
        folder.mkdir()
        (folder / "v.npy").write_bytes(vectors_file.read_bytes() + extra)
    (there / "run").mkdir()
    monkeypatch.chdir(here)
    remote.run(os.chdir, there)
    assert "sees another file" in refusal(remote, "/proc/self/cwd/v.npy", tmp_path / "run")
    assert "cannot see the run folder" in refusal(remote, vectors_file, "/proc/self/cwd/run")


def test_a_worker_with_another_version_is_reported(remote, vectors_file, tmp_path):
    become = "from daskdedup import version; version.__version__ = '{}'".format
    remote.run(exec, become("0.0.1"))
    try:
        message = refusal(remote, vectors_file, tmp_path / "run")
    finally:
        remote.run(exec, become(daskdedup.__version__))
    assert f"runs daskdedup 0.0.1: install daskdedup {daskdedup.__version__}" in message


def test_a_worker_without_daskdedup_is_reported(remote, vectors_file, tmp_path):
    hide = "sys.hidden = {n: sys.modules.get(n) for n in ('daskdedup', 'daskdedup.version')}"
    remote.run(
        exec, f"import sys, daskdedup; {hide}; sys.modules.update(dict.fromkeys(sys.hidden))", {}
    )
    try:
        assert "cannot import daskdedup" in refusal(remote, vectors_file, tmp_path / "run")
    finally:
        remote.run(exec, "import sys; sys.modules.update(sys.hidden)")


def test_a_worker_without_a_gpu_refuses_cuda(remote, vectors_file, tmp_path):
    remote.run(exec, "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    assert "no NVIDIA GPU" in refusal(remote, vectors_file, tmp_path / "run", device="cuda")


def test_a_worker_that_joins_later_is_checked_before_its_first_unit(remote, tmp_path):
    (source := tmp_path / "input").write_bytes(b"seen")
    needs = Folder(str(tmp_path)), [str(source)], "cpu"
    with preflight.checked(remote, *needs, Progress()) as (admit, _):
        source.unlink()
        # It now knows no more than a newcomer.
        remote.run(exec, f"from {preflight.__name__} import inspect; inspect.cache_clear()")
        units = [Unit(0, (tmp_path / "written").touch)]
        with pytest.raises(InputError, match=r"a worker on .* cannot read the input"):
            list(run_units(Cluster(remote, ONE, admit=admit), "stage", units))
    assert not list(tmp_path.iterdir())


def test_a_fallback_after_the_check_is_told_once_where_the_run_started(remote, tmp_path, capsys):
    def run_with(progress, work):
        with (
            choose(Where(remote, device="numpy"), progress) as launch,
            launch.start(Folder(str(tmp_path)), []) as cluster,
        ):
            for stage in ("one", "two"):
                list(run_units(cluster, stage, [Unit(0, work)]))

    run_with(Progress(), partial(fallbacks.warn, "no memory left", lasting=False))
    assert capsys.readouterr().err.count(f"warning: on {socket.gethostname()}: no memory left") == 1
    # A worker's choice of kernel outlasts the run that saw it made; a full card does not.
    remote.run(fallbacks.warn, "failed its check")
    for _ in range(2):
        with pytest.warns(RuntimeWarning) as caught:
            run_with(Progress(shown=False), int)
        assert [str(one.message).partition(": ")[2] for one in caught] == ["failed its check"]
    remote.run(exec, "from daskdedup.kernels.gpu import fallbacks; fallbacks._NOTED.clear()")


def test_local_processes_refuse_a_client_without_their_certificate(remote):
    address = remote.scheduler.address
    assert address.startswith("tls://127.0.0.1:")
    before = {thread for thread in threading.enumerate() if thread.name == "IO loop"}
    for tried, message in ((address, "certificates"), (address.replace("tls", "tcp"), "answers")):
        with pytest.raises(InputError, match=message), choose(Where(tried), Progress()):
            pass
    assert {thread for thread in threading.enumerate() if thread.name == "IO loop"} <= before


@pytest.mark.system
def test_a_scheduler_given_by_address_gives_the_local_result(
    vectors_file, local_decisions, tmp_path, capsys
):
    with plain_cluster(processes=False) as cluster:
        flags = ["--out", str(tmp_path / "run"), "--scheduler", cluster.scheduler_address]
        assert run(["dedup", str(vectors_file), *flags, "--device", "cpu"]) == 0
        assert f"Dashboard: {cluster.dashboard_link}\nDevice: cpu on 1 worker\n" in (
            capsys.readouterr().err
        )
    assert_same(decisions(daskdedup.open_run(tmp_path / "run")), local_decisions)
    assert not list((tmp_path / "run").glob(".*"))


@pytest.mark.system
def test_losing_the_scheduler_is_an_error_and_not_a_wait():
    with (
        plain_cluster(processes=False) as cluster,
        Client(cluster.scheduler_address, set_as_default=False, timeout=5) as client,
    ):
        closing = threading.Timer(0.5, cluster.close)
        closing.start()
        units = [Unit(0, partial(subprocess.run, ["sleep", "3"]))] * 100
        with pytest.raises(DaskdedupError, match="connection to the scheduler was lost"):
            list(run_units(Cluster(client, ONE), "stage", units))
        closing.join()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--submit", "give --slurm"),
        ("--slurm c.yaml --workers 2", 'give "jobs" and "memory"'),
        ("--slurm c.yaml --scheduler tcp://127.0.0.1:1", "not both"),
        ("--scheduler tcp://127.0.0.1:1 --workers 2", "leave them out"),
        ("--device tpu --workers 1", "device is 'tpu'"),
        ("--device cuda --workers 1", "no NVIDIA GPU is visible"),
        ("--performance-report no/such/folder.html", "performance report cannot be written"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_a_folder_is_made(
    flags, message, vectors_file, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run(["dedup", str(vectors_file), "--out", str(tmp_path / "run"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_local_run_says_its_device_and_loads_nothing_that_only_clusters_need(tmp_path):
    code = (
        "import sys\n"
        "from daskdedup.execute.clusters.choice import Progress, Where, choose\n"
        "with choose(Where(), Progress()) as launch, launch.start(None, []): pass\n"
        "print({'dask_jobqueue', 'dask_cuda', 'bokeh', 'torch', 'cryptography'} & {*sys.modules})"
    )
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.stdout == b"set()\n", done.stderr
    assert b"Device: cpu (no GPU is visible)" in done.stderr


def test_a_scheduler_that_does_not_answer_leaves_no_thread_of_a_client(tune):
    tune(connect_seconds=0.2)
    before = set(threading.enumerate())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        where = Where(f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match="no Dask scheduler"), choose(where, Progress()):
            pass
    assert "IO loop" not in {thread.name for thread in set(threading.enumerate()) - before}
