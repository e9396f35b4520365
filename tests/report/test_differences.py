import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.report.differences import marked


def marks(runs):
    return [text for text, differs in runs if differs]


@given(st.text(max_size=60), st.text(max_size=60))
@pytest.mark.system
def test_short_texts_are_whole_and_their_unmarked_words_agree(left, right):
    both = marked(left, right, 60)
    assert ["".join(text for text, _ in runs) for runs in both] == [left, right]
    same = [
        "".join("".join(text for text, differs in runs if not differs).split()) for runs in both
    ]
    assert same[0] == same[1]


def test_a_long_text_is_shown_from_just_before_its_difference():
    start, end = "the same words " * 500, " and more words" * 500
    left, right = marked(f"{start}cat{end}", f"{start}dog{end}", 200)
    assert (marks(left), marks(right)) == (["cat"], ["dog"])
    assert sum(len(text) for text, _ in left) == 204


def test_text_without_spaces_is_compared_by_character():
    assert list(map(marks, marked("今天天气很好", "今天天气不好", 80))) == [["很"], ["不"]]
