"""A split that an earlier version stored with the run of format 1.

daskdedup split run split.csv --sizes train=0.75,validation=0.25
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.stored.conftest import STORED

LINE = "split run split.jsonl --sizes train=0.75,validation=0.25"


@pytest.fixture(autouse=True)
def stored(copies, tune):
    shutil.copytree(STORED / "split/format-1", "run/splits")
    tune.unchecked(split_search=lambda *_: pytest.fail("the split was made again"))


def test_the_split_is_found_and_not_made_again(call):
    assert json.loads(call(f"{LINE} --json"))["parts"] == {"train": 6, "validation": 2}
    found = [json.loads(line)["split"] for line in Path("split.jsonl").read_text().splitlines()]
    # Row 6 is invalid and row 7 matched the reference. Rows 4 and 5 are the one other group of two.
    assert found == [*["train"] * 4, "validation", "validation", None, None, "train", "train"]


def test_a_newer_split_is_neither_opened_nor_replaced(call):
    (file,) = Path("run/splits").glob("*/split.json")
    file.write_text('{"format": 99}')
    assert "has format 99" in call(LINE, 2)
    assert file.read_text() == '{"format": 99}'
