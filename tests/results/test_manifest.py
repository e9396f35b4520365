import json
from pathlib import Path

import msgspec
import numpy as np

import daskdedup
from daskdedup.results.manifest import parse

OLD = json.loads(
    (Path(__file__).parents[1] / "stored/run-folder/format-1/manifest.json").read_text()
)
CUT = "1,200 of 3,000 texts were truncated to the model's 256 tokens"


def test_a_manifest_is_written_back_as_it_was_read():
    stored = {
        key: value for key, value in OLD.items() if key not in ("daskdedup_format", "checksum")
    }
    assert json.dumps(msgspec.to_builtins(parse(OLD))) == json.dumps(stored)


def test_only_the_first_releases_facts_are_taken_from_its_messages():
    references = [{"name": "/a.csv, /b.csv", "eps": 0.1, "removed": 0}]
    stored = {**OLD, "warnings": [CUT, "another", CUT], "references": references}
    old, new = parse(stored), parse({**stored, "version": "0.2.0"})
    assert (old.truncated, old.references[0].paths) == (2400, ["/a.csv", "/b.csv"])
    assert (new.truncated, new.references[0].paths) == (0, ["/a.csv, /b.csv"])


def test_a_comma_in_a_name_of_the_first_release_does_not_split_it():
    manifest = parse({**OLD, "references": [{"name": "/c, d", "eps": 0.1, "removed": 0}]})
    assert manifest.references[0].paths == ["/c, d"]
    assert "/c, d" in manifest.places


def test_options_may_be_numpys_strings(run):
    keep, search, method = np.array(["easy", "exact", "even"])
    pipeline = daskdedup.read(np.eye(4)).prune(0.5, method).dedup(keep=keep, search=search)
    summary = run(pipeline).summary
    assert (summary["keep"], summary["search"], summary["kept"]) == ("easy", "exact", 2)
