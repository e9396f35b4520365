import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from daskdedup.kernels import ranking
from tests.tuning import Tuning


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from([0, 7, 10**6]))
def test_limits_take_the_first_rows_of_each_group_however_few_can_be_held(seed, size, held):
    random = np.random.default_rng(seed)
    values = np.array([0, 1, 2**16, 2**63, 2**64 - 1], np.uint64)
    words = np.column_stack([*random.choice(values, (2, 90)), random.permutation(90).astype("u8")])
    groups = random.integers(size, size=90)
    counts = random.integers(np.bincount(groups, minlength=size) + 1)
    assume(counts.any())

    def blocks(depth):
        return [(groups[at : at + 20], words[at : at + 20, :depth]) for at in range(0, 90, 20)]

    with Tuning() as tune:
        tune(ranking_held=held, ranking_counters=2048)
        found = ranking.limits(blocks, counts, 3)
    taken = ranking.at_most(words, found[groups])
    for group in np.flatnonzero(counts):
        rows = sorted(np.flatnonzero(groups == group), key=lambda row: words[row].tolist())
        assert taken[rows].tolist() == [n < counts[group] for n in range(len(rows))]
