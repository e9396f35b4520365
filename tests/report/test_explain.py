import json

import numpy as np
import pytest

import daskdedup
from daskdedup.cli import run as cli
from tests.cases import decisions, write_parquet
from tests.report.pages import chain_of, walks

ROWS = 1100  # Two blocks.


@pytest.fixture
def explain(capsys):
    def call(run, *words, status=0):
        capsys.readouterr()
        assert cli(["explain", run.path, *map(str, words)]) == status
        said = capsys.readouterr()
        return said.err if status else json.loads(said.out) if "--json" in words else said.out

    return call


def turned(*angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize("eps", [None, 0.04])
def test_every_rows_story_agrees_with_the_export(run, explain, tmp_path, eps):
    vectors, ids = walks(ROWS), [f"doc-{row}" for row in range(ROWS)]
    reference = write_parquet(tmp_path / "test.parquet", vectors[:9], text=ids[:9])
    vectors[20] = np.nan
    source = write_parquet(tmp_path / "in.parquet", vectors, id=ids, text=ids, n=range(ROWS))
    rows = daskdedup.read(source, on_invalid="drop").filter(lambda t: np.asarray(t["n"]) != 30)
    rows = rows.against(reference, 0.01).dedup(0.1)
    done = run(rows if eps else rows.prune(0.7))
    found, told = (
        decisions(done, eps=eps),
        explain(done, *ids, "--json", *["--eps", eps] * bool(eps)),
    )
    assert len({one["reason"] for one in told}) == (5 if eps else 6)
    for row, one in enumerate(told):
        chain, match = chain_of(found, row), one["match"]
        assert (one["id"], one["row"], one["text"]) == (ids[row], row, {"text": ids[row]})
        assert (one["keep"], one["reason"]) == (found["keep"][row], found["reason"][row])
        assert one["survivor"] == (ids[chain[-1]] if found["keep"][chain[-1]] else None)
        assert one["chain"] == [ids[link] for link in chain[1:]]
        start = "reference_" * (one["reason"] == "reference")
        partner = found["reference_row" if start else "duplicate_of"][row]
        assert (match["row"] if match else -1) == partner
        if match:
            assert match["score"] == found[f"{start}score"][row]
            assert match["text"] == {"text": ids[match["row"]]}
            assert match["reference"] == (str(reference) if start else None)
    assert explain(done, *ids).count("\n\n") == ROWS - 1


def test_the_text_follows_the_chain_and_keeps_control_characters_from_the_terminal(
    run, explain, tmp_path
):
    texts = ["first", "second \x1b[2J", "third"]
    source = write_parquet(tmp_path / "in.parquet", turned(0, 0.2, 0.5), id=[7, 8, 9], text=texts)
    done = run(daskdedup.read(source).dedup(0.05, keep="first"))
    why = "it is a duplicate of the earlier {}, with a cosine of {} (eps 0.05, keep first)."
    assert explain(done, 9).splitlines() == [
        "9 (row 2) goes: " + why.format("8 (row 1)", 0.9553365),
        "    | third",
        "  8 (row 1) also goes: " + why.format("7 (row 0)", 0.9800666),
        "    | second \\x1b[2J",
        "  7 (row 0) stays, and is the survivor.",
        "    | first",
    ]
    spared = explain(done, 9, "--eps", 0.03)
    assert all(
        words in spared for words in ("9 (row 2) stays", "no duplicate at eps 0.03", "second")
    )
    assert [(one["id"], one["survivor"]) for one in explain(done, 9, 7, "--json")] == [
        (9, 7),
        (7, 7),
    ]
    assert "its ids are like '7'" in explain(done, 7, 2, status=2)
    assert "only up to 0.05" in explain(done, 7, "--eps", 0.2, status=2)


def test_a_long_chain_is_cut_short_and_still_ends_at_its_survivor(run, explain):
    done = run(daskdedup.read(turned(*np.arange(100) / 100)).dedup(0.001, keep="first"))
    (told,) = explain(done, 99, "--json")
    assert (told["chain"], told["skipped"]) == ([*range(98, 79, -1), 0], 79)
    assert explain(done, 99).endswith(
        "79 more, each a duplicate of the next\n  row 0 stays, and is the survivor.\n"
    )
    assert "give row numbers, below 100" in explain(done, 100, status=2)


def test_a_repeated_id_gives_each_of_its_rows(run, explain):
    done = run(daskdedup.read(turned(0, 1, 0), ids=["-a", "b", "-a"]).dedup(0.01, keep="first"))
    told = explain(done, "--json", "--", "-a")
    assert [(one["row"], one["keep"]) for one in told] == [(0, True), (2, False)]


@pytest.mark.system
def test_rows_that_share_an_id_each_show_their_own_record(run, explain, tmp_path):
    def month(name, *angles):
        texts = [f"{name} {n}" for n in range(3)]
        path = write_parquet(tmp_path / f"{name}.parquet", turned(*angles), id=range(3), text=texts)
        return daskdedup.read(path)

    # February's first record is January's, so it is skipped.
    done = run(month("feb", 0, 3, 4).extend(run(month("jan", 0, 1, 2).dedup()), changed="new"))
    told = [one["text"]["text"] for one in explain(done, 0, 1, 2, "--json")]
    assert told == ["jan 0", "jan 1", "feb 1", "jan 2", "feb 2"]
    done = run(month("mar", 0, 3, 5).extend(done, changed="new"))
    assert [one["text"] for one in explain(done, 1, "--json")] == [{}, {}]
