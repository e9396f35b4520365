"""Matches by words, which have no score, in the summary and the report."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import daskdedup
from daskdedup.results.result import Result
from daskdedup.results.summary import describe, summarise
from tests.cases import embeddings


@pytest.mark.parametrize("kind", ["dense", "none"])
def test_matches_by_words_are_named_and_shown_without_a_score(run, monkeypatch, kind):
    vectors, by_words, column = (
        embeddings(40, copies=0),
        3 if kind == "dense" else 12,
        Result.column,
    )
    done = run(daskdedup.read(vectors).against(vectors[:12], 0.01))
    manifest = done._result.manifest
    one = structs.replace(manifest.references[0], ngram=13, by_ngram=by_words)
    if kind == "none":
        one = structs.replace(one, eps=0.0, wider=None)
    result = replace(done._result, manifest=structs.replace(manifest, kind=kind, references=[one]))

    def unscored(self, name, block, last_only=False):
        values = column(self, name, block, last_only)
        if name == "reference_score":
            values[:by_words] = np.nan
        return values

    monkeypatch.setattr(Result, "column", unscored)
    monkeypatch.setitem(vars(done), "_result", result)
    text, page = (
        describe(summarise(result.manifest)),
        Path(daskdedup.write_report(done)).read_text(),
    )
    page = page.partition("<body")[2].partition("<script")[0]
    assert all("13 consecutive words" in shown for shown in (text, page))
    assert all((" eps" in shown) == (kind == "dense") for shown in (text, page))
    assert ("(3 by words alone)" in text) == ("and 3 more hold" in page) == (kind == "dense")
    assert page.count("<b>13</b><span>same words") == min(by_words, 4)
    assert ">nan<" not in page
