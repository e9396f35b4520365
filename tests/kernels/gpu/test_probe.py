"""The `probe` search's kernels give the CPU's answers on every library."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import daskdedup
from daskdedup.execute.progress import meter
from daskdedup.kernels import leaves
from daskdedup.kernels.backend import backend, gpu_count
from daskdedup.kernels.codes import Lens
from daskdedup.kernels.gpu import cuts
from daskdedup.kernels.products import CODE_SCALE
from tests.cases import assert_same, decisions, embeddings
from tests.kernels.gpu.searches import (
    assert_encodes_alike,
    assert_nominates_alike,
    assert_routes_alike,
    binned,
    coded,
    flood,
    ties,
)

ON_A_CARD = [pytest.mark.gpu, pytest.mark.skipif(not gpu_count(), reason="needs a GPU")]
GPUS = [pytest.param(name, marks=ON_A_CARD) for name in ("cuda", "torch:cuda", "cupy:cuda")]

# A fallback to the CPU would give the right answers too.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=["numpy", "torch:cpu", *GPUS])
def kernels(request):
    assert backend(request.param).name != "cpu"
    return backend(request.param)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("width", [3, 201])
def test_codes_and_hashes_are_the_cpus(kernels, width, dtype):
    vectors = (20 * embeddings(600, width)).clip(-126, 126).astype(dtype)
    vectors[:, 0] += ~vectors.any(axis=1)
    vectors.flags.writeable = False
    for index in (None, np.arange(0, 600, 7), np.arange(0)):
        assert_encodes_alike(kernels, vectors, index)


def test_the_cpu_rounds_the_values_that_lie_halfway(kernels):
    """Each first value is half a step to within a rounding, and the lens shows every step."""
    random = np.random.default_rng(0)
    first, rest = (random.integers(50, size=2000) + 0.5) / CODE_SCALE, embeddings(2000, 199, "f8")
    rest *= (np.sqrt(1 - first**2) / np.linalg.norm(rest, axis=1))[:, None]
    vectors = np.column_stack([first, rest]) * np.logspace(-155, 100, 2000)[:, None]
    lens = Lens(CODE_SCALE * np.eye(16, 200, dtype=np.float32), np.zeros(16, np.float32), 1)
    assert_encodes_alike(kernels, vectors, lens=lens)


def test_codes_go_to_the_cpus_cells_and_ties_to_the_first(kernels):
    assert_routes_alike(kernels, coded(embeddings(1500, 200))[0], [1, 70, 600])
    assert_routes_alike(kernels, coded(ties(1500))[0], [300])


@pytest.mark.parametrize("effort", [0, 1])
def test_bins_that_are_searched_together_get_the_cpus_candidates(kernels, effort):
    bins = binned([4000, 0, 1, 700, 2], cuts=3)
    assert_nominates_alike(kernels, *coded(embeddings(4703, 40, copies=0.6), effort), bins)


@pytest.mark.parametrize("labels", [1, 3, 400])
@pytest.mark.parametrize(
    "roles", [(0.1, 0.3, 0.3, 0.3), (0, 0.95, 0.05, 0), (0, 0.05, 0.95, 0)], ids=str
)
def test_roles_and_labels_get_the_cpus_candidates(kernels, labels, roles):
    vectors = np.tile(embeddings(150, 24), (20, 1)) + 0.1 * embeddings(3000, 24, seed=1)
    assert_nominates_alike(kernels, *coded(vectors), binned([3000], labels, roles))


@pytest.mark.parametrize("noise", [0, 5e-3, 3e-2])
def test_floods_and_their_ties_get_the_cpus_candidates(kernels, noise):
    assert_nominates_alike(kernels, *coded(flood(2500, noise, others=700)))


def test_groups_many_levels_deep_get_the_cpus_candidates(kernels, tune):
    tune(cut_leaf_rows=4)
    assert_nominates_alike(kernels, *coded(embeddings(1500, 16, copies=0.6)))
    # Only the leader itself leaves a group of codes that are all equally far apart.
    made = np.full((1280, 128), 60, np.uint8) + np.tile(np.eye(128, dtype=np.uint8), (10, 1))
    assert_nominates_alike(kernels, made, leaves.reach(10, 0), binned([128] * 10))


@pytest.mark.system
@pytest.mark.parametrize("device", ["torch:cpu", GPUS[0]])
@pytest.mark.parametrize("direct", [8, 0], ids=["mapped", "shuffled"])
def test_a_search_of_several_cells_equals_the_cpus(device, direct, client, tune, tmp_path):
    tune(most_direct=direct)
    pipeline = daskdedup.read(embeddings(20_000, 32)).dedup(eps=0.1, search="probe", recall=0.9)
    found, expected = (
        pipeline.run(tmp_path / str(n), client=client, progress=False, device=name)
        for n, name in enumerate([device, "cpu"])
    )
    assert ("regroup" in found.summary["seconds"]) == (not direct)
    assert not decisions(expected)["keep"].all()
    assert_same(decisions(found), decisions(expected))


def test_bins_that_wait_for_a_device_are_not_shown_as_done(client, monkeypatch, tmp_path):
    shares, search = [], cuts._search

    def noting(*given):
        shares.append(meter._meter().beat().share)
        return search(*given)

    monkeypatch.setattr(cuts, "_search", noting)
    pipeline = daskdedup.read(embeddings(1500, 16)).dedup(search="probe")
    pipeline.run(tmp_path, client=client, progress=False, device="numpy")
    assert set(shares) == {0}


@pytest.mark.parametrize("device", GPUS)
def test_many_threads_get_the_cpus_answers_from_large_copies_that_overlap(device):
    def search(seed):
        vectors = embeddings(150_000, 128, "float16", seed=seed)
        made, reach = coded(vectors)
        assert_encodes_alike(backend(device), vectors)
        assert_routes_alike(backend(device), made, [300, 300])
        assert_nominates_alike(backend(device), made, reach, binned([50_000] * 3))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(search, range(8)))
