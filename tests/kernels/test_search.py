import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.kernels import pairs, reference
from daskdedup.kernels.search import match, triangular_max
from daskdedup.kernels.sketch import CODE_SCALE, principal_axes, sketch
from tests.cases import embeddings

EPS = st.sampled_from([0, 1e-7, 1e-4, 0.01, 0.05, 0.1, 0.5, 1])


@st.composite
def matrices(draw, widths=(1, 2, 3, 7, 31, 32, 33, 64, 100, 384)):
    rows = draw(st.sampled_from([0, 1, 2, 5, 6, 7, 63, 64, 65, 200, 700]))
    width = draw(st.sampled_from(widths))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    vectors = random.normal(size=(rows, width))
    if draw(st.booleans()):
        rank = draw(st.integers(1, 12))
        noise = draw(st.sampled_from([0, 1e-3, 0.1]))
        vectors = (
            random.normal(size=(rows, rank)) @ random.normal(size=(rank, width)) + noise * vectors
        )
    copies = random.random(rows) < draw(st.sampled_from([0, 0.2, 0.9]))
    vectors[copies] = vectors[random.integers(max(rows, 1), size=copies.sum())]
    vectors *= random.choice(draw(st.sampled_from([[1], [0.25, 1, 3]])), size=(rows, 1))
    vectors = vectors.astype(draw(st.sampled_from(["float16", "float32", "float64"])))
    vectors[~vectors.any(axis=1)] = 1
    return vectors


def assert_equals_reference(vectors, eps, against=None):
    found = triangular_max(vectors, eps, against)
    for ours, expected in zip(found, reference.triangular_max(vectors, eps, against), strict=True):
        np.testing.assert_array_equal(ours, expected)
    return found


@settings(max_examples=200)
@given(matrices(), EPS)
@pytest.mark.system
def test_tuned_kernel_equals_the_reference(vectors, eps):
    assert_equals_reference(vectors, eps)


@given(matrices(widths=[40]), matrices(widths=[40]), EPS)
def test_one_block_against_another_equals_the_reference(vectors, against, eps):
    shared = min(len(vectors), len(against)) // 2
    vectors[:shared] = against[:shared]
    vectors[~vectors.any(axis=1)] = 1
    assert_equals_reference(vectors, eps, against)


@settings(max_examples=40)
@given(
    st.sampled_from([1e-4, 0.05, 0.1, 0.3]),
    st.sampled_from([(8, 8), (384, 6), (384, 384)]),
    st.sampled_from(["float32", "float64"]),
    st.integers(0, 2**32),
)
def test_pairs_within_a_millionth_of_the_threshold_are_decided_exactly(eps, shape, dtype, seed):
    (width, rank), random = shape, np.random.default_rng(seed)
    basis = np.linalg.qr(random.normal(size=(width, rank))).Q.T
    first, aside = np.linalg.qr(random.normal(size=(100, rank, 2))).Q.transpose(2, 0, 1)
    cosines = 1 - eps + np.linspace(-1e-6, 1e-6, 100)[:, None]
    second = cosines * first + np.sqrt(1 - cosines**2) * aside
    scores, _ = assert_equals_reference((np.vstack([first, second]) @ basis).astype(dtype), eps)
    if rank == 384:
        assert 40 < np.isfinite(scores).sum() < 60


def test_known_answer():
    rows = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12], [1, 2, 3], [1, 2, 3]])
    for kernel in (triangular_max, reference.triangular_max):
        scores, partners = kernel(rows, 1)
        np.testing.assert_allclose(scores, [np.nan, 0.974632, 0.998191, 0.999619, 1, 1], atol=1e-6)
        assert partners.tolist() == [-1, 0, 1, 2, 0, 0]


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 1e-4])
def test_floods_of_near_identical_rows_are_exact_over_many_chunks(noise):
    random = np.random.default_rng(0)
    vectors = embeddings(3000, 128)
    flooded = random.random(3000) < 0.8
    centres = random.normal(size=(2, 128))[random.integers(2, size=flooded.sum())]
    vectors[flooded] = centres + noise * random.normal(size=centres.shape)
    assert_equals_reference(vectors, 0.1)


@pytest.mark.parametrize("scale", [1e-38, 1e30])
def test_extreme_magnitudes_do_not_overflow(scale):
    assert_equals_reference((embeddings(300) * scale).astype(np.float32), 0.1)


def test_int8_rows_equal_the_reference():
    assert_equals_reference((embeddings(500, 70) * 25).clip(-127, 127).astype(np.int8), 0.1)


def test_a_copy_points_to_an_earlier_scaled_row_not_to_its_twin():
    _, partners = assert_equals_reference(np.float32([[2, 4, 6], [1, 2, 3], [1, 2, 3]]), 0)
    assert partners.tolist() == [-1, 0, 0]


