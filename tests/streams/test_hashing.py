import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.streams import hashing

word = st.integers(0, 2**64 - 1)


@given(word | st.integers(0, 2**32), word)
def test_multiply_high_matches_python_integers(value, factor):
    assert hashing.multiply_high(np.array([value], np.uint64), factor)[0] == value * factor >> 64


def test_the_portable_exponential_matches_the_logarithm():
    words = hashing.scramble(hashing.key("test"), np.arange(10_000))
    words[:2] = 0, 2**64 - 1
    found = hashing.exponential(words)
    np.testing.assert_allclose(found, -np.log(hashing.uniform(words)), rtol=1e-12)
    assert found.min() > 0
