"""An input with no rows, no ids or a row that is no record says so."""

import pytest

import daskdedup
from daskdedup.results.summary import describe
from tests.formats.inputs import VECTORS, csv_text, ids_of, jsonl_text, opened, write


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", ""), ("a.csv", csv_text().splitlines()[0])]
)
def test_an_input_with_no_rows_gets_a_warning_and_no_recall(tmp_path, run, name, content):
    summary = run(daskdedup.read(write(tmp_path / name, content)).dedup()).summary
    assert ["has no rows" in warning for warning in summary["warnings"]] == [True]
    assert "100%" not in describe(summary)


def test_a_reference_with_no_rows_gets_a_warning(tmp_path, run):
    pipeline = daskdedup.read(VECTORS).against(write(tmp_path / "test.jsonl", ""))
    assert "test.jsonl has no rows" in run(pipeline).summary["warnings"][0]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.csv", csv_text(ids=[""] * 12), "is empty"),
        ("a.jsonl", jsonl_text(ids=[None] * 12), "is empty"),
        ("a.jsonl", jsonl_text(ids=[True] * 12), "holds bool"),
    ],
    ids=range(3),
)
def test_a_column_of_ids_that_holds_none_gets_a_warning(tmp_path, name, content, fault):
    source = opened(write(tmp_path / name, content))
    assert ids_of(source) is None
    assert [f'column "id" {fault}' in warning for warning in source.warnings] == [True]


@pytest.mark.parametrize(("at", "count"), [(11, 1), (5, 0)])
def test_a_last_row_of_totals_is_read_with_a_warning(tmp_path, at, count):
    ids = ["Total" if n == at else f"r{n}" for n in range(12)]
    source = opened(write(tmp_path / "a.csv", csv_text(ids=ids)))
    assert ids_of(source) == ids
    assert ["line 13 seems to hold totals" in one for one in source.warnings] == [True] * count
