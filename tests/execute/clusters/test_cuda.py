import os
import sys
from types import SimpleNamespace

import pytest
from distributed import LocalCluster

import daskdedup
from daskdedup import InputError
from daskdedup.execute.clusters import cuda
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.resources import Resources
from daskdedup.kernels.backend import gpu_count
from daskdedup.store.folder import Folder
from tests.cases import assert_same, decisions


@pytest.fixture
def four_gpus(tune):
    """Enough of a machine with four GPUs and dask-cuda to plan a run on it."""
    tune(cluster_gpu_count=lambda: 4, has_dask_cuda=lambda: True)


@pytest.mark.parametrize(("where", "workers"), [({}, 4), ({"device": "cuda", "workers": 3}, 3)])
def test_the_plan_has_a_worker_of_two_threads_for_each_gpu(four_gpus, vectors_file, where, workers):
    plan = daskdedup.read(vectors_file).dedup().plan(**where)
    assert (plan.workers, plan.threads) == (workers, 2)


def test_more_workers_than_gpus_is_an_error_for_cuda_and_the_cpu_for_auto(four_gpus):
    with pytest.raises(InputError, match="give at most 4"):
        cuda.gpus_to_use("cuda", 5)
    assert cuda.gpus_to_use("auto", 5)[0] == 0


def test_several_gpus_without_dask_cuda_name_the_extra(tune):
    tune(cluster_gpu_count=lambda: 4, has_dask_cuda=lambda: False)
    with pytest.raises(InputError, match="cuda12"):
        cuda.gpus_to_use("cuda", 2)


@pytest.mark.system
def test_a_stand_in_for_dask_cuda_starts_behind_tls_and_leaves_no_scratch(monkeypatch):
    def cluster(device_memory_limit, **options):
        return LocalCluster(**options)

    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=cluster))
    with cuda.cuda_client(Resources(1, 2, 10**9), profile=False) as (client, dashboard):
        ((address, worker),) = client.scheduler_info()["workers"].items()
        assert address.startswith("tls://127.0.0.1:")
        assert dashboard.startswith("http://127.0.0.1:")
        assert (worker["nthreads"], worker["memory_limit"]) == (2, 10**9)
    assert not os.path.exists(os.path.dirname(worker["local_directory"]))


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs an NVIDIA GPU")
class TestOnGpus:
    def test_each_gpu_gets_one_worker_behind_tls_on_loopback(self, tmp_path):
        from dask_cuda import LocalCUDACluster

        with (
            choose(Where(device="cuda"), Progress()) as launch,
            launch.start(Folder(str(tmp_path)), []) as cluster,
        ):
            assert isinstance(cluster.client.cluster, LocalCUDACluster)
            devices = cluster.client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
            assert len({visible.split(",")[0] for visible in devices.values()}) == gpu_count()
            assert all(address.startswith("tls://127.0.0.1:") for address in devices)
            assert set(cluster.client.nthreads().values()) == {2}

    @pytest.mark.parametrize("dask_cuda", [True, False])
    def test_a_run_equals_the_cpus(
        self, dask_cuda, vectors_file, local_decisions, tmp_path, capsys, tune
    ):
        tune(has_dask_cuda=lambda: dask_cuda)
        run = daskdedup.read(vectors_file).dedup().run(tmp_path / "run", device="cuda")
        assert ":cuda" in capsys.readouterr().err
        assert_same(decisions(run), local_decisions)
