"""Other numbers in a table are never taken for its vectors."""

import json

import pandas as pd
import pytest

from tests.formats.inputs import VECTORS, assert_reads, assert_refused, write

LISTS, TOKENS, SCORES = VECTORS.tolist(), [[1, 2, 3]] * 12, VECTORS[:, 0]
WIDE = VECTORS.repeat(2, axis=1)


def run(stem, vectors=VECTORS):
    return {f"{stem}{n}": column for n, column in enumerate(vectors.T)}


@pytest.fixture(params=["a.parquet", "a.jsonl"])
def save(request, tmp_path):
    def saved(columns):
        frame, path = pd.DataFrame(columns), tmp_path / request.param
        if path.suffix == ".parquet":
            frame.to_parquet(path)
            return path
        return write(path, "".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))

    return saved


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"clip": LISTS, "input_ids": TOKENS, "top1": SCORES, "top5": SCORES}, VECTORS),
        ({**run("dim_"), "top1": SCORES, "top5": SCORES, "box": TOKENS}, VECTORS),
        ({**run("x", WIDE), "top1": SCORES, "top5": SCORES, "caption": "a"}, WIDE),
        (run("column_"), VECTORS),
    ],
    ids=range(4),
)
def test_vectors_are_found_among_scores_and_tokens(save, columns, expected):
    assert_reads(save(columns), expected)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"text": "a", "input_ids": TOKENS, "attention_mask": TOKENS}, "no column of vectors"),
        ({"text": "a", "input_ids": TOKENS}, "no column of vectors"),
        ({"text": "a", "top1": SCORES, "top5": SCORES}, "no column of vectors"),
        ({"width": range(12), "score": SCORES}, "no column of vectors"),
        ({"box": LISTS, **run("x", WIDE)}, "from ['box', 'x*']"),
    ],
    ids=range(5),
)
def test_a_table_with_no_clear_vectors_is_refused(save, columns, cause):
    assert_refused(save(columns), cause)


def test_a_column_named_as_vectors_is_not_passed_over_for_another(tmp_path):
    pd.DataFrame({"embedding": [[[1.0]]] * 12, "box": LISTS}).to_parquet(tmp_path / "a.parquet")
    assert_refused(tmp_path / "a.parquet", "not lists of numbers")


def test_a_dimension_named_twice_is_refused(tmp_path):
    path = write(tmp_path / "a.csv", "d0,d1,d1\n1,2,3\n")
    assert_refused(path, 'more than one column "d1"')
