import numpy as np
import pytest

import daskdedup
from tests.cases import decisions, embeddings


@pytest.mark.parametrize(("method", "sign"), [("prototypes", -1), ("outliers", 1)])
def test_pruning_keeps_a_share_by_distance_in_fresh_clusters(run, method, sign):
    vectors = embeddings(2500)
    result = run(daskdedup.read(vectors).dedup(0.1).prune(0.6, method, clusters=20))
    found = decisions(result)
    left = np.flatnonzero(found["reason"] != "duplicate")
    centroids = result.centroids / np.linalg.norm(result.centroids, axis=1, keepdims=True)
    near = vectors[left] @ centroids.T / np.linalg.norm(vectors[left], axis=1, keepdims=True)
    np.testing.assert_allclose(found["distance"][left], 1 - near.max(axis=1), atol=1e-5)
    kept = left[np.argsort(sign * found["distance"][left], kind="stable")][: round(0.6 * len(left))]
    assert set(np.flatnonzero(found["keep"])) == set(kept)
    assert len(centroids) == 20
    assert result.summary["pruned"] == (found["reason"] == "pruned").sum() == len(left) - len(kept)
    assert result.summary["kept"] == len(kept)


@pytest.mark.parametrize(
    ("fraction", "sizes"),
    [(0.25, [10, 100, 195, 195]), (0.001, [0, 0, 1, 1]), (0, [0] * 4), (1, [10, 100, 690, 1200])],
)
def test_even_levels_the_clusters(run, fraction, sizes):
    centroids = np.eye(4)
    vectors = np.repeat(centroids, [10, 100, 690, 1200], axis=0)
    found = decisions(run(daskdedup.read(vectors).prune(fraction, "even", centroids=centroids)))
    assert np.bincount(found["cluster"][found["keep"]], minlength=4).tolist() == sizes


def test_tied_distances_still_give_the_exact_share(run):
    found = decisions(run(daskdedup.read(np.ones((100, 3))).prune(0.37)))
    assert np.flatnonzero(found["keep"]).tolist() == list(range(37))


@pytest.mark.parametrize(
    ("arguments", "message"), [((1.5,), "0 to 1"), ((0.5, "odd"), "prototypes")]
)
def test_bad_pruning_is_refused_at_once(arguments, message):
    with pytest.raises(daskdedup.InputError, match=message):
        daskdedup.read("in.npy").prune(*arguments)
