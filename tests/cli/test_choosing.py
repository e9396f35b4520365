import json

import numpy as np
import pytest

from daskdedup import cli, open_run, read
from daskdedup.kernels.reference import triangular_max
from tests.cases import brute_force, decisions, embeddings

VECTORS = embeddings(600)


@pytest.fixture
def dedup(client, capsys, tmp_path, monkeypatch):
    """The exit code of `dedup`, then its JSON or else its message."""
    monkeypatch.chdir(tmp_path)
    for name, vectors in zip(("old", "new", "test"), np.split(VECTORS, [400, 500]), strict=True):
        np.save(f"{name}.npy", vectors)

    def run(line):
        with client.as_current():
            code = cli.run(["dedup", "--json", *line.split()])
        out, err = capsys.readouterr()
        return code, err if code else json.loads(out)

    return run


@pytest.mark.system
def test_references_run_first_and_a_size_counts_what_they_removed(dedup):
    flags = "--against test.npy --against new.npy --against-eps 0.02 --count 300"
    _, summary = dedup(f"old.npy --out run {flags}")
    matched = triangular_max(VECTORS[:400], 0.02, VECTORS[400:])[1] >= 0
    assert (summary["kept"], summary["matched"]) == (300, matched.sum())
    np.testing.assert_array_equal(decisions(open_run("run"))["reason"] == "reference", matched)


def test_extend_takes_the_earlier_options_and_refuses_others(dedup, client, tmp_path):
    dedup("old.npy --out one --eps 0.1 --keep first")
    plan = read("new.npy").extend("one").plan(client=client)
    assert "its 400 rows, and up to 100 unseen" in str(plan)
    assert dedup("new.npy --out two --extend one --dry-run")[1]["disk"] == plan.disk
    code, message = dedup("new.npy --out two --extend one --eps 0.2")
    assert (code, "--eps is 0.2" in message, (tmp_path / "two").exists()) == (2, True, False)
    assert dedup("new.npy --out one --extend one --dry-run")[0] == 2
    _, summary = dedup("new.npy --out two --extend one --keep first")
    kept = (brute_force(VECTORS[:500], 0.1)[1] < 0).sum()
    assert (summary["rows"], summary["kept"], summary["eps"]) == (500, kept, 0.1)


def test_greedy_then_pruning(dedup):
    _, summary = dedup("old.npy --out run --rule greedy --prune 0.5 --prune-method outliers")
    assert summary["rule"] == "greedy"
    assert summary["kept"] == round((400 - summary["duplicates"]) / 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eps 0.1 --fraction 0.5", "not eps and fraction"),
        ("--count 401", "has 400 rows"),
        ("--against-eps 0.1", "--against"),
        ("--against missing.npy", "missing.npy"),
        ("--prune-method even", "--prune"),
        ("--extend old.npy", "not a daskdedup run"),
        ("--text body", "nothing to embed: give it to dedup without --text"),
        ("--memory-limit 8", "limit of 8 B is too small"),
    ],
)
def test_bad_flags_get_one_message_and_write_nothing(dedup, tmp_path, flags, message):
    code, said = dedup(f"old.npy --out run {flags}")
    assert (code, message in said, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "text"), [("test.jsonl", '{"body": "a held-out text"}'), ("test.txt", "some prose")]
)
def test_a_reference_of_texts_beside_vectors_must_be_embedded_first(dedup, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    code, said = dedup(f"old.npy --out run --against {name}")
    assert (code, "run `daskdedup embed` on it" in said, "--text" in said) == (2, True, False)
