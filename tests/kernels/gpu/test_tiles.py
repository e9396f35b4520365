"""The same tests on every library: NumPy and CPU torch always, CUDA and CuPy on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import daskdedup
from daskdedup.kernels import reference
from daskdedup.kernels.backend import backend, gpu_count
from daskdedup.kernels.pairs import arrange, home_pairs, place
from daskdedup.kernels.search import match, triangular_max
from tests.cases import assert_same, decisions, embeddings
from tests.kernels.gpu.searches import (
    assert_assigns_alike,
    assert_equal,
    assert_scans_alike,
    flood,
    misleading,
    sketched,
    ties,
)

ON_A_CARD = [pytest.mark.gpu, pytest.mark.skipif(not gpu_count(), reason="needs a GPU")]
GPUS = [pytest.param(name, marks=ON_A_CARD) for name in ("cuda", "torch:cuda", "cupy:cuda")]

# A fallback to the CPU would give the right answers too.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=["numpy", "torch:cpu", *GPUS], scope="module")
def device(request):
    return request.param


@pytest.fixture
def kernels(device):
    assert backend(device).name != "cpu"
    return backend(device)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_scores_equal_the_reference_in_every_precision(kernels, dtype):
    vectors = (20 * embeddings(1100, 70)).clip(-127, 127).astype(dtype)
    vectors.flags.writeable = False
    found = triangular_max(vectors, 0.1, kernels=kernels)
    assert_equal(found, reference.triangular_max(vectors, 0.1))


def test_a_block_against_a_block_equals_the_reference(kernels):
    vectors = embeddings(1500)
    given = vectors[:400], 0.15, vectors[400:]
    assert_equal(triangular_max(*given, kernels), reference.triangular_max(*given))


def test_rows_too_long_or_short_for_float16_are_scored(kernels):
    vectors = embeddings(300, dtype="float64") * np.logspace(-100, 100, 300)[:, None]
    found = triangular_max(vectors, 0.1, kernels=kernels)
    assert_equal(found, reference.triangular_max(vectors, 0.1))


def test_float16_decides_neither_the_partner_nor_the_threshold(kernels):
    vectors = misleading(600)
    found = triangular_max(vectors, 0.1, kernels=kernels)
    assert_equal(found, reference.triangular_max(vectors, 0.1))
    assert 300 < np.count_nonzero(found[1] >= 0) < 600


@pytest.mark.parametrize("eps", [0, 0.1])
def test_ties_go_to_the_earliest_key(kernels, eps):
    assert_scans_alike(kernels, ties(2000), eps=eps)
    assert_scans_alike(kernels, ties(2000), cells=4, probes=True, eps=eps)


@pytest.mark.parametrize("noise", [1e-6, 4e-4, 2e-3, 3e-2])
def test_a_flood_gets_the_cpus_answer(kernels, noise):
    assert_scans_alike(kernels, flood(1700, noise))
    assert_scans_alike(kernels, flood(1700, noise), cells=3, labels=2, probes=True)


def test_two_floods_with_plain_rows_between_them_get_the_cpus_answer(kernels):
    vectors = np.concatenate([flood(1700, 3e-2), embeddings(1700, 48, seed=9), -flood(1700, 3e-2)])
    rows, cell = sketched(vectors), np.repeat([0, 1, 2], [1900, 1700, 1900])
    order = np.arange(len(vectors), dtype=np.uint64)[:, None]
    keys = arrange(rows, order, cell, 3)
    given = keys, rows, [home_pairs(keys, place(keys, order), cell)], 0.1
    assert_equal(match(*given, kernels), match(*given))


def test_any_layout_of_cells_and_labels_gets_the_cpus_answer(kernels):
    from hypothesis import given, settings
    from hypothesis import strategies as st

    @settings(max_examples=10)
    @given(
        st.integers(800, 1600),
        st.sampled_from([2, 33, 64, 130]),
        st.sampled_from([1, 3, 70]),
        st.sampled_from([1, 2, 5]),
        st.booleans(),
        st.sampled_from([0.02, 0.3, 0.9]),
    )
    def check(rows, width, cells, labels, probes, eps):
        vectors = np.tile(embeddings(rows // 8, width, seed=rows), (8, 1))
        vectors += 0.1 * embeddings(len(vectors), width) * np.linalg.norm(vectors[0]) / width**0.5
        assert_scans_alike(kernels, vectors, cells, labels, probes, eps)

    check()


@pytest.mark.parametrize("k", [1, 37, 1300])
def test_rows_get_the_cpus_centroids_and_distances(kernels, k):
    vectors = embeddings(900, dtype="float16")
    for index in (None, np.arange(0, 900, 7), np.arange(0)):
        assert_assigns_alike(kernels, vectors, embeddings(k, seed=1), index)


def test_tied_and_nearly_tied_centroids_are_told_apart_as_on_the_cpu(kernels):
    vectors = misleading(400)
    assert_assigns_alike(kernels, vectors[800:], vectors[:800].astype(np.float32))
    assert_assigns_alike(kernels, ties(900), ties(1200))


def test_two_threads_share_a_back_end(kernels):
    with ThreadPoolExecutor(2) as pool:
        inputs = [embeddings(1200, seed=seed) for seed in range(6)]
        list(pool.map(lambda vectors: assert_scans_alike(kernels, vectors, cells=5), inputs))


@pytest.mark.parametrize("search", ["exact", "probe"])
@pytest.mark.system
def test_a_whole_run_equals_the_cpus(device, search, client, tmp_path):
    pipeline = daskdedup.read(embeddings(3000)).dedup(eps=0.1, search=search, clusters=12)
    found, expected = (
        decisions(pipeline.run(tmp_path / str(n), client=client, progress=False, device=name))
        for n, name in enumerate([device, "cpu"])
    )
    assert not expected["keep"].all()
    assert_same(found, expected)
