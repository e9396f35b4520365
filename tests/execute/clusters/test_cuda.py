import os
import subprocess

import dask
import pytest
from dask.system import CPU_COUNT

import daskdedup
from daskdedup import InputError
from daskdedup.dedup.estimate.budget import Shape
from daskdedup.execute import resources
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.progress import Progress
from daskdedup.execute.resources import CUDA_BYTES, Resources
from daskdedup.kernels.gpu.driver import gpus
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from tests.cases import COMMAND, assert_same, decisions
from tests.execute import gate as gates
from tests.kernels.gpu import nvml

JOB = {"cores": 16, "memory": "64GB", "gpus": 1, "host": "127.0.0.1"}


@pytest.fixture
def plan(tune, monkeypatch, vectors_file):
    """Plans a run on a machine with 16 cores, 100 GB and four GPUs."""
    tune(cluster_gpus=lambda: ["0", "1", "MIG-a", "MIG-b"])
    monkeypatch.setattr(resources, "CPU_COUNT", 16)
    monkeypatch.setattr(resources, "MEMORY_LIMIT", 10**11)
    return daskdedup.read(vectors_file).dedup().plan


@pytest.mark.parametrize(
    ("where", "size"),
    [({}, (4, 4)), ({"workers": 1}, (1, 16)), ({"device": "cuda", "workers": 3}, (3, 6))],
)
def test_each_gpu_gets_a_worker_and_together_they_use_every_core(plan, where, size):
    planned = plan(**where)
    assert (planned.workers, planned.threads) == size


def test_more_workers_than_gpus_is_an_error_for_cuda_and_the_cpu_for_auto(plan):
    with pytest.raises(InputError, match="give at most 4"):
        plan(device="cuda", workers=5)
    assert plan(workers=5) == plan(workers=5, device="cpu")


def test_a_gpu_workers_memory_allows_for_cuda(plan):
    assert plan(workers=4).memory == plan(workers=4, device="cpu").memory + CUDA_BYTES


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_so_does_that_of_a_slurm_job_with_a_gpu(vectors_file, device):
    plan = daskdedup.read(vectors_file).dedup().plan
    on_gpu, on_cpu = plan(slurm=JOB, device=device), plan(slurm=JOB, device="cpu")
    assert (on_gpu.threads, on_gpu.memory) == (16, on_cpu.memory + CUDA_BYTES)


def test_so_does_that_of_a_cluster_that_exists(vectors_file, client):
    plan = daskdedup.read(vectors_file).dedup().plan
    on_cpu = plan(client=client, device="cpu").memory
    assert plan(client=client, device="cuda").memory == on_cpu + CUDA_BYTES


def test_units_leave_cuda_its_memory():
    capacity = Shape(Layout(10**8, 8192), 768, 1536, 1000).capacity
    beside_cuda = capacity(Resources(1, 4, 8 * 10**9, CUDA_BYTES))
    assert beside_cuda == capacity(Resources(1, 4, 8 * 10**9 - CUDA_BYTES))
    assert beside_cuda < capacity(Resources(1, 4, 8 * 10**9))


def test_a_worker_with_too_little_memory_for_its_cores_gets_as_many_threads_as_fit(plan):
    threads = [plan(workers=1, memory_limit=f"{size}MB").threads for size in (2100, 2700, 4000)]
    assert 1 == threads[0] < threads[1] < threads[2] == 16
    assert plan(workers=1, memory_limit="2700MB").memory < 2.7e9


def test_a_limit_that_suits_the_cpu_is_not_refused_for_a_gpu(plan):
    on_cpu = plan(memory_limit="400MB", device="cpu")
    assert plan(memory_limit="400MB") == on_cpu
    assert plan(memory_limit="400MB", device="cuda").workers == 4
    assert plan(slurm={**JOB, "memory": "1500MB"}).threads == 16
    with pytest.raises(InputError, match="too small for a worker with 1 thread "):
        plan(memory_limit="100MB", device="cuda")


@pytest.mark.parametrize(("names", "monitored"), [(["0"], True), (["MIG-a"], False)])
def test_dask_watches_whole_cards_and_no_divided_one(names, monitored):
    with (
        dask.config.set({"distributed.diagnostics.nvml": True}),
        local_client(Resources(1, 1, 10**9), processes=False, gpus=names),
    ):
        assert dask.config.get("distributed.diagnostics.nvml") == monitored


def test_slurm_workers_with_no_room_for_cuda_are_warned_of(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")  # So the start goes no further.
    with (
        choose(Where(slurm={**JOB, "memory": "2GB"}), Progress(False)) as launch,
        pytest.warns(RuntimeWarning, match="CUDA alone can take 2 GB"),
        pytest.raises(daskdedup.DaskdedupError, match=r"sbatch|squeue"),
        launch.start(Folder(str(tmp_path)), []),
    ):
        pass


@pytest.mark.system
def test_a_narrowed_worker_starts_as_planned(
    plan, vectors_file, local_decisions, tmp_path, gate, monkeypatch
):
    monkeypatch.setenv("GATE", str(gate.folder))
    gate.open()
    where = {"workers": 1, "memory_limit": "2700MB"}
    report = tmp_path / "report.html"
    with dask.config.set({"distributed.worker.preload": [gates.__file__]}):
        pipeline = daskdedup.read(vectors_file).dedup()
        run = pipeline.run(tmp_path / "run", **where, performance_report=report, progress=False)
    (worker,) = gate.workers().values()
    assert worker["gpu"] == "0"
    assert worker["threads"] == plan(**where).threads < 16
    assert report.exists()
    assert_same(decisions(run), local_decisions)


@pytest.mark.system
def test_cards_and_slices_each_get_a_worker_that_keeps_its_cores_after_a_fallback(
    vectors_file, local_decisions, tmp_path, gate
):
    gate.open()
    line = [*COMMAND, "dedup", vectors_file, "--out", tmp_path / "run", "--memory-limit", "4GB"]
    env = nvml.environment(tmp_path) | gate.environment
    done = subprocess.run(line, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    workers = gate.workers().values()
    assert sorted(worker["gpu"] for worker in workers) == nvml.GPUS
    assert sum(worker["threads"] for worker in workers) >= CPU_COUNT
    assert "Device: cpu on 3 workers" in done.stderr
    assert 'pip install ".[cuda13]"' in done.stderr
    assert_same(decisions(daskdedup.open_run(tmp_path / "run")), local_decisions)


@pytest.mark.gpu
@pytest.mark.skipif(not gpus(), reason="needs a GPU")
class TestOnGpus:
    @pytest.mark.parametrize("where", [{}, {"workers": 1}], ids=["default", "in-a-process"])
    def test_a_run_equals_the_cpus(self, where, vectors_file, local_decisions, tmp_path, capsys):
        run = daskdedup.read(vectors_file).dedup().run(tmp_path / "run", device="cuda", **where)
        assert ":cuda" in capsys.readouterr().err
        assert_same(decisions(run), local_decisions)

    def test_each_gpu_gets_one_worker_behind_tls_on_loopback(self, tmp_path):
        with (
            choose(Where(device="cuda", workers=len(gpus())), Progress()) as launch,
            launch.start(Folder(str(tmp_path)), []) as cluster,
        ):
            devices = cluster.client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
            assert sorted(devices.values()) == sorted(gpus())
            assert all(address.startswith("tls://127.0.0.1:") for address in devices)
            assert sum(cluster.client.nthreads().values()) >= CPU_COUNT