def test_copies_take_no_slot_so_a_flood_of_them_is_linear():
    vectors = np.tile(embeddings(5, copies=0), (20_000, 1))
    rows = sketch(vectors, principal_axes(vectors[:5])[0], 7)
    keys = pairs.arrange(rows, np.arange(len(vectors), dtype=np.uint64)[::-1, None])
    assert sorted(keys.index[keys.ranks[keys.ranks >= 0]]) == list(range(99_995, 100_000))


def test_no_square_matrix_is_built():
    vectors = embeddings(12_000, 16)
    triangular_max(vectors[:100], 0.1)
    tracemalloc.start()
    triangular_max(vectors, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(vectors) ** 2 / 10


@given(matrices(), st.integers(1, 64), st.integers(0, 2**32))
def test_sketches_and_codes_bound_the_cosine_on_any_axes(vectors, width, seed):
    full = vectors.shape[1]
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(full, full))).Q
    rows = sketch(vectors, axes, min(width, full), rank=min(width, full))
    units = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    codes = rows.codes.view(np.int16) / CODE_SCALE
    assert (rows.coordinates @ rows.coordinates.T + rows.allowance >= units @ units.T).all()
    assert (codes @ codes.T + rows.code_allowance >= units @ units.T).all()


@pytest.mark.parametrize(("rank", "kept"), [(0, 1), (3, 3), (12, 12)])
def test_a_sketch_keeps_only_the_coordinates_asked_for(rank, kept):
    vectors, index = embeddings(9000, 16), np.arange(9000)[::-1].copy()
    rows, full = (sketch(vectors, np.eye(16), 7, index, r) for r in (rank, 7))
    units = vectors[index] / np.linalg.norm(vectors[index], axis=1, keepdims=True)
    np.testing.assert_allclose(rows.coordinates[:, 1:], units[:, :kept], atol=1e-6)
    np.testing.assert_allclose(rows.codes.view(np.int16)[:, 1:], units[:, :7] * CODE_SCALE, atol=1)
    np.testing.assert_array_equal(rows.codes, full.codes)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 64, 130]), st.sampled_from([1, 5]))
def test_cells_and_labels_give_the_maximum_over_exactly_those_pairs(seed, cells, labels):
    random = np.random.default_rng(seed)
    vectors = embeddings(400, 12, seed=seed, copies=0.6)
    order = np.column_stack([random.integers(labels, size=400), random.permutation(400)])
    cell, visited = random.integers(cells, size=400), random.integers(-1, cells, size=400)
    rows = sketch(vectors, principal_axes(vectors)[0], 7)
    keys = pairs.arrange(rows, order.astype(np.uint64), cell, cells, label_words=1)
    listed = pairs.home_pairs(keys, pairs.place(keys, order.astype(np.uint64)), visited)
    found = match(keys, rows, [listed], 0.2)
    expected = {}
    for row in range(400):
        met = (
            (order[:, 0] == order[row, 0]) & (order[:, 1] < order[row, 1]) & (cell == visited[row])
        )
        met = np.flatnonzero(met)[np.argsort(order[met, 1])]
        (score,), (partner,) = reference.triangular_max(vectors[[row]], 0.2, vectors[met])
        if partner >= 0:
            expected[row] = score, met[partner]
    matches = zip(found.scores, keys.index[found.ranks], strict=True)
    assert dict(zip(found.queries, matches, strict=True)) == expected


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "features"), [("generic", ""), ("haswell", "+avx,+avx2,+fma,+f16c")]
)
def test_older_processors_give_the_same_answers(name, features, tmp_path):
    if features and "avx2" not in open("/proc/cpuinfo").read():  # noqa: SIM115
        name, features = "generic", ""
    script = (
        "from tests.kernels.test_search import *\n"
        "from daskdedup.kernels.products import norms\n"
        "assert_equals_reference(embeddings(900, 70, 'float16'), 0.1)\n"
        "assert_equals_reference(embeddings(900, 70), 1)\n"
        "import tests.kernels.test_leaves as cuts\n"
        "cuts.test_a_code_is_the_rounded_product_with_the_lens(130, 'float16')\n"
        "cuts.test_a_leaf_gives_each_query_its_nearest_earlier_keys_of_its_label(3000, 0.03)\n"
        "cuts.test_a_code_is_routed_to_its_nearest_direction(200)\n"
        "halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[:, None]\n"
        "finite = np.isfinite(halves[:, 0])\n"
        "assert (norms(halves)[finite] == abs(halves[finite, 0])).all()\n"
        "assert not np.isfinite(norms(halves)[~finite]).any()\n"
    )
    processor = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    environment = {**os.environ, **processor, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_vectors_are_no_wider_than_numba_is_allowed_to_compile():
    code = "from daskdedup.kernels import simd; print(simd._LANES)"
    environment = {**os.environ, "NUMBA_ENABLE_AVX": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"4\n"
