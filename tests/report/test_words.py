"""Matches by words, which have no score, in the summary and the report."""

import json
from pathlib import Path

import pytest

import daskdedup
from daskdedup.results.summary import describe


def passage(name, words=20):
    return " ".join(f"{name}{number}" for number in range(words))


@pytest.mark.parametrize("vectors", [True, False])
def test_matches_by_words_are_named_and_shown_without_a_score(run, tmp_path, vectors):
    questions = [passage(name) for name in "abcdef"]
    texts = [*questions[:2], *(f"{passage('x', 60)} {one}" for one in questions[3:]), passage("y")]
    for name, some in (("in", texts), ("test", questions)):
        lines = (json.dumps({"text": text}) + "\n" for text in some)
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    pipeline = daskdedup.records(tmp_path / "in.jsonl")
    pipeline = pipeline.embed("minhash") if vectors else pipeline
    done = run(pipeline.against(tmp_path / "test.jsonl", 0.2, ngram=13))
    text, page = describe(done.summary), Path(daskdedup.write_report(done)).read_text()
    page = page.partition("<body")[2].partition("<script")[0]
    assert all("13 consecutive words" in shown for shown in (text, page))
    assert all((" eps" in shown) == vectors for shown in (text, page))
    assert ("(3 by words alone)" in text) == ("and 3 more hold" in page) == vectors
    assert page.count("<b>13</b><span>same words") == (3 if vectors else 4)
    assert ">nan<" not in page
