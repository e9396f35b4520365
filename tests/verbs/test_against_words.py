"""`against` with a reference's own column, and by runs of words."""

import numpy as np
import pandas as pd
import pytest

import daskdedup
from daskdedup import InputError
from tests.cases import decisions, write_parquet
from tests.models import Counting, hashed, prose, write_jsonl


def matched(run):
    rows = decisions(run)
    removed = np.flatnonzero(rows["reason"] == "reference")
    return dict(zip(removed.tolist(), rows["reference_row"][removed].tolist(), strict=True))


@pytest.fixture
def test(tmp_path):
    return write_jsonl(tmp_path / "test.jsonl", question=prose(3, 9, seed=1), answer=list("abc"))


def test_the_rows_removed_are_those_that_plainly_share_a_run(run, tune):
    tune(held_runs=1000)
    random = np.random.default_rng(0)
    ours, theirs = (
        [list(map(str, random.integers(30, size=random.integers(12)))) for _ in range(rows)]
        for rows in (2500, 1500)
    )

    def runs(words):
        return set(zip(words, words[1:], words[2:], strict=False))

    found = run(
        daskdedup.records([*map(" ".join, ours)]).against([*map(", ".join, theirs)], ngram=3)
    )
    every, pairs = set().union(*map(runs, theirs)), matched(found)
    assert list(pairs) == [row for row, words in enumerate(ours) if runs(words) & every]
    assert all(runs(ours[row]) & runs(theirs[int(other)]) for row, other in pairs.items())
    short = sum(len(words) < 3 for words in theirs)
    assert found.summary["warnings"][0].startswith(f"{short} of the 1,500 rows of a reference in")


def test_a_question_is_found_anywhere_however_it_is_spelled_and_before_any_model(
    run, tmp_path, test
):
    one, two, three = prose(3, 9, seed=1)
    long, cut = prose(4, 3000), three.split()
    texts = [
        f"{one.upper()}? {long[0]}",
        f"{long[1]} ({two}) {long[1]}".replace(" ", ",\r\n"),
        f"{long[2]} {' '.join(cut[1:])}",
        f"{' '.join(cut[:7])} {long[3]} {' '.join(cut[2:])}",
    ]
    model, path = Counting(), write_jsonl(tmp_path / "in.jsonl", body=texts, title=list("wxyz"))
    start = daskdedup.records(path).against(test, text="question", ngram=8)
    found = run(start.embed(model, text="body").dedup())
    assert (matched(found), list(model.seen)) == ({0: 0, 1: 1, 2: 2}, [texts[3]])
    daskdedup.write_report(found, tmp_path / "report.html")
    assert two in (tmp_path / "report.html").read_text()


def test_the_row_that_is_named_is_the_one_that_was_copied_not_one_that_opens_alike(run):
    questions = [f"Which of the following is {end} here" for end in ("red", "green", "blue")]
    found = run(daskdedup.records([f"Quiz. {questions[1]}?"]).against(questions, ngram=5))
    assert matched(found) == {0: 1}


def test_vectors_and_words_both_remove_and_only_vectors_give_a_score(run, test):
    texts = ["b", prose(3, 9, seed=1)[2] + " and so on", "other"]
    start = daskdedup.embed(texts, hashed).against(test, text="answer")
    found = run(start.against(pd.read_json(test, lines=True), text="question", ngram=9))
    assert matched(found) == {0: 1, 1: 2}
    np.testing.assert_array_equal(decisions(found)["reference_score"], [1, np.nan, np.nan])


def test_a_frame_is_a_reference_without_naming_its_one_text_and_numbers_stay_vectors(run):
    start = daskdedup.embed(["a", "b"], hashed)
    assert matched(run(start.against(pd.DataFrame({"question": ["b"], "n": [1]})))) == {1: 0}
    assert matched(run(start.against(pd.DataFrame(hashed(["a"]))))) == {0: 0}


def test_a_long_text_that_is_taken_for_a_path_gets_one_clear_error(run):
    with pytest.raises(InputError, match="no such file or folder"):
        run(daskdedup.embed(["a"], hashed).against(prose(1)))


def test_sides_with_unequal_numbers_of_columns_are_compared_by_their_words_alone(
    run, tmp_path, test
):
    answers = ["no", f"As for {prose(3, 9, seed=1)[2]}, yes"]
    path = write_jsonl(tmp_path / "in.jsonl", prompt=["a", "b"], answer=answers)
    start = daskdedup.embed(path, "minhash", text=["prompt", "answer"])
    found = run(start.against(test, text="question", ngram=9))
    assert matched(found) == {1: 2}
    assert "only their words were compared" in found.summary["warnings"][0]
    with pytest.raises(InputError, match=r"from 2 of its columns.*name as many"):
        run(start.against(test, text="question"))


def test_a_run_lends_its_model_to_a_reference_and_its_kept_texts_as_one(run, tmp_path, test):
    questions = prose(3, 9, seed=1)
    earlier = run(
        daskdedup.records(test).filter(lambda t: t["row"] > 0).embed("minhash", text="question")
    )
    path = write_jsonl(tmp_path / "in.jsonl", text=[f"{q} {prose(1)[0]}" for q in questions])
    assert matched(run(daskdedup.embed(path).against(earlier, ngram=9))) == {1: 1, 2: 2}
    assert matched(run(daskdedup.read(earlier).against(test))) == {1: 1, 2: 2}


def test_a_table_of_the_users_own_vectors_is_compared_by_its_words(run, tmp_path, test):
    path = write_parquet(tmp_path / "in.parquet", np.eye(2), text=["a", prose(3, 9, seed=1)[0]])
    assert matched(run(daskdedup.read(path).against(test, text="question", ngram=9))) == {1: 0}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (daskdedup.embed(["a"], hashed), {}, "no one clear column.*--against-text"),
        (daskdedup.embed(["a"], hashed), {"text": "q"}, 'no column "q"'),
        (daskdedup.embed(["a"], hashed), {"ngram": 0}, "ngram is 0"),
        (daskdedup.read(np.eye(2)), {"ngram": 3}, "no columns to take a text from"),
    ],
)
def test_a_reference_whose_text_is_not_clear_is_refused(source, options, message, run, test):
    with pytest.raises(InputError, match=message):
        run(source.against(test, **options))


def test_a_run_with_no_vectors_is_refused_with_the_model_that_it_needs(run):
    texts = ["one text", "another"]
    bare = run(daskdedup.records(texts).filter(lambda table: table["row"] >= 0))
    with pytest.raises(daskdedup.InputError, match="has no vectors: embed it with minhash"):
        run(daskdedup.embed(texts, "minhash").against(bare))
