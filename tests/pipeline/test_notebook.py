import json

import daskdedup
from tests.export.exporting import dedup


def test_notebooks_show_the_counts_and_a_path_as_text(client, tmp_path):
    run, found = dedup(tmp_path / "<b>run", client, rows=200)
    smaller = run.select(eps=0.01)
    for shown, kept in ((run, found["keep"].sum()), (smaller, smaller.kept)):
        html = shown._repr_html_()
        assert f">{kept} ({kept / 200:.1%})</td>" in html
        assert "&lt;b&gt;run" in html
        assert "<b>" not in html


def test_a_notebook_shows_a_name_of_several_lines_as_one_fact(run, tmp_path):
    vectors = [[1.0, 0.0], [0.0, 1.0]]
    (path := tmp_path / "two\n\nlines.jsonl").write_text(json.dumps({"embedding": vectors[0]}))
    html = run(daskdedup.read(vectors).against(path).dedup())._repr_html_()
    assert f"of {path}</td>" in html
    assert ">recall</th>" in html
