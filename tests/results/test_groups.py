from collections import Counter

import numpy as np
import pytest

import daskdedup
from daskdedup import streams
from daskdedup.results import groups
from tests.cases import decisions, embeddings
from tests.dedup.loops import circle


def followed(found):
    def end(row):
        while found["reason"][row] == "duplicate":
            row = found["duplicate_of"][row]
        return row if found["keep"][row] else -1

    return np.array([end(row) for row in found["row"]])


@pytest.fixture(scope="module")
def result(run):
    vectors = embeddings(2500, 6)
    vectors[3] = 0
    start = daskdedup.read(vectors, on_invalid="keep").filter(lambda table: table["row"] % 10 > 0)
    return run(start.dedup(0.05))


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("choice", [{}, {"eps": 0.01}, {"count": 2000}])
def test_each_survivor_stands_for_the_rows_that_lead_to_it(result, tune, mapped, choice):
    tune(groups_held_rows=0 if mapped else 10**6)
    selection, heads = result.select(**choice), followed(decisions(result, **choice))
    np.testing.assert_array_equal(groups.survivors(selection._selected), heads)
    listed = [(head, rows.tolist()) for head, rows in selection.groups(min_size=2)]
    sizes = Counter(heads[heads >= 0])
    assert listed == [
        (h, np.flatnonzero(heads == h).tolist()) for h in sorted(sizes) if sizes[h] > 1
    ]
    assert len(list(selection.groups())) == len(selection)
    weights = [1 / sizes[head] if head >= 0 else 0 for head in heads]
    np.testing.assert_allclose(selection.weights(), weights)
    np.testing.assert_allclose(selection.weights(power=0.5), np.sqrt(weights))


def test_a_long_chain_is_one_group_unless_its_head_is_removed(run):
    start = daskdedup.read(circle(np.arange(3000)[::-1] * 0.1)).dedup(3e-6, keep="first")
    ((head, rows),) = run(start).select().groups()
    assert (head, len(rows)) == (0, 3000)
    assert (groups.survivors(run(start.prune(0)).select()._selected) == -1).all()


def test_cluster_weights_draw_each_cluster_alike(result):
    found, weights = decisions(result), result.select().weights("cluster")
    np.testing.assert_array_equal(weights > 0, found["keep"])
    drawn = streams.weighted(weights, size=40_000, method="even").to_numpy()
    counts = np.array(list(Counter(found["cluster"][drawn[drawn != 3]]).values()))
    assert len(counts) == len(result.centroids)
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.02)
    assert weights[3] == pytest.approx(weights[found["keep"]].mean())


def test_weights_that_cannot_be_made_are_refused(run, result):
    with pytest.raises(daskdedup.InputError, match="group, cluster"):
        result.select().weights("size")
    with pytest.raises(daskdedup.InputError, match="no clusters"):
        run(daskdedup.read(embeddings(5))).select().weights("cluster")
