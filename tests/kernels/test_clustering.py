import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from daskdedup.kernels import centroids, kmeans
from daskdedup.kernels.binomial import interval, most_misses
from daskdedup.kernels.products import unit_rows
from daskdedup.kernels.sketch import principal_axes
from tests.cases import embeddings


def cosines(left, right):
    left, right = (
        m / np.linalg.norm(m.astype(float), axis=1, keepdims=True) for m in (left, right)
    )
    return left @ right.T


@pytest.mark.parametrize("count", [1, 63, 65, 5000])
@pytest.mark.parametrize("rank", [0, 16])
def test_rows_go_to_the_nearest_centroid_in_float64(count, rank):
    vectors = embeddings(500, 48, "float16")
    axes, _ = principal_axes(vectors)
    random = np.random.default_rng(0)
    # Centroids come in pairs too close for float32 to tell apart.
    means = random.normal(size=(count, rank or 48))
    means[1::2] = means[: count - 1 : 2] + 1e-6 * random.normal(size=means[1::2].shape)
    means = (means @ axes[:rank] if rank else means).astype(np.float32)
    labels, distances = centroids.assign(
        vectors, np.arange(500), centroids.prepare(means, axes, rank)
    )
    expected = cosines(vectors, means)
    np.testing.assert_array_equal(labels, expected.argmax(axis=1))
    np.testing.assert_allclose(distances, 1 - expected.max(axis=1), rtol=0, atol=1e-14)


def test_equal_centroids_tie_to_the_lower():
    vectors = embeddings(50)
    axes, _ = principal_axes(vectors)
    prepared = centroids.prepare(np.tile(vectors[:1], (5000, 1)), axes, 0)
    assert not centroids.assign(vectors, np.arange(50), prepared)[0].any()


def test_kmeans_recovers_separate_blobs_of_unequal_size():
    random = np.random.default_rng(0)
    blob = random.choice(12, size=3000, p=np.arange(1, 13) / 78)
    points = unit_rows(random.normal(size=(12, 40))[blob] + 0.1 * random.normal(size=(3000, 40)))
    means = kmeans.train(points, kmeans.seed(points, 12, random.random((12, 4))), 8)
    assert len(set(zip(blob, centroids.nearest(points, means)[0], strict=True))) == len(means) == 12
    np.testing.assert_allclose(np.linalg.norm(means, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("rows", [3, 1000])
def test_kmeans_does_not_depend_on_the_threads(rows):
    points = unit_rows(embeddings(rows, 16))
    one, many = (kmeans.train(points, points[:20], 4, threads) for threads in (1, 5))
    np.testing.assert_array_equal(one, many)


def test_empty_clusters_are_reseeded():
    points = unit_rows(embeddings(1000))
    means = kmeans.train(points, np.tile(points[:1], (20, 1)), 8)
    assert len(np.unique(centroids.nearest(points, means)[0])) == 20


@pytest.mark.parametrize("k", [10, 200])
def test_there_are_no_more_clusters_than_distinct_points(k):
    points = unit_rows(np.tile(embeddings(3, copies=0), (100, 1)))
    assert len(kmeans.train(points, kmeans.seed(points, k, np.full((k, 4), 0.5)), 8)) == 3


@given(st.integers(1, 5000), st.floats(0, 1))
def test_intervals_equal_scipys(trials, share):
    found = round(share * trials)
    assert interval(found, trials) == pytest.approx(
        binomtest(found, trials).proportion_ci(), abs=1e-8
    )


@pytest.mark.parametrize("trials", [0, 367, 368, 1000, 20_000])
def test_most_misses_is_the_last_count_whose_interval_reaches_the_share(trials):
    misses = most_misses(trials, 0.99)
    assert misses == -1 if trials < 368 else interval(trials - misses, trials)[0] >= 0.99
    assert not trials or interval(trials - misses - 1, trials)[0] < 0.99
