"""Joining and dealing groups, with no search."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from daskdedup.splitting.deal import Dealer
from daskdedup.splitting.groups import Groups
from daskdedup.splitting.strata import Strata


def in_blocks(first, block):
    return Groups(first, [slice(at, at + block) for at in range(0, len(first), block)])


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 39)), max_size=60), st.integers(1, 9))
def test_joined_groups_are_the_connected_components(edges, batches):
    pairs, groups = np.array(edges, np.int64).reshape(-1, 2), in_blocks(np.arange(40), 7)
    for some in np.array_split(pairs, 2):
        groups.join(lambda some=some: (one.T for one in np.array_split(some, batches)))
    _, labels = connected_components(coo_matrix((np.ones(len(pairs)), pairs.T), (40, 40)))
    assert groups.first.tolist() == [labels.tolist().index(label) for label in labels]


def deal(sizes, shares, labels=None, seed=0):
    """Each row's part, for groups of consecutive rows."""
    first = np.repeat(np.cumsum(sizes) - sizes, sizes)
    labels = np.zeros(len(first), np.uint16) if labels is None else labels
    groups, strata = in_blocks(first, 1000), Strata(labels, list(range(labels.max() + 1)), "")

    def members(block):
        return np.ones(len(first[groups.blocks[block]]), bool)

    parts = np.empty(len(first), np.int8)
    counts = Dealer(groups, members, strata, np.array(shares), seed, first.copy()).deal(parts)
    assert (parts == parts[first]).all()
    assert counts.sum(axis=1).tolist() == np.bincount(parts, minlength=len(shares)).tolist()
    return parts


def test_single_rows_fill_the_shares_exactly():
    assert np.bincount(deal([1] * 10, [0.9, 0.1])).tolist() == [9, 1]
    assert np.bincount(deal([1] * 3000, [0.7, 0.2, 0.1])).tolist() == [2100, 600, 300]


def test_a_few_large_groups_fill_the_shares_and_move_with_the_seed():
    dealt = [deal([50] * 20, [0.8, 0.1, 0.1], seed=seed) for seed in range(5)]
    assert {tuple(np.bincount(parts)) for parts in dealt} == {(800, 100, 100)}
    assert len({parts.tobytes() for parts in dealt}) == 5


def test_no_group_is_most_of_a_small_part_if_others_can_fill_it():
    assert {deal([90] + [1] * 910, [0.9, 0.1], seed=seed)[0] for seed in range(40)} == {0}


def test_a_small_part_has_its_share_of_the_groups_of_each_size():
    sizes = [1] * 2000 + [2] * 500 + [10] * 100
    drawn = np.mean([deal(sizes, [0.8, 0.2], seed=seed) for seed in range(30)], axis=0)
    for rows in slice(2000), slice(2000, 3000), slice(3000, None):
        assert abs(drawn[rows].mean() - 0.2) < 0.025


def test_labels_too_rare_to_divide_still_add_up_to_the_shares():
    labels = np.arange(3000, dtype=np.uint16) // 3
    assert abs(deal([1] * 3000, [0.9, 0.1], labels).sum() - 300) <= 3
    assert abs(deal([3] * 1000, [0.9, 0.1], labels).sum() - 300) <= 3


def test_a_label_that_is_all_one_group_is_made_up_from_the_others():
    labels = np.arange(3000, dtype=np.uint16) // 1000
    parts = deal([1000] + [1] * 2000, [0.8, 0.2], labels)
    assert np.bincount(labels[parts == 1]).tolist() == [0, 300, 300]
