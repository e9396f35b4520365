import csv
import json
import runpy
from collections import Counter
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "recipes/clean_corpus.py"


@pytest.mark.system
def test_the_clean_corpus_has_no_short_text_no_copy_and_no_test_question(client, tmp_path):
    with client.as_current():
        runpy.run_path(RECIPE)["main"](["--out", str(tmp_path), "--rows", "600"])

    def read(name, column):
        lines = (tmp_path / name).read_text().splitlines()
        return [" ".join(json.loads(line)[column].split()) for line in lines]

    clean, questions = read("clean.jsonl", "text"), read("questions-600.jsonl", "question")
    assert min(len(text.split()) for text in clean) >= 10
    assert len(set(clean)) == len(clean)
    assert not [one for one in questions if any(one in text for text in clean)]
    with (tmp_path / "removed.csv").open() as file:
        reasons = Counter(row["reason"] for row in csv.DictReader(file))
    assert set(reasons) == {"filter", "duplicate", "reference"}
    assert reasons.total() + len(clean) == 600
