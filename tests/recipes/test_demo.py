import sys
import sysconfig
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from recipes import demo

SOURCE = '''"""A module whose first paragraph
    runs over two lines.

A second paragraph.
"""
raise SystemExit("the file is parsed, never run")
class Thing:
    """Too short."""
    async def wait(self):
        """Wait until the thing is ready for use."""
'''


def test_docstrings_are_first_paragraphs_with_their_places(tmp_path):
    (tmp_path / "thing.py").write_text(SOURCE)
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/other.py").write_text(SOURCE)
    assert list(demo.docstrings(tmp_path)) == [
        {"place": "thing.py:1", "text": "A module whose first paragraph runs over two lines."},
        {"place": "thing.py:9", "text": "Wait until the thing is ready for use."},
    ]


@pytest.mark.system
def test_the_standard_library_has_thousands_of_docstrings():
    records = islice(demo.docstrings(Path(sysconfig.get_path("stdlib"))), 2000)
    assert len(list(records)) == 2000


def test_hashed_vectors_put_rewordings_close_and_other_texts_far():
    texts = [
        "Return the number of items that wait in the queue.",
        "Return the number of items that wait in this queue.",
        "Parse a date written as in an email header.",
    ]
    vectors = demo.hashed_ngrams(texts)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert unit[0] @ unit[1] > 0.85
    assert unit[0] @ unit[2] < 0.3


def test_without_the_model_the_demo_says_so_and_hashes(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert demo.choose_model() is demo.hashed_ngrams
    assert "hashed n-gram" in capsys.readouterr().err


@pytest.mark.system
def test_the_demo_cleans_the_file_and_ends_with_the_reports_path(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setattr(sys, "argv", ["demo.py", "--rows", "400", "--out", str(tmp_path)])
    demo.main()
    assert capsys.readouterr().out.endswith(f" {tmp_path / 'report.html'}\n")
    assert "<mark>" in (tmp_path / "report.html").read_text()
    assert 200 < len((tmp_path / "clean.jsonl").read_text().splitlines()) < 400


def test_pairs_show_rewordings_and_only_count_copies():
    records = [{"place": f"a.py:{i}", "text": t} for i, t in enumerate(["Go.", "Go.", "Go on."])]
    removed = pa.table({"row": [1, 2], "score": [1.0, 0.93], "duplicate_of": [0, 0]})
    text = demo.describe_pairs(removed, records)
    assert "cosine 0.930\n  removed a.py:2\n    Go on.\n  repeats a.py:0\n    Go." in text
    assert "a.py:1" not in text
    assert demo.describe_pairs(removed[:0], records).startswith("0 removed")
