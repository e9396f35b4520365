import numpy as np
import pytest

from daskdedup.errors import InputError
from daskdedup.sampling.neighbors.options import as_sets, as_vectors, linked_sets, plan_options
from daskdedup.sampling.neighbors.plan import make_plan
from daskdedup.sampling.neighbors.workers import Workers
from tests.cases import embeddings


def plan(vectors, batch=8, candidates=None, mode="cover", seed=0, epoch=0, **more):
    options = plan_options(len(vectors), batch, candidates, mode, seed)
    return make_plan(vectors, options, epoch, **more)


def units(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def similarity(vectors, batches):
    """The mean cosine between two rows of a batch."""
    size, sums = batches.shape[1], units(vectors)[batches].sum(axis=1)
    return ((np.square(sums).sum(axis=1) - size) / (size * (size - 1))).mean()


@pytest.mark.parametrize("rows", [1, 3, 8, 9, 16, 23, 1000, 9003])
def test_a_covering_plan_has_each_row_once_and_then_repeats(rows):
    batches = plan(embeddings(rows))
    assert batches.shape == (-(-rows // 8), 8)
    assert sorted(batches.ravel()[:rows]) == list(range(rows))
    assert len(set(batches[-1])) == min(rows, 8)


def test_covering_batches_are_nearly_as_tight_as_anchored_ones():
    vectors = embeddings(6400, copies=0)
    chance = similarity(vectors, np.arange(6400).reshape(-1, 32))
    covering, anchored = (
        similarity(vectors, plan(vectors, 32, 64, mode)) - chance for mode in ("cover", "anchors")
    )
    assert covering > 0.8 * anchored > 0


def test_nearly_parallel_vectors_as_from_an_untrained_model_give_batches_as_tight():
    vectors = units(embeddings(3200, copies=0))
    narrow = np.column_stack([vectors, np.full(3200, 30)])  # The same order of cosines.
    assert similarity(vectors, plan(narrow)) > 0.95 * similarity(vectors, plan(vectors))


def test_more_candidates_give_looser_batches():
    vectors = embeddings(2000)
    tight, middle, loose = (similarity(vectors, plan(vectors, 8, n)) for n in (8, 32, 256))
    assert tight > middle > loose


def test_an_anchored_batch_is_a_random_part_of_one_rows_neighbours():
    vectors = embeddings(403, copies=0)
    nearest = np.argsort(-units(vectors) @ units(vectors).T, axis=1)
    batches = plan(vectors, 8, 16, "anchors")
    assert batches.shape == (50, 8)
    for batch in map(set, batches):
        assert len(batch) == 8
        assert any(batch <= set(rows[:16]) for rows in nearest)
    assert sum(any(set(b) == set(rows[:8]) for rows in nearest) for b in batches) < 5


def test_probing_clusters_finds_nearly_all_true_neighbours():
    vectors = units(embeddings(16_000, copies=0))
    batches = plan(vectors, 16, 16, "anchors")[-200:]  # Here a batch is a whole list of candidates.
    found = 0
    for batch in batches:
        true = np.argpartition(-vectors[batch] @ vectors.T, 16, axis=1)[:, :16]
        found += np.isin(true, batch).sum(axis=1).max()
    assert 0.95 < found / batches.size < 1


@pytest.mark.parametrize("mode", ["cover", "anchors"])
def test_a_plan_follows_from_the_seed_and_the_epoch(mode):
    vectors = embeddings(300)
    plans = [plan(vectors, mode=mode, seed=s, epoch=e) for s, e in [(0, 0), (0, 1), (1, 0), (0, 0)]]
    assert len({batches.tobytes() for batches in plans}) == 3
    assert np.array_equal(plans[0], plans[3])


@pytest.mark.parametrize("mode", ["cover", "anchors"])
def test_dask_makes_the_same_plan_and_leaves_no_files(mode, client, tmp_path):
    vectors, sets = embeddings(9001, dtype="float16"), as_sets(np.arange(9001) // 2)
    there = plan(vectors, mode=mode, sets=sets, client=client, scratch=str(tmp_path))
    assert np.array_equal(there, plan(vectors, mode=mode, sets=sets))
    assert not list(tmp_path.iterdir())


def test_workers_map_the_users_own_file_but_never_the_wrong_rows_of_it(tmp_path):
    np.save(tmp_path / "vectors.npy", embeddings(50))
    mapped, workers = as_vectors(tmp_path / "vectors.npy"), Workers(object(), str(tmp_path))
    assert workers.share(mapped).path == str(tmp_path / "vectors.npy")
    for part in mapped, mapped[7:]:
        assert np.array_equal(workers.share(part).open(), part)


@pytest.mark.parametrize("mode", ["cover", "anchors"])
def test_copies_land_in_different_batches_that_stay_tight(mode):
    sets = np.repeat(np.arange(601), 5)
    vectors = embeddings(601, copies=0)[sets]
    assert any(len(set(batch)) < 8 for batch in sets[plan(vectors, mode=mode)])
    batches = plan(vectors, mode=mode, sets=as_sets(sets))
    assert all(len(set(batch)) == 8 for batch in sets[batches])
    chance = similarity(vectors, np.random.default_rng(0).integers(3005, size=(400, 8)))
    assert similarity(vectors, batches) > chance + 0.15


def test_a_set_larger_than_the_number_of_batches_is_spread_evenly():
    vectors, labels = embeddings(800), np.where(np.arange(800) < 250, 0, -1)
    vectors[:250] = vectors[0]
    assert (plan(vectors, sets=as_sets(labels)) < 250).sum(axis=1).max() == 3
    assert (plan(vectors, mode="anchors", sets=as_sets(labels)) < 250).sum(axis=1).max() == 1


@pytest.mark.parametrize("mode", ["cover", "anchors"])
def test_fewer_sets_than_a_batch_has_rows_are_mixed_evenly(mode):
    labels = np.arange(80) % 2
    assert set(labels[plan(np.eye(2)[labels], mode=mode, sets=as_sets(labels))].sum(axis=1)) == {4}


def test_duplicates_of_duplicates_are_one_set():
    assert linked_sets(np.array([3, -1, 0, 5, 1, -1, -1])).tolist() == [0, 1, 0, 0, 1, 0, 6]


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_vector_with_no_direction_is_named(value):
    vectors = embeddings(40)
    vectors[[17, 30]] = value
    with pytest.raises(InputError, match=r"row 17 is NaN, infinite or all zero \(2 such"):
        plan(vectors)
