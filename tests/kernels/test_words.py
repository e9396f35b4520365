import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.minhash import WIDTH, signs
from daskdedup.kernels.words import grams, words


def each(hashed):
    return [own.tolist() for own in np.split(hashed.hashes, hashed.edges[1:-1])]


def numbered(lists):
    """Values as the order of their first appearance, so that words and hashes can be compared."""
    seen = {}
    return [[seen.setdefault(value, len(seen)) for value in own] for own in lists]


def plain_words(text):
    return re.findall(r"[^\W_][\w\u0300-\u036f]*", unicodedata.normalize("NFKD", text).casefold())


@given(st.lists(st.text("abABéÉßﬁЖж1 ,.-\n\u2019", max_size=30), min_size=1), st.integers(1, 4))
def test_words_and_their_runs_are_equal_just_where_the_plain_ones_are(texts, length):
    texts = [f"z {text}" for text in texts]
    plain = list(map(plain_words, texts))
    assert numbered(each(words(texts))) == numbered(plain)
    runs = [[tuple(own[at : at + length]) for at in range(len(own) - length + 1)] for own in plain]
    assert numbered(each(grams(words(texts), length))) == numbered(runs)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("我喜欢猫", 4),
        ("ข้าวผัด", 5),
        ("한국어 문장", 2),
        ("मुझे चाय", 2),
        ("a😀b", 3),
        ("co\u00adop", 1),
    ],
)
def test_a_script_without_spaces_has_a_word_for_each_letter_with_its_marks(text, count):
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD")]
    one, other = each(words(forms))
    assert (len(one), one) == (count, other)


def test_a_slice_of_arrow_bytes_with_nulls_and_broken_utf8_is_read_within_its_bounds():
    column = pa.array([b"skipped", b"a b", None, b"c \xf0", "\ufdfa".encode() * 50, b"left out"])
    assert list(map(len, each(words(column[1:5])))) == [2, 0, 1, 151]


def test_short_texts_are_alike_only_if_their_words_and_signs_are():
    texts = ["C++", "C#", "c", "!", "?", "", "yes", "yes yes", "a b c d", "a b c e"]
    vectors = signs(texts).astype(float)
    assert np.tril(vectors @ vectors.T / WIDTH, -1).max() < 0.15
    np.testing.assert_array_equal(signs(["Hello, World!"]), signs(["hello\nworld"]))


@pytest.mark.parametrize("size", [20, 400, 20_000])
def test_the_cosine_estimates_the_jaccard_similarity_without_bias(size):
    def text(pair, start):
        return " ".join(f"w{pair}x{n}" for n in range(start, start + size + 4))

    pairs = range(40 if size < 1000 else 8)
    for shift in size // 10, size // 2, size:
        one, other = (signs([text(pair, start) for pair in pairs]) for start in (0, shift))
        errors = (one * other).mean(axis=1) - (size - shift) / (size + shift)
        assert abs(errors.mean()) < 4 / np.sqrt(WIDTH * len(pairs))
        assert errors.std() < 1.5 / np.sqrt(WIDTH)


@pytest.mark.parametrize("width", [WIDTH, 385])
def test_the_kernel_gives_the_bits_of_the_plain_extremes(width):
    texts = ["one", "a text of a few more words than five, to have several runs"]
    factors = hashes(np.arange(-(-width // 2)), 0, "minhash").astype(np.uint32) | 1
    for runs, found in zip(each(grams(words(texts), 5, True)), signs(texts, width), strict=True):
        products = np.array([run >> 32 for run in runs], np.uint32)[:, None] * factors
        extremes = np.stack([products.min(axis=0), products.max(axis=0)])
        bits = ((extremes ^ extremes >> 15) * factors >> 31).reshape(-1)[:width]
        np.testing.assert_array_equal(found, np.where(bits, 1, -1))


def test_the_vectors_on_which_stored_runs_rest_never_change():
    texts = ["The quick brown fox jumps over the lazy dog.", "Déjà vu", "我喜欢猫和狗", "C++", ""]
    assert xxhash.xxh3_64_hexdigest(signs(texts).tobytes()) == "af6d88cc8427f921"
