import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from daskdedup.kernels import neighbors
from daskdedup.kernels.neighbors_cover import _auction, cover, separate
from tests.cases import embeddings

NO_SETS = np.empty(0, np.int64)


def plain_top_k(vectors, query, allowed, k, sets):
    scores = neighbors.cosines(vectors, np.array([query]), neighbors.unit_rows(vectors))[0]
    ranked = [row for row in np.argsort(-scores, kind="stable") if allowed[row]]
    if len(sets):
        ranked = [ranked[at] for at in np.sort(np.unique(sets[ranked], return_index=True)[1])]
    return (ranked + [-1] * k)[:k]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("with_sets", [False, True])
def test_top_k_is_that_of_a_sort_over_the_probed_clusters(dtype, with_sets):
    random = np.random.default_rng(0)
    vectors = embeddings(700, 19, dtype)  # It has exact copies, so ties.
    labels = random.choice(5, 700, p=[0.01, 0, 0.2, 0.29, 0.5])
    starts = np.cumsum([0, *np.bincount(labels)])
    queries, flags = np.arange(40), random.random((5, 40)) < 0.4
    sets = random.integers(90, size=700) if with_sets else NO_SETS
    found = neighbors.top_k(vectors, queries, np.argsort(labels), starts, flags, 12, sets)
    assert found.tolist() == [plain_top_k(vectors, q, flags[labels, q], 12, sets) for q in queries]


def test_a_query_probes_on_until_it_can_fill_its_list():
    scores, counts = np.array([[0.1, 0.9, 0.5, 0.3], [0.9, 0, 0.1, 0.2]]), np.array([50, 2, 3, 9])
    flags = neighbors.probed(scores, counts, probes=2, k=10)
    assert flags.T.tolist() == [[False, True, True, True], [True, False, False, True]]


@pytest.mark.system
def test_the_auction_fills_each_group_and_is_within_its_step_of_the_best():
    scores = np.random.default_rng(0).random((60, 4), np.float32) + np.float32([1, 0, 0.5, 0])
    room = np.array([20, 20, 17, 3])
    labels = _auction(scores, room, 0.001)
    seats = np.repeat(scores, room, axis=1)
    best = seats[linear_sum_assignment(seats, maximize=True)].sum()
    assert np.bincount(labels).tolist() == room.tolist()
    assert scores[np.arange(60), labels].sum() > best - 60 * 0.001


@pytest.mark.parametrize("vectors", [np.ones((2501, 4)), embeddings(2501), np.eye(3)[[0, 1] * 999]])
def test_cover_places_each_row_once_even_in_cells_that_must_be_split(vectors):
    placed, left = cover(vectors, np.arange(len(vectors)), 2, 2, seed=0)
    assert len(placed) % 2 == 0
    assert len(left) < 40
    assert sorted([*placed, *left]) == list(range(len(vectors)))


@settings(max_examples=200)
@given(st.integers(1, 6), st.integers(1, 8), st.integers(1, 20), st.randoms(use_true_random=True))
@pytest.mark.system
def test_no_batch_holds_more_of_a_set_than_it_must(batch, batches, labels, random):
    sets = np.sort([min(random.choices(range(labels), k=2)) for _ in range(batch * batches)])
    order = separate(np.arange(len(sets)), batch, sets)
    assert sorted(order) == list(range(len(sets)))
    limits = -(-np.bincount(sets, minlength=labels) // batches)
    for rows in order.reshape(batches, batch):
        assert (np.bincount(sets[rows], minlength=labels) <= limits).all()
