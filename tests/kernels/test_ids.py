import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.kernels.ids import buckets, fingerprints, positions

WORDS = st.lists(st.text("aé\0", max_size=2))


@given(WORDS, WORDS, st.sampled_from([lambda ids: ids, fingerprints]))
def test_positions_are_those_of_a_plain_search(wanted, among, form):
    found = positions(*(form(pa.array(ids, pa.large_string())) for ids in (wanted, among)))
    assert found.tolist() == [among.index(one) if one in among else -1 for one in wanted]


@pytest.mark.parametrize("spell", [lambda n: 8 * n - 999, "doc-{}".format], ids=["numbers", "text"])
def test_buckets_are_even_and_follow_from_the_id_alone(spell):
    ids = pa.chunked_array([[spell(n) for n in range(start, start + 4000)] for start in (0, 4000)])
    dealt = buckets(ids, 8)
    assert np.bincount(dealt).min() > 900
    for form in ids, pa.chunked_array([fingerprints(ids)]):
        np.testing.assert_array_equal(buckets(form[5000:5100], 8), dealt[5000:5100])
